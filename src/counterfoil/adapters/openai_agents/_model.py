"""Standing between the SDK and its model, as the run's model provider."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from agents import Model, ModelProvider, ModelResponse, ModelSettings, Usage
from agents.models.default_models import get_default_model_settings
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)

from counterfoil import CounterfoilError
from counterfoil.adapters import _messages as chat
from counterfoil.adapters._errands import Errand
from counterfoil.adapters.openai_agents import _items as items
from counterfoil.adapters.openai_agents._run import Run, current
from counterfoil.aio._driver import in_thread

NAME = "counterfoil/model"  # with a slash, so that the SDK asks the model for its default settings


class _Asked(NamedTuple):
    settings: ModelSettings
    tools: list[Any]
    output: Any
    handoffs: list[Any]


class Provider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    def get_model(self, model_name: str | None) -> Model:
        run = current.get()
        if model_name != NAME:
            return self._provider.get_model(model_name)
        if run is None or run.agent is None:
            raise CounterfoilError(
                "unguarded_agent",
                "The run has reached an agent whose tools Counterfoil cannot guard, such as a sandbox agent. "
                "It was not started. Run it from a tool, with `Runner` and a run configuration of its own.",
            )
        chosen, name, run.agent = run.config.model or run.agent.model, run.agent.name, None
        model = chosen if isinstance(chosen, Model) else self._provider.get_model(chosen)
        recording: Any = _Recording(run, name, model, chosen)
        return recording  # type: ignore[no-any-return]


class _Recording:
    """Not a `Model` subclass, so that whatever else the SDK asks of a model reaches the real one."""

    def __init__(self, run: Run, agent: str, model: Model, chosen: Model | str | None) -> None:
        self._run, self._agent, self._model, self._chosen = run, agent, model, chosen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def get_default_model_settings(self) -> ModelSettings | None:
        """Those that the SDK would have used without Counterfoil."""
        if isinstance(self._chosen, Model):
            return ModelSettings()
        if self._chosen is None:
            return self._model.get_default_model_settings() or get_default_model_settings()
        own = self._model.get_default_model_settings() if "/" in self._chosen else None
        return own or get_default_model_settings(self._chosen)

    async def get_response(
        self, system_instructions: str | None, input: Any, *more: Any, **options: Any
    ) -> Any:
        recorded, request = await in_thread(self._prepare, system_instructions, input, _asked(more, options))
        if recorded:
            return ModelResponse(recorded.output, Usage(), response_id=None)
        response = await self._model.get_response(system_instructions, request, *more, **options)
        await in_thread(self._record, response.output, response.usage, _asked(more, options))
        return response

    async def stream_response(
        self, system_instructions: str | None, input: Any, *more: Any, **options: Any
    ) -> AsyncIterator[Any]:
        recorded, request = await in_thread(self._prepare, system_instructions, input, _asked(more, options))
        if recorded:
            for event in _events(recorded):
                yield event
            return
        stream, done = self._model.stream_response(system_instructions, request, *more, **options), []
        try:
            async for event in stream:
                if isinstance(event, ResponseOutputItemDoneEvent):
                    done.append(event.item)
                elif isinstance(event, ResponseCompletedEvent):
                    output, used = event.response.output or done, event.response.usage
                    await in_thread(self._record, output, used, _asked(more, options))
                yield event
        finally:
            if close := getattr(stream, "aclose", None):
                await close()

    @property
    def _model_name(self) -> str | None:
        name = getattr(self._model, "model", self._chosen)
        return name if isinstance(name, str) else None

    def _prepare(
        self, instructions: str | None, given: Any, asked: _Asked
    ) -> tuple[Response | None, list[Any]]:
        lent = self._run.lent
        tools = [
            *(_described(tool) for tool in asked.tools if tool.name not in lent),
            *(
                chat.tool(each.tool_name, each.tool_description, each.input_json_schema)
                for each in asked.handoffs
            ),
        ]
        schema = asked.output.json_schema() if asked.output and not asked.output.is_plain_text() else None
        agent, turn = chat.Agent(self._agent, self._model_name, instructions, tools, schema), self._run.turn
        entries = self._run.read([chat.user(given)] if isinstance(given, str) else given)
        if (output := turn.recorded_reply(entries, agent, lent)) is not None:
            output = _for_errand(output) if isinstance(output, Errand) else output
            return Response.construct(id="", object="response", status="completed", output=output), []
        if lent:
            asked.tools[:] = [tool for tool in asked.tools if tool.name not in lent]
        return None, self._run.write(turn.request(entries, agent))

    def _record(self, output: list[Any], used: Any, asked: _Asked) -> None:
        native = [
            item if isinstance(item, dict) else item.model_dump(exclude_unset=True, by_alias=True)
            for item in output
        ]
        details = used and used.input_tokens_details
        cached, written = (getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
        usage = (
            chat.usage(used.input_tokens, used.output_tokens, cached, written, items.hosted_calls(native))
            if used
            else None
        )
        # A computer's actions cannot be guarded, so a reply that asks for one is never given again.
        is_safe = all(item.get("type") != "computer_call" for item in native)
        self._run.turn.replied(
            items.entry_of(native),
            native if is_safe else None,
            usage,
            _stop(native, used, asked),
            self._model_name,
        )


def _for_errand(errand: Errand) -> list[items.Item]:
    """The call's own item says what kind of tool it is for."""
    own = [item for item in errand.reply.native or () if item.get("call_id") == errand.ask.id]
    item = (own or items.write([errand.entry]))[0]
    return [item | {"id": FAKE_RESPONSES_ID, "call_id": errand.id}]


