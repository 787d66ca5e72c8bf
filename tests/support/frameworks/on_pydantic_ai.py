from functools import cached_property

import pydantic_ai
from pydantic_ai import DeferredToolRequests, DeferredToolResults, Tool, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from counterfoil.adapters.pydantic_ai import Counterfoil
from tests.support import chat
from tests.support.frameworks import PAUSED, Agent


def as_chat(history):
    messages = []
    for message in history:
        if isinstance(message, ModelResponse):
            asked = [
                (call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in message.tool_calls
            ]
            messages.append(chat.asks(*asked) if asked else chat.says(message.text))
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False) + "<image>" * len(part.files)
                messages.append(chat.result(part.tool_call_id, text))
            elif isinstance(part, UserPromptPart):
                messages.append(
                    chat.user("".join(item if isinstance(item, str) else "<image>" for item in part.content))
                )
    return messages


def scripted(ask):
    """`ask` is given a request and the tools' names."""

    def reply_to(history, info):
        reply = ask(as_chat(history), [tool.name for tool in info.function_tools])
        return reply["content"], [
            (*call["function"].values(), call["id"]) for call in reply.get("tool_calls", ())
        ]

    async def respond(history, info):
        text, asked = reply_to(history, info)
        parts = [ToolCallPart(*call) for call in asked] or [TextPart(text)]
        return ModelResponse(parts, usage=RequestUsage(output_tokens=1))

    async def stream(history, info):
        text, asked = reply_to(history, info)
        yield {
            at: DeltaToolCall(name, given, tool_call_id=id) for at, (name, given, id) in enumerate(asked)
        } or text

    return FunctionModel(respond, stream_function=stream)


class _Hooks(AbstractCapability):
    """Also saves the history as often as it changes, which is the most that an application can do."""

    def __init__(self, agent):
        self._agent = agent

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        await self._agent.hook(self._agent.before_tool, call.tool_name)
        try:
            result = await handler(args)
            return self._agent.screen(call.tool_name, result) if self._agent.screen else result
        finally:
            await self._agent.hook(self._agent.after_tool, call.tool_name)

    async def before_model_request(self, ctx, request_context):
        self._agent.save(ctx.messages)
        return request_context

    async def after_model_request(self, ctx, *, request_context, response):
        if response.tool_calls:
            self._agent.save([*ctx.messages, response])
        return response


class PydanticAgent(Agent):
    @cached_property
    def foil(self):
        return self.session and Counterfoil(self.session, **self.options)

    def build(self):
        tools = [
            Tool(
                tool,
                requires_approval=tool.__name__ in self.needs_approval,
                metadata={"counterfoil": self.declared.get(tool.__name__)},
            )
            for tool in self.tools
        ]
        return pydantic_ai.Agent(
            scripted(self.ask),
            name=self.name,
            instructions=self.instructions,
            tools=tools,
            output_type=[str, DeferredToolRequests],
            capabilities=list(filter(None, [_Hooks(self), self.foil])),
        )

    @property
    def _file(self):
        return self.saves_in / f"{self.conversation}.json"

    def save(self, history):
        if self.saves_in:
            self._file.with_suffix(".new").write_bytes(ModelMessagesTypeAdapter.dump_json(history))
            self._file.with_suffix(".new").replace(self._file)

    def saved(self):
        is_saved = self.saves_in and self._file.exists()
        return ModelMessagesTypeAdapter.validate_json(self._file.read_bytes()) if is_saved else []

    async def arun(self, prompt="Go.", *, stream=False, **options):
        options |= {"message_history": self.saved(), "conversation_id": self.conversation}
        options["usage_limits"] = UsageLimits(request_limit=None)
        if stream:
            async with self.build().run_stream(prompt, **options) as result:
                self.streamed += [text async for text in result.stream_text(delta=True, debounce_by=None)]
                output = await result.get_output()
        else:
            result = await self.build().run(prompt, **options)
            output = result.output
        self.save(result.all_messages())
        return PAUSED if isinstance(output, DeferredToolRequests) else output

    async def adecide(self, approved):
        reply = next(message for message in reversed(self.saved()) if isinstance(message, ModelResponse))
        waiting = [call.tool_call_id for call in reply.tool_calls if call.tool_name in self.needs_approval]
        decided = DeferredToolResults(approvals=dict.fromkeys(waiting, approved))
        return await self.arun(None, deferred_tool_results=decided)

    def picture(self, url):
        return [pydantic_ai.BinaryContent.from_data_uri(url)]

    def go_on(self):
        return self.run(None)

    def history(self):
        return as_chat(self.saved())
