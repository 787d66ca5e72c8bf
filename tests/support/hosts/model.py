"""The scripted model: an HTTP server that follows a script, and keeps all that it is sent."""

import json
import threading
import time
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.hosts.steps import Agent, Compact, Say

SUBTASK = "Do the delegated part."
_NOTE = "[Counterfoil]"


@dataclass
class Request:
    """One request of the host's, as the model got it."""

    body: dict
    asker: str
    """"main", "agent" (a sub-agent), "summary" (a compaction) or "aside" (such as a title)."""
    system: str
    messages: list[tuple[str, str]]
    """Each text with its role: "user", "assistant", "call" or "result". A host's notes are the user's."""
    results: dict[str, str]
    """By the id of the call."""
    tools: list[str]

    @property
    def text(self):
        return "\n".join([self.system, *(text for _, text in self.messages)])

    @property
    def notes(self):
        """What Counterfoil has added to the conversation, other than a call's own result."""
        texts = [self.system, *(text for role, text in self.messages if role in ("user", "result"))]
        return [text[text.index(_NOTE) :] for text in texts if _NOTE in text]


@dataclass
class Reply:
    """Either calls, each (id, tool, arguments), or a text."""

    calls: list
    text: str
    tokens: int


@dataclass
class Run:
    """What the model saw in one run of a host."""

    requests: list[Request] = field(default_factory=list)
    calls: list[tuple[object, str]] = field(default_factory=list)
    """Each step that made a call, with the id that the model gave it. Sub-agents' calls are among them."""
    pauses: list[float] = field(default_factory=list)
    """The host's own seconds before each request, since its start or the last reply."""
    status: int | None = None
    output: str = ""

    @property
    def main(self):
        return [request for request in self.requests if request.asker == "main"]

    @property
    def results(self):
        """The result of each call as the model first got it, or None."""
        return [self._result(id) for _, id in self.calls]

    def result(self, step):
        """That of this very step, not of an equal one."""
        return next(self._result(id) for made, id in self.calls if made is step)

    def _result(self, id):
        return next((request.results[id] for request in self.requests if id in request.results), None)


class Model(ThreadingHTTPServer):
    def __init__(self, listener, host):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.host = listener, host
        self.url = "http://{}:{}".format(*listener.getsockname())
        self._lock = threading.Lock()
        self.follow([])
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def follow(self, steps):
        self.run, self.failure, self._compaction = Run(), None, Compact()
        self._scripts, self.replied_at = {"main": list(steps), "agent": []}, time.perf_counter()
        return self.run

    @property
    def steps_left(self):
        return self._scripts["main"] + self._scripts["agent"]

    def answer(self, request):
        with self._lock:
            self.run.requests.append(request)
            tokens = len(request.text) // 4
            if request.asker == "aside":
                return Reply([], "A task", tokens)
            if request.asker == "summary":
                return Reply([], self.host.summary(self._summary()), tokens)
            script = self._scripts[request.asker]
            step = script.pop(0) if script else Say("Done.")
            step = step(request) if callable(step) else step
            if isinstance(step, Compact):
                raise AssertionError(f"{self.host.name} did not compact")
            if script and isinstance(script[0], Compact):
                tokens = self.host.full_context
            if isinstance(step, Say):
                return Reply([], step.text, tokens)
            steps = step if isinstance(step, list) else [step]
            return Reply([self._call(each, script) for each in steps], "", tokens)

    def _summary(self):
        script = self._scripts["main"]
        if script and isinstance(script[0], Compact):
            self._compaction = script.pop(0)
        return self._compaction.summary  # some hosts ask twice

    def _call(self, step, script):
        id = self.host.call_prefix + uuid.uuid4().hex[:20]
        self.run.calls.append((step, id))
        if isinstance(step, Agent):
            self._scripts["agent"] = [*step.steps, *self.host.end_of_agent]
            script[:0] = self.host.wait_for_agent
        tool = self.host.tool_for(step)
        return id, tool.name, tool.arguments

    def handle_error(self, request, address):
        """A killed host leaves its connections broken."""


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        model = self.server
        model.run.pauses.append(time.perf_counter() - model.replied_at)
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            answer = model.host.api(self.path, body, model.answer)
        except Exception as error:
            model.failure = error
            return self.send_error(400)
        streamed = isinstance(answer, list)
        data = ("".join(map(_event, answer)) if streamed else json.dumps(answer)).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        model.replied_at = time.perf_counter()
        return self.wfile.write(data)

    def log_message(self, *_):
        pass


def _event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"
