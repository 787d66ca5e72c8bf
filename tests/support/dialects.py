"""The same conversation in each of the three formats."""

import base64
import json
import re

from tests.support import chat
from tests.support.providers import blocks, thinking_after

FORMATS = ("openai-chat", "openai-responses", "anthropic")
HANDLE = re.compile(r"cf_[a-z0-9]{13,}")


def reply(format, *calls, text="", after=None):
    """One reply. Each call is an id, a tool and arguments. It thinks if given the view it comes `after`."""
    if format == "openai-chat":
        return [chat.asks(*calls) | {"content": text or None} if calls else chat.says(text)]
    if format == "anthropic":
        content = [] if after is None else [thinking_after(after)]
        content += [{"type": "text", "text": text}] if text else []
        content += [{"type": "tool_use", "id": id, "name": tool, "input": args} for id, tool, args in calls]
        return [{"role": "assistant", "content": content}]
    items = [] if after is None else [{"type": "reasoning", "id": f"rs_{len(after)}", "summary": []}]
    if text:
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        )
    return items + [
        {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(args)}
        for id, tool, args in calls
    ]


def results(format, *answers):
    """Each answer is an id and its content."""
    if format == "openai-chat":
        return [chat.result(id, content) for id, content in answers]
    if format == "anthropic":
        content = [{"type": "tool_result", "tool_use_id": id, "content": content} for id, content in answers]
        return [{"role": "user", "content": content}]
    return [{"type": "function_call_output", "call_id": id, "output": content} for id, content in answers]


def results_in(view):
    found = []
    for message in view:
        if message.get("role") == "tool":
            found.append(message["content"])
        elif message.get("type") == "function_call_output":
            found.append(message["output"])
        elif message.get("role") == "user":
            found += [block["content"] for block in blocks(message) if block["type"] == "tool_result"]
    return found


def arguments_in(view):
    found = []
    for message in view:
        found += [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
        if message.get("type") == "function_call":
            found.append(json.loads(message["arguments"]))
        elif message.get("role") == "assistant" and isinstance(message["content"], list):
            found += [block["input"] for block in message["content"] if block["type"] == "tool_use"]
    return found


def text_block(format, text):
    return {"type": "input_text" if format == "openai-responses" else "text", "text": text}


def image_block(format, png):
    data = base64.b64encode(png).decode()
    if format == "anthropic":
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    url = f"data:image/png;base64,{data}"
    if format == "openai-chat":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url}


def output(number, chars=2_000):
    """A tool's output that is like no other."""
    return "".join(f"output {number}, line {line}\n" for line in range(chars // 15))[:chars]


def step(session, number, content=None, tool="run", arguments=None, thinks=False):
    """One request, one call and its result. Return the view that the model was replying to."""
    view, call = session.view(), (f"c{number}", tool, {"n": number} if arguments is None else arguments)
    session.add(
        *reply(session.format, call, after=view if thinks else None),
        *results(session.format, (f"c{number}", output(number) if content is None else content)),
    )
    return view


def transitions(session):
    return [event.data for event in session.events(kinds=["transition"])]


def is_stub(content):
    return str(content).startswith("[Stored as cf_")


def stored(store, stub):
    """The text behind the first handle in a stub."""
    return store.artifacts.read(HANDLE.search(stub)[0]).decode(errors="surrogatepass")
