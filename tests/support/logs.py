"""Small logs in the shapes that the four hosts write, and messages in the three formats."""

import io
import json
from datetime import datetime, timedelta
from itertools import count

import apsw

from counterfoil.context.history.bill import reported_usage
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


def saved(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(*records))
    return path


def append(path, *records):
    with path.open("a") as file:
        file.write(lines(*records))


def statuses(store, session):
    return {call.id: call.status for call in store.calls(session=session)}


def messages_of(store, session):
    return [entry.message for entry in store.session(session).history(whole=True) if entry.message]


def all_about(store):
    """Every session as a person can see it, less the names that are made at random."""
    known = {
        info.name: (
            (info.labels, info.parent, info.created),
            [
                (c.id, c.tool, c.arguments, c.status, c.started, c.ended)
                for c in store.calls(session=info.name)
            ],
            [(entry.message, entry.shown) for entry in session.history(whole=True)],
            session.view(commit=False),
            [step[1:] for step in session.steps()],
            reported_usage(session._journal),
        )
        for info in store.sessions()
        for session in [store.session(info.name)]
    }
    assert store.check().problems == []
    return known


def dated(records, start="2026-03-01T10:00:00Z"):
    """A second apart."""
    first = datetime.fromisoformat(start)
    return [
        each | {"timestamp": (first + timedelta(seconds=at)).isoformat()} if "timestamp" in each else each
        for at, each in enumerate(records)
    ]


def event(kind, **fields):
    return codex("event_msg") | {"payload": {"type": kind, **fields}}


def script(id, source="await tools.exec_command({})"):
    return codex_item({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": source})


def script_output(id, output):
    return codex_item({"type": "custom_tool_call_output", "call_id": id, "output": output})


def command(id, line, exit_code, output=""):
    item = {
        "type": "CommandExecution",
        "id": id,
        "command": ["/bin/bash", "-lc", line],
        "exit_code": exit_code,
    }
    item |= {
        "status": "failed" if exit_code else "completed",
        "aggregated_output": output,
        "cwd": "file:///a%20b",
    }
    return event("item_completed", item=item)


def tokens(total, last):
    usage = {"input_tokens": last, "cached_input_tokens": last // 2, "output_tokens": 5}
    return event(
        "token_count", info={"total_token_usage": {"input_tokens": total}, "last_token_usage": usage}
    )


def gemini_header(id="s-1", **more):
    return {"sessionId": id, "projectHash": "0" * 64, "startTime": "2026-03-01T10:00:00Z", **more}


def gemini(id, type, content, **more):
    return {"id": id, "timestamp": "2026-03-01T10:00:00Z", "type": type, "content": content, **more}


def gemini_reply(id, content="", *calls):
    usage = {"input": 100, "cached": 60, "output": 5, "thoughts": 3, "tool": 0, "total": 108}
    return gemini(
        id, "gemini", content, tokens=usage, model="gemini-3", **({"toolCalls": calls} if calls else {})
    )


def gemini_call(id, status, tool="run_shell_command", args=None, **response):
    result = {"result": [{"functionResponse": {"id": id, "name": tool, "response": response}}]}
    return {
        "id": id,
        "name": tool,
        "args": args or {"command": id},
        "status": status,
        **(result if response else {}),
    }


class Opencode:
    """Its database, with the columns that are read. Each change is a millisecond after the last."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.db, self._clock = path, apsw.Connection(str(path)), count(1_772_359_200_000)
        times = "time_created, time_updated"
        self.db.execute(f"""PRAGMA journal_mode = WAL;
            CREATE TABLE session (id PRIMARY KEY, parent_id, directory, {times});
            CREATE TABLE message (id PRIMARY KEY, session_id, {times}, data);
            CREATE TABLE part (id PRIMARY KEY, message_id, {times}, data)""").fetchall()

    def _put(self, table, id, owner, data, at_ms):
        sql = f"INSERT INTO {table} VALUES (?1, ?2, ?3, ?3, ?4) ON CONFLICT DO UPDATE"
        self.db.execute(f"{sql} SET time_updated = ?3, data = ?4", (id, owner, at_ms, json.dumps(data)))

    def session(self, id, parent=None, directory="/work/app"):
        self.db.execute(
            "INSERT INTO session VALUES (?1, ?2, ?3, ?4, ?4)", (id, parent, directory, next(self._clock))
        )

    def message(self, session, id, role, **more):
        now = next(self._clock)
        self._put(
            "message", id, session, {"role": role, "time": {"created": now}, "modelID": "m", **more}, now
        )

    def complete(self, id):
        sql = "UPDATE message SET time_updated = ?1, data = json_set(data, '$.time.completed', ?1)"
        self.db.execute(f"{sql} WHERE id = ?2", (next(self._clock), id))

    def part(self, message, number, **data):
        self._put("part", f"{message}-{number}", message, data, next(self._clock))

    def prompt(self, session, id, words):
        self.message(session, id, "user")
        self.part(id, 0, type="text", text=words)

    def tool(self, message, number, id, status, tool="bash", **state):
        state = {"status": status, "input": {"command": id}, **state}
        self.part(message, number, type="tool", tool=tool, callID=id, state=state)
