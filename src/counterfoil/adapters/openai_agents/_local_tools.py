"""Guarded copies of the SDK's other local tools: custom tools, shells and the patch editor."""

import copy
from collections.abc import Callable
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    LocalShellTool,
    ShellResult,
    ShellTool,
    Tool,
)
from pydantic import TypeAdapter

from counterfoil.adapters._messages import Answer
from counterfoil.adapters.openai_agents._run import Run
from counterfoil.adapters.openai_agents._tools import SdkCall, awaited, declared_by


class _LocalCall(SdkCall):
    """These tools are given objects that the SDK has made, so the record alone says what was asked."""

    replays_wording = False

    def read(self, value: Any) -> Answer:
        if isinstance(value, ApplyPatchResult):
            return Answer(value.output or "", is_error=value.status == "failed")
        if isinstance(value, ShellResult):
            text = "\n".join(stream for run in value.output for stream in (run.stdout, run.stderr) if stream)
            return Answer(text, TypeAdapter(ShellResult).dump_python(value, mode="json"))
        return Answer("" if value is None else str(value))

    def make(self, answer: Answer) -> Any:
        if self.tool == "apply_patch":
            return ApplyPatchResult("failed" if answer.is_error else "completed", answer.text)
        whole = answer.extras and TypeAdapter(ShellResult).validate_python(answer.extras)
        return whole if whole and self.read(whole).text == answer.text else answer.text


def guarded(run: Run, tool: Tool) -> Tool:
    """Any other tool runs at the provider, or drives a computer, and is returned as it is."""

    async def call(id: str | None, function: Callable[..., Any], *given: Any) -> Any:
        guard = _LocalCall(run.turn, id or "", tool.name, None, declared_by(tool))
        return await guard.arun(lambda: awaited(function(*given)))

    twin: Any = copy.copy(tool)
    match tool:
        case CustomTool(on_invoke_tool=invoke):
            twin.on_invoke_tool = lambda context, text: call(context.tool_call_id, invoke, context, text)
        case ShellTool(executor=execute) | LocalShellTool(executor=execute) if execute:
            twin.executor = lambda request: call(request.data.call_id, execute, request)
        case ApplyPatchTool(editor=editor):
            twin.editor = _Editor(editor, call)
        case _:
            return tool
    guarded_tool: Tool = twin
    return guarded_tool


class _Editor:
    def __init__(self, editor: Any, call: Callable[..., Any]) -> None:
        self._editor, self._call = editor, call
        self._has_run: dict[str | None, bool] = {}
        self.create_file = self.update_file = self.delete_file = self._apply

    async def _apply(self, operation: ApplyPatchOperation) -> Any:
        """A call is recorded by its first operation. Any further ones run only if that has just run."""
        id = operation.call_id

        def edit() -> Any:
            self._has_run[id] = True
            return getattr(self._editor, operation.type)(operation)

        if id not in self._has_run:
            self._has_run[id] = False
            return await self._call(id, edit)
        if self._has_run[id]:
            return await self._call(None, edit)
        return ApplyPatchResult("failed", f"Not run again. Check whether {operation.path} was changed.")