def _asked(more: tuple[Any, ...], options: dict[str, Any]) -> _Asked:
    given = dict(zip(("model_settings", "tools", "output_schema", "handoffs"), more, strict=False)) | options
    return _Asked(given["model_settings"], given["tools"], given["output_schema"], given["handoffs"])


def _described(tool: Any) -> dict[str, Any]:
    name = getattr(tool, "qualified_name", tool.name)
    return chat.tool(name, getattr(tool, "description", None), getattr(tool, "params_json_schema", None))


def _stop(output: list[items.Item], used: Any, asked: _Asked) -> str | None:
    """The SDK raises for a response that is incomplete, but drops the reason of a chat completion."""
    if any(item.get("status") == "incomplete" for item in output):
        return "incomplete"
    last = output[-1] if output else {}
    if last.get("id") != FAKE_RESPONSES_ID:  # it is no chat completion
        return None
    limit, spent = asked.settings.max_tokens, used.output_tokens if used else 0
    if limit and spent and spent <= limit:  # a count above the limit is not of what was limited
        return "length" if spent == limit else None
    schemas = {tool.name: getattr(tool, "params_json_schema", None) for tool in asked.tools}
    is_blank = chat.lacks_arguments(last.get("arguments"), schemas.get(last.get("name")))
    return "incomplete" if is_blank else None


def _events(response: Response) -> list[Any]:
    """A recorded response as a stream, with each text in one piece."""
    events: list[Any] = []
    for at, item in enumerate(response.output):
        for index, part in enumerate(item.content) if item.type == "message" else ():
            if part.type == "output_text":
                events.append(
                    ResponseTextDeltaEvent(
                        type="response.output_text.delta",
                        delta=part.text,
                        item_id=item.id or "",
                        output_index=at,
                        content_index=index,
                        logprobs=[],
                        sequence_number=len(events),
                    )
                )
        done: dict[str, Any] = {"item": item, "output_index": at, "sequence_number": len(events)}
        events.append(ResponseOutputItemDoneEvent.construct(type="response.output_item.done", **done))
    completed: dict[str, Any] = {"response": response, "sequence_number": len(events)}
    return [*events, ResponseCompletedEvent.construct(type="response.completed", **completed)]
