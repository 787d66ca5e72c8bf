"""Messages in the OpenAI Chat format, and the rule that its provider holds them to."""

import json


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(*calls):
    """Each call is an id, a tool, and arguments as a dict or as the text that a model wrote."""
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {
                "id": id,
                "type": "function",
                "function": {"name": tool, "arguments": args if isinstance(args, str) else json.dumps(args)},
            }
            for id, tool, args in calls
        ],
    }


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def results_in(view):
    return [message["content"] for message in view if message["role"] == "tool"]


def assert_valid(view):
    json.dumps(view, allow_nan=False, ensure_ascii=False).encode()
    owed = []
    for message in view:
        if message["role"] == "tool":
            assert message["tool_call_id"] in owed, f"nothing asked for {message}"
            owed.remove(message["tool_call_id"])
            continue
        assert not owed, f"no result for {owed}"
        for call in message.get("tool_calls") or ():
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            owed.append(call["id"])
    assert not owed, f"no result for {owed}"
