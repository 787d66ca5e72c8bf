"""A seeded model that says all that a provider's model has been known to say, and knows what it meant."""

import json

from tests.support import replies
from tests.support.providers import SERVER_CALLS, flat, thinking_after
from tests.support.replies import function_call, output_text, server_result, server_use, text, tool_use

_NAMES = ["", "multi_tool_use.parallel", "ls -la", "x" * 220, "größe", "\ud83d", "missing"]
_ARGUMENTS = ["", " ", "null", None, "[1]", '{"n": "cut', '{"n": NaN', "7", "{'n': 1}", '{"x": NaN}', {}]
_TEXTS = ["So.", "So.", "", " \n", "left\x00\ud83d"]
_CUT_OFF = {
    "anthropic": ["max_tokens", "refusal", "model_context_window_exceeded", "server_timeout", "new", None],
    "openai-chat": ["length", "content_filter", "error"],
    "openai-responses": ["max_output_tokens", "content_filter", "failed", "cancelled", "steered"],
}


class OddModel:
    """Its sound calls are to `work`, each with a number of its own. `meant` are those that should run."""

    def __init__(self, rng, format):
        self.rng, self.format, self.meant, self._count = rng, format, [], 0

    def __call__(self, view):
        """The whole response to a view."""
        self._is_cut_off = self._chance(0.15)
        stop = self.rng.choice(_CUT_OFF[self.format]) if self._is_cut_off else None
        self._meant = []
        make = {"anthropic": self._message, "openai-chat": self._completion}.get(self.format, self._response)
        made = make(view, stop)
        self.meant += [] if self._is_cut_off else self._meant
        return made

    def _chance(self, share):
        return self.rng.random() < share

    def _new(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def _calls(self, least=0):
        """Each is an id, a name and arguments."""
        calls = []
        for _ in range(max(least, self.rng.choice([0, 1, 1, 2, 4]))):
            id = self.rng.choice(["call_0", "", "functions.work:0"]) if self._chance(0.2) else self._new("t")
            if self._chance(0.15):
                calls.append((id, self.rng.choice(_NAMES), "{}"))
            elif self._chance(0.15):
                calls.append((id, "idle", self.rng.choice(_ARGUMENTS)))
            else:
                self._meant.append(number := self._new("n"))
                arguments = {"n": number, "pad": "p" * self.rng.choice([0, 0, 900])}
                calls += [(id, "work", json.dumps(arguments))] * (2 if id and self._chance(0.1) else 1)
        return calls

    def _usage(self, view, name, summed):
        tokens = len(json.dumps(view)) // 4
        if self._chance(0.6):
            return {}
        if not summed:
            return {"usage": {name: min(tokens, 20_000) + 50}}
        passes = [{"type": "message", "input_tokens": tokens + more} for more in (0, 200, 400)]
        listed = {"iterations": passes} if self.format == "anthropic" and self._chance(0.5) else {}
        return {"usage": {name: 3 * tokens + 90_000, **listed}}

    def _completion(self, view, stop):
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in self._calls()
        ]
        if self._chance(0.1):
            custom = {"name": "idle", "input": self.rng.choice([None, "SELECT"])}
            calls.append({"id": self._new("t"), "type": "custom", "custom": custom})
        said = {"role": "assistant", "content": self.rng.choice([None, [], *_TEXTS]), "tool_calls": calls}
        if self._chance(0.1):
            said["audio"] = {"id": "audio", "data": "AAAA", "transcript": "So."}
        stop = stop or self.rng.choice(["stop", "tool_calls"])
        return replies.completion(stop, said, **self._usage(view, "prompt_tokens", summed=False))

    def _message(self, view, stop):
        running = _running(view)
        if not running and not self._is_cut_off and self._chance(0.06):
            summary = {"type": "compaction", "content": self.rng.choice(["In short.", "In short.", None, ""])}
            return replies.message("compaction", summary | ({"signature": "s"} if summary["content"] else {}))
        content = [] if running else self._opening(view)
        for call in list(running):
            if self._chance(0.7):
                content.append(server_result(call["id"], call["name"]))
                running.remove(call)
        if self._chance(0.25):
            content.append(
                call := server_use(self._new("srv"), self.rng.choice(["web_search", "code_execution"]))
            )
            running.append(call)
            if self._chance(0.4):
                content.append(server_result(running.pop()["id"], call["name"]))
        content += [text(self.rng.choice(_TEXTS))] if self._chance(0.5) else []
        if not self._is_cut_off and self._chance(0.4 if running else 0.03):
            return replies.message("pause_turn", *content)
        content += self._tool_uses(running)
        summed = any(block["type"].endswith("_tool_result") for block in content)
        stop = stop if self._is_cut_off else "tool_use" if "'tool_use'" in str(content) else "end_turn"
        return replies.message(stop, *content, **self._usage(view, "input_tokens", summed))

    def _opening(self, view):
        if self._chance(0.05):
            return [text("Before."), {"type": "compaction", "content": "In short."}]
        content = [thinking_after(view)] if self._chance(0.4) else []
        if self._chance(0.1):
            void = [tool_use(self._new("t"), "work", {"n": "void"}), server_use(self._new("srv"))]
            content += [*self.rng.sample(void, self.rng.randrange(3)), {"type": "fallback"}]
        return content

    def _tool_uses(self, running):
        fields = {"toolset_name": "kit"} if self._chance(0.1) else {}
        if programs := [call["id"] for call in running if call["name"] == "code_execution"]:
            fields = {"caller": {"type": "code_execution_20260120", "tool_id": programs[0]}}
        return [
            tool_use(id, name, json.loads(given) if name == "work" else given, **fields)
            for id, name, given in self._calls()
        ]

    def _response(self, view, stop):
        summary = {"type": "compaction", "id": self._new("cmp"), "encrypted_content": "x", "created_by": "u"}
        programs = [item["call_id"] for item in view if item.get("type") == "program"]
        running = [id for id in programs if id in str(view[-1].get("caller"))]
        if not running and not self._is_cut_off and self._chance(0.04):
            kept = [item for item in view if item.get("role") == "user"][:1]
            return {"object": "response.compaction", "output": [*kept, summary]}
        output, fields = [], {"namespace": "kit"} if self._chance(0.1) else {}
        if not running and self._chance(0.04):
            output.append(summary)
        if self._chance(0.4):
            output.append({"type": "reasoning", "id": self._new("rs"), "summary": []})
        if not running and self._chance(0.1):
            running = [self._new("program") + "."]
            output.append({"type": "program", "call_id": running[0], "code": "x", "fingerprint": "f"})
        if running:
            fields = {"caller": {"type": "program", "caller_id": running[0]}}
        if self._chance(0.15):
            kind = self.rng.choice(["web_search_call", "image_generation_call"])
            output.append({"type": kind, "status": "in_progress" if self._is_cut_off else "completed"})
        if self._chance(0.5):
            phase = self.rng.choice(["commentary", "final_answer", None])
            output.append(output_text(self.rng.choice(_TEXTS), phase=phase))
        output += [
            function_call(id, name, "", **fields) | {"arguments": given} for id, name, given in self._calls()
        ]
        if self._chance(0.1):
            output.append({"type": "shell_call", "call_id": self._new("sh"), "action": {}, "created_by": "u"})
        if self._chance(0.05):
            output.append({"type": "mcp_approval_request", "id": self._new("ask")})
        summed = any(item["type"] == "web_search_call" for item in output)
        return replies.response(stop or "completed", *output, **self._usage(view, "input_tokens", summed))


def _running(view):
    every = [block for _, block in flat(view)]
    ended = {block.get("tool_use_id") for block in every}
    return [block for block in every if block["type"] in SERVER_CALLS and block["id"] not in ended]
