import asyncio
import json

import agents
from agents import RunConfig, RunHooks, Runner, RunState, SQLiteSession, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from counterfoil.adapters.openai_agents import Counterfoil, declare
from tests.support import chat, providers
from tests.support.frameworks import PAUSED, Agent


def as_chat(items):
    providers.check_responses(items)
    messages = []
    for item in items:
        if item.get("type") == "function_call":
            asked = chat.asks((item["call_id"], item["name"], item["arguments"]))
            if messages and "tool_calls" in messages[-1]:
                messages[-1]["tool_calls"] += asked["tool_calls"]
            else:
                messages.append(asked)
        elif item.get("type") == "function_call_output":
            messages.append(chat.result(item["call_id"], _text(item["output"])))
        elif "role" in item:
            messages.append({"role": item["role"], "content": _text(item["content"])})
    return messages


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)


class Scripted(agents.Model):
    """`ask` is given a request and the tools' names."""

    def __init__(self, ask):
        self._ask = ask

    def _once(self, input, tools):
        reply = self._ask(as_chat(input), [tool.name for tool in tools])
        asked = [
            function_call(call_id=call["id"], **call["function"]) for call in reply.get("tool_calls", ())
        ]
        return ScriptedModel([ModelStep(output=asked or [assistant_message(reply["content"])])])

    async def get_response(self, system_instructions, input, model_settings, tools, *more, **options):
        once = self._once(input, tools)
        return await once.get_response(system_instructions, [], model_settings, [], *more, **options)

    def stream_response(self, system_instructions, input, model_settings, tools, *more, **options):
        return self._once(input, tools).stream_response(
            system_instructions, [], model_settings, [], *more, **options
        )


class _Hooks(RunHooks):
    def __init__(self, agent):
        self._agent = agent

    async def on_tool_start(self, context, agent, tool):
        await self._agent.hook(self._agent.before_tool, tool.name)

    async def on_tool_end(self, context, agent, tool, result):
        await self._agent.hook(self._agent.after_tool, tool.name)


class OpenAIAgent(Agent):
    def build(self):
        tools = [
            function_tool(tool, needs_approval=tool.__name__ in self.needs_approval) for tool in self.tools
        ]
        tools = [
            declare(**self.declared[tool.name])(tool) if tool.name in self.declared else tool
            for tool in tools
        ]
        for tool in tools if self.screen else ():
            tool.tool_output_guardrails = [agents.tool_output_guardrail(self._guardrail)]
        self.runner = getattr(self, "runner", None) or (
            Counterfoil(self.session, **self.options) if self.session else Runner
        )
        return agents.Agent(
            name=self.name or "agent", instructions=self.instructions, model=Scripted(self.ask), tools=tools
        )

    def _guardrail(self, data):
        verdicts = agents.ToolGuardrailFunctionOutput
        try:
            passed = self.screen(data.context.tool_name, data.output)
        except PermissionError:
            return verdicts.raise_exception()
        return verdicts.allow() if passed == data.output else verdicts.reject_content(passed)

    def _saved(self):
        return self.saves_in and SQLiteSession(self.conversation, self.saves_in / "sdk.db")

    async def arun(self, prompt="Go.", *, stream=False, agent=None):
        agent, saved = agent or self.build(), self._saved()
        options = {"session": saved, "hooks": _Hooks(self), "max_turns": None}
        options["run_config"] = RunConfig(group_id=self.conversation)
        if stream:
            result = self.runner.run_streamed(agent, prompt, **options)
            async for event in result.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    self.streamed.append(event.data.delta)
        else:
            result = await self.runner.run(agent, prompt, **options)
        if saved:
            saved.close()
        if result.interruptions:
            (self.saves_in / "state.json").write_text(result.to_state().to_string())
            return PAUSED
        return result.final_output

    async def adecide(self, approved):
        agent = self.build()
        state = await RunState.from_json(agent, json.loads((self.saves_in / "state.json").read_text()))
        for waiting in state.get_interruptions():
            (state.approve if approved else state.reject)(waiting)
        return await self.arun(state, agent=agent)

    def picture(self, url):
        return [{"role": "user", "content": [{"type": "input_image", "image_url": url, "detail": "auto"}]}]

    def go_on(self):
        """Resume from the framework's own history, with no new input."""
        return self.run([])

    def history(self):
        saved = self._saved()
        try:
            return as_chat(asyncio.run(saved.get_items()))
        finally:
            saved.close()
