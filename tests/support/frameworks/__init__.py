"""One small agent, built on each real framework. Only its model is scripted."""

import asyncio
import gc
import inspect
import json
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from tests.support import chat, providers

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
os.environ["LOGFIRE_SEND_TO_LOGFIRE"] = "false"
os.environ["PYDANTIC_AI_NO_BANNER"] = os.environ["DO_NOT_TRACK"] = "1"
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

FRAMEWORKS = {
    "openai-agents": ("on_openai_agents", "OpenAIAgent"),
    "langgraph": ("on_langgraph", "CreatedAgent"),
    "langgraph-by-hand": ("on_langgraph", "GraphByHand"),
    "pydantic-ai": ("on_pydantic_ai", "PydanticAgent"),
}
PAUSED = "<paused>"


def agent_class(framework):
    module, name = FRAMEWORKS[framework]
    return getattr(import_module(f"{__name__}.{module}"), name)


@cache
def warm(framework):
    """The agent's class, after one run here, so that no forked process pays for the late imports."""

    def look() -> str:
        return "seen"

    agent_class(framework)(script=steps([("look", {})], "Done."), tools=[look]).run()
    gc.collect()
    gc.freeze()  # or each full collection walks the framework, and in a forked process copies it
    return agent_class(framework)


class Log:
    """A list that survives its process."""

    def __init__(self, path):
        self._path = Path(path)

    def add(self, value):
        with self._path.open("a") as file:
            file.write(json.dumps(value) + "\n")

    def all(self):
        return list(map(json.loads, self._path.read_text().splitlines())) if self._path.exists() else []


def calls(*wanted, id=None):
    """A reply that asks for tools, each as a name and its arguments. As with a real model, ids are new."""
    return chat.asks(*((id or f"call_{uuid.uuid4().hex[:12]}", *call) for call in wanted))


def steps(*plan, id=None):
    """A script: each step is a text, or a list of calls. It counts its replies since the user last spoke."""

    def script(request):
        asked_at = max(at for at, message in enumerate(request) if is_prompt(message))
        step = plan[sum(message["role"] == "assistant" for message in request[asked_at:])]
        step = step(request) if callable(step) else step
        return chat.says(step) if isinstance(step, str) else calls(*step, id=id)

    return script


def is_prompt(message):
    return message["role"] == "user" and not str(message["content"]).startswith("[Counterfoil]")


def prompts_in(request):
    return [message["content"] for message in request if is_prompt(message)]


@dataclass(kw_only=True)
class Agent:
    """`script` is given each request in the OpenAI Chat format, and returns the reply in it."""

    script: Callable[[list], dict]
    tools: list
    session: Any = None  # without one, the framework runs bare
    name: str | None = None
    instructions: str | None = None
    screen: Callable[[str, str], str] | None = None  # a guardrail: from a tool and its result to what passes
    options: dict = field(default_factory=dict)  # for the adapter
    declared: dict = field(default_factory=dict)  # by tool
    needs_approval: tuple = ()
    saves_in: Path | None = None  # where the framework keeps its own history, if it does
    conversation: str = "chat"
    before_tool: Callable[[str], None] | None = None  # the framework's own hooks, outside Counterfoil
    after_tool: Callable[[str], None] | None = None
    requests: list = field(default_factory=list)
    offered: list = field(default_factory=list)
    streamed: list = field(default_factory=list)

    def ask(self, request, tools):
        providers.check_chat(request)
        self.requests.append(request)
        self.offered = tools
        return self.script(request)

    def run(self, prompt="Go.", *, stream=False):
        """The final text, or `PAUSED`."""
        return asyncio.run(self.arun(prompt, stream=stream))

    def decide(self, approved):
        """Go on from a pause that `saves_in` holds."""
        return asyncio.run(self.adecide(approved))

    async def hook(self, function, tool):
        if function:
            await asyncio.to_thread(function, tool)


def is_async(function):
    return inspect.iscoroutinefunction(function)
