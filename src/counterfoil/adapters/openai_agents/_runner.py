"""A stand-in for the SDK's `Runner`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agents import Agent, RunConfig, Runner, RunResult, RunResultStreaming, RunState, UserError
from agents import Session as SdkSession
from agents.result import RunResultBase

from counterfoil import CounterfoilError
from counterfoil.adapters._binding import Adapter
from counterfoil.adapters._messages import text_of
from counterfoil.adapters._threads import in_thread
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.openai_agents import _items as items
from counterfoil.adapters.openai_agents import _model as model
from counterfoil.adapters.openai_agents._agents import enlist
from counterfoil.adapters.openai_agents._run import Run, current
from counterfoil.adapters.openai_agents._tools import awaited

Input = str | list[Any] | RunState[Any]

_KEPT_BY_THE_SERVER = ("previous_response_id", "auto_previous_response_id", "conversation_id")

_closing: set[asyncio.Task[None]] = set()  # a loop holds its tasks weakly


class Counterfoil(Adapter):
    """Use it in place of `Runner`. Its three methods take the same arguments and give the same results.

    With a store, the `session_id` of the SDK's own session names the session, or else the run's `group_id`.
    """

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        run, options = await in_thread(self._prepare, starting_agent, input, options)
        try:
            with _within(run):
                result = await Runner.run(starting_agent, input, **options)
        finally:
            await _close(run)
        await in_thread(_end, run, result)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        run, options = self._prepare(starting_agent, input, options)
        try:
            with _within(run):
                result = Runner.run_sync(starting_agent, input, **options)
        finally:
            with suppress(RuntimeError):  # the SDK has refused to run inside a loop
                if not (loop := asyncio.get_event_loop()).is_running():
                    loop.run_until_complete(_close(run))
        _end(run, result)
        return result

    def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        run, options = self._prepare(starting_agent, input, options)
        with _within(run):
            result = Runner.run_streamed(starting_agent, input, **options)

        def ended(task: asyncio.Task[Any]) -> None:
            _closing.add(closing := asyncio.create_task(_close(run)))
            closing.add_done_callback(_closing.discard)
            if not task.cancelled() and task.exception():
                run.turn.fail()
            elif result.final_output is not None:
                _end(run, result)

        if result.run_loop_task:
            result.run_loop_task.add_done_callback(ended)
        return result

    def _prepare(
        self, agent: Agent[Any], input: Input, options: dict[str, Any]
    ) -> tuple[Run, dict[str, Any]]:
        if kept := [name for name in _KEPT_BY_THE_SERVER if options.get(name)]:
            raise CounterfoilError(
                "invalid_input",
                f"With {kept[0]} the provider keeps the history, where Counterfoil can neither prune nor "
                "mend it. Nothing was run. Leave it out: the session holds the conversation.",
            )
        given, saved = options.get("run_config") or {}, options.get("session")
        config = RunConfig(**given) if isinstance(given, dict) else given
        new = [] if isinstance(input, RunState) else items.read(input)
        task = agent.name + "".join(text_of(entry.message["content"]) for entry in new[:1])
        name = saved.session_id if saved else config.group_id
        turn = Turn(self._binding.session(name, "the SDK's session or the run's group_id", task), self._key)
        enlist(agent)
        run = Run(
            self._binding,
            turn,
            config,
            owns_provider=isinstance(given, dict) and "model_provider" not in given,
        )
        guarded = replace(config, model=model.NAME, model_provider=model.Provider(config.model_provider))
        if saved and new:
            guarded.session_input_callback = partial(_rewind, run, saved)
        return run, options | {"run_config": guarded}


async def _rewind(run: Run, saved: SdkSession, history: list[Any], new: list[Any]) -> list[Any]:
    """Take what a run that was cut off had saved out of the SDK's session. This run will save it again."""
    if current.get() is run:  # and not an agent that it has called, which inherits this
        entries = items.read(await saved.get_items())
        start = await in_thread(run.turn.cut_off_at, entries, items.read(new))
        for _ in items.write(entries[start:]) if start is not None else ():
            await saved.pop_item()
            history = history[:-1]
    combine = run.config.session_input_callback
    return list(await awaited(combine(history, new))) if combine else history + new


@contextmanager
def _within(run: Run) -> Iterator[None]:
    outer = current.set(run)
    try:
        yield
    except Exception as error:
        run.turn.fail()
        if isinstance(error, UserError) and isinstance(error.__cause__, CounterfoilError):
            raise error.__cause__ from None  # the SDK took the store's error for the tool's
        raise
    finally:
        current.reset(outer)


async def _close(run: Run) -> None:
    """The SDK closes a model provider that it has made for a run, and this one was made here."""
    if run.owns_provider:
        with suppress(Exception):  # as in the SDK, the run's own ending matters more
            await run.config.model_provider.aclose()


def _end(run: Run, result: RunResultBase) -> None:
    if not getattr(result, "interruptions", None):
        run.turn.end(
            items.read(
                [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
            )
        )
