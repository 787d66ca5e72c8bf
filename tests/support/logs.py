"""Small logs in the shapes that Claude Code and Codex write, and messages in the three formats."""

import io
import json
from itertools import count

from tests.support import chat

_numbers = count()


def lines(*records):
    return "".join(
        f"{each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)}\n" for each in records
    )


def imported(store, data, **options):
    """The report, and the new session's view."""
    data = data.encode() if isinstance(data, str) else data
    report = store.import_(io.BytesIO(data), **{"name": f"log {next(_numbers)}", **options})
    return report, store.session(report.session).view(commit=False)


def reasons(report):
    return {omission.reason: omission.lines for omission in report.omissions}


def text(words):
    return {"type": "text", "text": words}


def use(id, tool="Bash", **arguments):
    return {"type": "tool_use", "id": id, "name": tool, "input": arguments}


def outcome(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def claude(type, **fields):
    return {
        "parentUuid": None,
        "isSidechain": False,
        "sessionId": "s-1",
        "type": type,
        "uuid": f"u-{next(_numbers)}",
        "timestamp": "2025-07-20T18:30:28.444Z",
        **fields,
    }


def claude_user(content, **fields):
    return claude("user", message={"role": "user", "content": content}, **fields)


def claude_reply(id, block, **fields):
    usage = {"input_tokens": 4, "cache_read_input_tokens": 900, "output_tokens": 7}
    message = {"id": id, "type": "message", "role": "assistant", "content": [block], "usage": usage}
    return claude("assistant", message=message | {"stop_reason": None}, **fields)


def codex(type, **payload):
    return {"timestamp": f"2026-08-03T10:48:56.{next(_numbers) % 1000:03}Z", "type": type, "payload": payload}


def codex_item(item):
    return codex("response_item") | {"payload": item}


def said(role, words):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": words}]}


def function_call(id, tool="shell", **arguments):
    return {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(arguments)}


def function_output(id, output):
    return {"type": "function_call_output", "call_id": id, "output": output}


def conversation(format, results=("café ☕",)):
    """A task, a round for each result, and a last word."""
    messages = [{"role": "user", "content": "Look."}]
    for step, result in enumerate(results):
        id = f"c{step}"
        messages += {
            "openai-chat": [chat.asks((id, "look", {"n": step})), chat.result(id, result)],
            "openai-responses": [function_call(id, n=step), function_output(id, result)],
            "anthropic": [
                {"role": "assistant", "content": [use(id, n=step)]},
                {"role": "user", "content": [outcome(id, result)]},
            ],
        }[format]
    return [*messages, {"role": "assistant", "content": "Done."}]


def claude_log(results=("café ☕",)):
    records = [claude_user("Look.")]
    for step, result in enumerate(results):
        records += [
            claude_reply(f"m{step}", text("Looking.")),
            claude_reply(f"m{step}", use(f"c{step}", n=step)),
        ]
        records.append(claude_user([outcome(f"c{step}", result)]))
    return [*records, claude_reply("last", text("Done."))]


def codex_log(results=("café ☕",)):
    return [codex("session_meta", id="s-1"), *map(codex_item, conversation("openai-responses", results))]
