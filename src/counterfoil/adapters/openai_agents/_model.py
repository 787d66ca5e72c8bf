"""Standing between the SDK and its model, as the run's model provider."""

from collections.abc import AsyncIterator
from typing import Any

from agents import Model, ModelProvider, ModelResponse, ModelSettings, Usage
from agents.models.default_models import get_default_model_settings
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItemDoneEvent,
    ResponseTextDeltaEvent,
)

from counterfoil import CounterfoilError
from counterfoil.adapters import _messages as chat
from counterfoil.adapters._threads import in_thread
from counterfoil.adapters._turn import Turn
from counterfoil.adapters.openai_agents import _items as items
from counterfoil.adapters.openai_agents._run import current

NAME = "counterfoil/model"  # with a slash, so that the SDK asks the model for its default settings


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
        chosen, run.agent = run.config.model or run.agent.model, None
        model = chosen if isinstance(chosen, Model) else self._provider.get_model(chosen)
        recording: Any = _Recording(run.turn, model, chosen)
        return recording  # type: ignore[no-any-return]


class _Recording:
    """Not a `Model` subclass, so that whatever else the SDK asks of a model reaches the real one."""

    def __init__(self, turn: Turn, model: Model, chosen: Model | str | None) -> None:
        self._turn, self._model, self._chosen = turn, model, chosen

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
        recorded, request = await in_thread(self._prepare, input)
        if recorded:
            return ModelResponse(recorded.output, Usage(), response_id=None)
        response = await self._model.get_response(system_instructions, request, *more, **options)
        await in_thread(self._record, response.output, response.usage)
        return response

    async def stream_response(
        self, system_instructions: str | None, input: Any, *more: Any, **options: Any
    ) -> AsyncIterator[Any]:
        recorded, request = await in_thread(self._prepare, input)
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
                    await in_thread(self._record, event.response.output or done, event.response.usage)
                yield event
        finally:
            if close := getattr(stream, "aclose", None):
                await close()

    def _prepare(self, given: Any) -> tuple[Response | None, list[Any]]:
        entries = items.read(given)
        if (output := self._turn.recorded_reply(entries)) is not None:
            return Response.construct(id="", object="response", status="completed", output=output), []
        return None, items.write(self._turn.request(entries))

    def _record(self, output: list[Any], used: Any) -> None:
        native = [
            item if isinstance(item, dict) else item.model_dump(exclude_unset=True, by_alias=True)
            for item in output
        ]
        cached = getattr(used and used.input_tokens_details, "cached_tokens", 0) or 0
        usage = chat.usage(used.input_tokens, used.output_tokens, cached) if used else None
        # A computer's actions cannot be guarded, so a reply that asks for one is never given again.
        is_safe = all(item.get("type") != "computer_call" for item in native)
        self._turn.replied(items.entry_of(native), native if is_safe else None, usage)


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
