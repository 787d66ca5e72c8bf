"""Each example runs as it stands, with its real client, against a scripted provider on loopback."""

import runpy
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import tests.support.frameworks  # noqa: F401  (turns the frameworks' telemetry off)
from tests.support import chat
from tests.support.crashes import in_child
from tests.support.providers import Provider

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("with_*.py"))
ANSWER = "Order 7 is refunded."


def script(format, messages):
    is_done = "refunded" in str(messages)
    if format == "openai-chat":
        return chat.says(ANSWER) if is_done else chat.asks(("a", "refund", {"order": 7}))
    if format == "anthropic":
        call = {"type": "tool_use", "id": "a", "name": "refund", "input": {"order": 7}}
        return [{"type": "text", "text": ANSWER} if is_done else call]
    text = [{"type": "output_text", "text": ANSWER, "annotations": []}]
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": text}
    return [
        said
        if is_done
        else {"type": "function_call", "call_id": "a", "name": "refund", "arguments": '{"order": 7}'}
    ]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem.replace("_", "-"))
def test_an_example_that_is_run_twice_refunds_once(example, location, tmp_path, monkeypatch):
    printed = tmp_path / "printed"

    def twice():
        with printed.open("w") as output, redirect_stdout(output):
            for _ in range(2):
                runpy.run_path(str(example))

    with Provider(script) as provider:
        monkeypatch.setenv("COUNTERFOIL_STORE", location)
        for name, url in (("OPENAI", f"{provider.url}/v1"), ("ANTHROPIC", provider.url)):
            monkeypatch.setenv(f"{name}_BASE_URL", url)
            monkeypatch.setenv(f"{name}_API_KEY", "dummy")
        monkeypatch.delenv("OPENAI_API_BASE", raising=False)  # LangChain would prefer it
        assert in_child(twice) == 0
    assert printed.read_text().splitlines() == ["Refunding order 7", ANSWER, ANSWER]
    assert len(provider.requests) == 2
