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
from counterfoil.adapters._seats import Seat, Task
from counterfoil.adapters.openai_agents import _items as items
from counterfoil.adapters.openai_agents import _model as model
from counterfoil.adapters.openai_agents._agents import enlist
from counterfoil.adapters.openai_agents._run import Run, current
from counterfoil.adapters.openai_agents._tools import awaited
from counterfoil.aio._driver import in_thread

Input = str | list[Any] | RunState[Any]

_KEPT_BY_THE_SERVER = ("previous_response_id", "auto_previous_response_id", "conversation_id")

_closing: set[asyncio.Task[None]] = set()  # a loop holds its tasks weakly


class Counterfoil(Adapter):
    """Use it in place of `Runner`. Its three methods take the same arguments and give the same results.

    With a store, the `session_id` of the SDK's own session names the session, or else the run's `group_id`.
    """

    async def run(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        seat, run, options = self._prepare(starting_agent, input, options)
        try:
            with _within(seat, run):
                if _may_resume(input, options):
                    input = await in_thread(_supplied, run, starting_agent, input)
                result = await Runner.run(starting_agent, input, **options)
            await in_thread(_end, run, result)
        except Exception as error:
            await in_thread(run.fail, error)
            raise
        finally:
            seat.leave()
            await _close(run)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        seat, run, options = self._prepare(starting_agent, input, options)
        try:
            with _within(seat, run):
                if _may_resume(input, options):
                    input = _supplied(run, starting_agent, input)
                result = Runner.run_sync(starting_agent, input, **options)
            _end(run, result)
        except Exception as error:
            run.fail(error)
            raise
        finally:
            seat.leave()
            with suppress(RuntimeError):  # the SDK has refused to run inside a loop
                if not (loop := asyncio.get_event_loop()).is_running():
                    loop.run_until_complete(_close(run))
        return result

    def run_streamed(self, starting_agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        seat, run, options = self._prepare(starting_agent, input, options)
        try:
            with _within(seat, run):
                if _may_resume(input, options):
                    input = _supplied(run, starting_agent, input)
                result = Runner.run_streamed(starting_agent, input, **options)
        except BaseException:
            seat.leave()
            raise

        if (work := result.run_loop_task) is None:
            seat.leave()
            return result

        def close(_: object) -> None:
            _closing.add(closing := asyncio.create_task(_close(run)))
            closing.add_done_callback(_closing.discard)

        work.add_done_callback(close)
        # The stream ends only after this task, so the next run finds this one's ending recorded.
        result.run_loop_task = asyncio.create_task(_record_ending(seat, run, result, work))
        result.run_loop_task.add_done_callback(lambda _: seat.leave())
        result.run_loop_task.add_done_callback(lambda _: work.cancel())
        return result

    def _prepare(
        self, agent: Agent[Any], input: Input, options: dict[str, Any]
    ) -> tuple[Seat, Run, dict[str, Any]]:
        """It does no I/O. The run opens its session when it first needs it."""
        if kept := [name for name in _KEPT_BY_THE_SERVER if options.get(name)]:
            raise CounterfoilError(
                "invalid_input",
                f"With {kept[0]} the provider keeps the history, where Counterfoil can neither prune nor "
                "mend it. Nothing was run. Leave it out: the session holds the conversation.",
            )
        given, saved = options.get("run_config") or {}, options.get("session")
        config = RunConfig(**given) if isinstance(given, dict) else given
        new = [] if isinstance(input, RunState) else items.read(input)
        first = items.read(input._original_input) if isinstance(input, RunState) else new
        task = Task(
            agent.name,
            "",
            [entry for entry in first if entry.role == "user"],
            has_history=bool(saved) or not first or any(entry.role == "assistant" for entry in first),
            in_tool=agent.name + "".join(text_of(entry.message["content"]) for entry in new[:1]),
        )
        # Some sessions have no id until the SDK has read them.
        seat = Seat(
            self._binding,
            lambda: saved.session_id if saved else config.group_id,
            "the SDK's session or the run's group_id",
            task,
            self._key,
        )
        enlist(agent)
        owns_provider = isinstance(given, dict) and "model_provider" not in given
        run = Run(self._binding, seat.turn, config, owns_provider=owns_provider)
        guarded = replace(config, model=model.NAME, model_provider=model.Provider(config.model_provider))
        if saved and new:
            guarded.session_input_callback = partial(_rewind, run, saved)
        elif saved and input == []:
            guarded.session_input_callback = partial(_resume, run, saved, agent)
        return seat, run, options | {"run_config": guarded}


async def _record_ending(seat: Seat, run: Run, result: RunResultStreaming, work: asyncio.Task[Any]) -> Any:
    try:
        return await work
    finally:
        if work.done() and not work.cancelled() and work.exception():
            await in_thread(run.fail, work.exception())
        elif result.final_output is not None:
            await in_thread(_end, run, result)
        seat.leave()


async def _rewind(run: Run, saved: SdkSession, history: list[Any], new: list[Any]) -> list[Any]:
    """Take what a run that was cut off had saved out of the SDK's session. This run will save it again."""
    if current.get() is run:  # and not an agent that it has called, which inherits this
        entries = items.read(await saved.get_items())
        start = await in_thread(lambda: run.turn.cut_off_at(entries, items.read(new)))
        for _ in items.write(entries[start:]) if start is not None else ():
            await saved.pop_item()
            history = history[:-1]
    combine = run.config.session_input_callback
    return list(await awaited(combine(history, new))) if combine else history + new


def _may_resume(input: Input, options: dict[str, Any]) -> bool:
    """Whether it has no new message. With a session of the SDK's own, `_resume` sees to that."""
    is_asked = not isinstance(input, list) or any(item.get("role") == "user" for item in input[-1:])
    return not (is_asked or options.get("session"))


def _supplied(run: Run, agent: Agent[Any], input: Any) -> list[Any]:
    return [*input, *items.write(run.turn.missing(items.read(input), agent.name))]


async def _resume(
    run: Run, saved: SdkSession, agent: Agent[Any], history: list[Any], new: list[Any]
) -> list[Any]:
    """A turn that had been handed off starts over, so that its replay leads to the agent that had it."""

    def is_handed_off() -> bool:
        with run.turn.record() as record:
            tip = record.tip
            return bool(tip and tip.is_reply and not tip.is_final and tip.by and tip.by.name != agent.name)

    if current.get() is run:
        stored = await saved.get_items()
        new = (await in_thread(_supplied, run, agent, stored))[len(stored) :]
        starts_over = not new and await in_thread(is_handed_off)
        while starts_over and history and history[-1].get("role") != "user":
            await saved.pop_item()
            history = history[:-1]
    combine = run.config.session_input_callback
    return list(await awaited(combine(history, new))) if combine else history + new


@contextmanager
def _within(seat: Seat, run: Run) -> Iterator[None]:
    outer = current.set(run)
    try:
        with seat.running():
            yield
    except Exception as error:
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
