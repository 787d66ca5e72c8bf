"""Every feature of server-everything, through the gateway and directly, compared on the wire."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp.types import CreateMessageResult, ElicitResult, ListRootsResult, Root, TextContent

from tests.support.mcp import npm_server, sdk_client, wire, wrapped

SERVER = "everything"
CAPABILITIES = {
    "roots": {"listChanged": True},
    "sampling": {},
    "elicitation": {"form": {}, "url": {}},
    "tasks": {"requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}},
}
SAMPLED = {"role": "assistant", "model": "scripted", "content": {"type": "text", "text": "Hello."}}
ELICITED = {"action": "accept", "content": {"name": "Ann", "interpretation": "snake"}}
RESOURCE = "demo://resource/dynamic/text/1"
URL = {"url": "http://127.0.0.1/consent", "elicitationId": "e"}
CALLS = [
    ("echo", {"message": "é😀"}),
    ("echo", {}),
    ("no-such-tool", {}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-env", {}),
    ("get-resource-links", {"count": 4}),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": 2}),
    ("get-roots-list", {}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-sum", {"a": 1, "b": 2.5}),
    ("get-tiny-image", {}),
    ("gzip-file-as-resource", {"name": "a.gz", "data": "data:text/plain,hello"}),
    ("toggle-subscriber-updates", {}),
    ("toggle-subscriber-updates", {}),
    ("trigger-long-running-operation", {"duration": 0.1, "steps": 3}),
    ("trigger-sampling-request", {"prompt": "Hi"}),
    ("trigger-sampling-request-async", {"prompt": "Hi"}),
    ("trigger-elicitation-request", {}),
    ("trigger-elicitation-request-async", {}),
    ("trigger-url-elicitation", URL),
    ("trigger-url-elicitation", URL | {"errorPath": True}),
    ("trigger-url-elicitation", URL | {"errorPath": True}),
]
_VARYING = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.]+Z|\d+:\d\d:\d\d(\W[AP]M)?"
)


def steady(message):
    """Without the random ids and the times, which differ between any two runs."""
    return json.loads(_VARYING.sub("*", json.dumps(message, ensure_ascii=False)))


class Tour:
    """A client that answers whatever the server asks, and notes all that it gets."""

    def __init__(self, client):
        self.client, self.replies, self.heard = client, [], []

    def ask(self, method, **params):
        asked = self.client.request(method, **params)
        while "method" in (message := self.client.receive()):
            self.hear(message)
        assert message["id"] == asked
        self.replies.append((method, params, message))
        return message.get("result")

    def hear(self, message):
        self.heard.append({"method": message["method"], "params": message.get("params")})
        if "id" in message:
            self.client.reply(message, self.answer(message["method"], message.get("params", {})))

    def until(self, words, times=1):
        while sum(words in json.dumps(message) for message in self.heard) < times:
            self.hear(self.client.receive())

    def answer(self, method, params):
        task = {"taskId": params.get("taskId", method), "status": "completed", "ttl": None}
        task |= dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
        if "task" in params:
            return {"task": task | {"status": "working"}}
        return {
            "roots/list": {"roots": [{"uri": "file:///project", "name": "project"}]},
            "sampling/createMessage": SAMPLED,
            "elicitation/create": ELICITED,
            "tasks/get": task,
        }[params["taskId"] if method == "tasks/result" else method]

    def take(self):
        about = {"name": "tour", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities=CAPABILITIES, clientInfo=about)
        self.client.notify("notifications/initialized")
        self.until("Roots updated")
        self.client.notify("notifications/roots/list_changed")
        self.until("Roots updated", times=2)
        self.ask("ping")
        self.ask("no/such/method")
        self.ask("logging/setLevel", level="debug")
        self.tools = self.ask("tools/list")["tools"]
        self.replies.pop()
        self.prompts_and_resources()
        for name, arguments in CALLS:
            self.ask("tools/call", name=name, arguments=arguments, _meta={"progressToken": 0})
        self.ask("resources/read", uri="demo://resource/session/a.gz")
        self.ask("resources/unsubscribe", uri=RESOURCE)
        self.tasks()
        for _ in range(2):
            self.ask("tools/call", name="toggle-simulated-logging", arguments={})
        self.until("level")
        return self

    def prompts_and_resources(self):
        values = {"city": "Oslo", "state": "", "department": "Sales", "name": "Eve"}
        values |= {"resourceType": "Text", "resourceId": "1"}
        for prompt in self.ask("prompts/list")["prompts"]:
            arguments = {each["name"]: values[each["name"]] for each in prompt.get("arguments", [])}
            assert self.ask("prompts/get", name=prompt["name"], arguments=arguments)
        reference = {"type": "ref/prompt", "name": "completable-prompt"}
        assert self.ask("completion/complete", ref=reference, argument={"name": "department", "value": "S"})
        self.ask("resources/templates/list")
        for uri in [RESOURCE, *(each["uri"] for each in self.ask("resources/list")["resources"])]:
            assert self.ask("resources/read", uri=uri)
        self.ask("resources/subscribe", uri=RESOURCE)

    def tasks(self):
        research = {"name": "simulate-research-query", "task": {"ttl": 600_000}}
        task = self.ask("tools/call", **research, arguments={"topic": "python", "ambiguous": True})["task"]
        assert "python (snake)" in self.ask("tasks/result", taskId=task["taskId"])["content"][0]["text"]
        self.ask("tasks/get", taskId=task["taskId"])
        self.ask("tasks/result", taskId=task["taskId"])
        self.ask("tasks/list")

    def heard_steadily(self):
        """Simulated logs are random. Updates come on a timer, so that only their kinds can be compared."""
        heard = [json.dumps(steady(message), sort_keys=True) for message in self.heard]
        timed = {each for each in heard if "resources/updated" in each}
        return sorted(
            each for each in heard if each not in timed and not re.search("level.message", each)
        ), timed


def test_every_feature_is_the_same_through_wrap(connect, location, store):
    server = npm_server(SERVER)
    # Nothing of the developer's environment, so that `get-env` is short enough to be compared whole.
    bare = ["/bin/sh", "-c", 'exec env -i PATH="$PATH" TOKEN=1 "$@"', "sh"]
    tours = [Tour(connect(bare + command)) for command in (server, wrapped(location, server))]
    with ThreadPoolExecutor() as pool:
        direct, through = pool.map(Tour.take, tours)

    called = [params["name"] for method, params, _ in direct.replies if method == "tools/call"]
    assert {tool["name"] for tool in direct.tools} <= set(called)
    assert any("outputSchema" in tool for tool in direct.tools)
    for tool in direct.tools:
        tool.pop("outputSchema", None)
    assert through.tools[:-2] == direct.tools
    for theirs, ours in zip(direct.replies, through.replies, strict=True):
        assert steady(ours) == steady(theirs)
    assert through.heard_steadily() == direct.heard_steadily()
    assert {"notifications/progress", "notifications/resources/updated", "notifications/tasks/status"} <= {
        message["method"] for message in through.heard
    }
    assert {call.tool for call in store.calls()} == set(called)
    assert {call.status for call in store.calls()} == {"completed", "failed"}


@pytest.mark.anyio
async def test_the_official_client_samples_elicits_and_gives_roots_through_wrap(location):
    async def sample(context, params):
        return CreateMessageResult(role="assistant", model="scripted", content=TextContent(text="Hello."))

    async def elicit(context, params):
        return ElicitResult(action="accept", content={"name": "Ann"})

    async def roots(context):
        return ListRootsResult(roots=[Root(uri="file:///project")])

    names = {
        "trigger-sampling-request",
        "trigger-elicitation-request",
        "get-roots-list",
        "get-structured-content",
    }
    callbacks = {"sampling_callback": sample, "elicitation_callback": elicit, "list_roots_callback": roots}
    seen = []
    for command in npm_server(SERVER), wrapped(location, npm_server(SERVER)):
        async with sdk_client(command, **callbacks) as client:
            seen.append([wire(await client.call_tool(*call)) for call in CALLS if call[0] in names])
    assert seen[0] == seen[1]
    assert all(words in json.dumps(seen[1]) for words in ("Hello.", "Ann", "file:///project", "humidity"))
