"""JSON with a line for each member. It is not parsed and written again, which would respell its numbers."""

import json
import re

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|\[\s*\]|\{\s*\}|[][{},:]|[^][{},:"\s]+')
_DEEPEST = 40  # indentation multiplies the size


def indented(data: bytes) -> list[str] | None:
    """None if it is not JSON, or is nested too deeply to read this way."""
    try:
        json.loads(text := data.decode("utf-8-sig"), parse_int=str)
    except (ValueError, RecursionError):
        return None
    pieces, depth = [], 0
    for token in _TOKEN.findall(text):
        if token in ("[", "{", ","):
            if (depth := depth + (token != ",")) > _DEEPEST:
                return None
            token += "\n" + "  " * depth
        elif token in ("]", "}"):
            depth -= 1
            token = "\n" + "  " * depth + token
        elif token == ":":
            token += " "
        elif token[0] in "[{":
            token = token[0] + token[-1]
        elif "\\u" in token:
            token = json.dumps(json.loads(token), ensure_ascii=False)
        pieces.append(token)
    return "".join(pieces).split("\n")
