import subprocess
import sys

import pytest

FRAMEWORKS = ("agents", "openai", "langchain", "langchain_core", "langgraph", "pydantic_ai")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_counterfoil_imports_no_framework():
    loaded = python(
        "import sys, counterfoil, counterfoil.aio, counterfoil.adapters\n"
        "from counterfoil import *\n"
        "print(*sys.modules)"
    ).split()
    assert "counterfoil.session" in loaded
    assert not set(FRAMEWORKS) & set(loaded)


@pytest.mark.parametrize("extra", ["openai-agents", "langgraph", "pydantic-ai"])
def test_a_missing_extra_says_what_to_install(extra):
    said = python(
        f"import sys; sys.modules.update(dict.fromkeys({FRAMEWORKS}))\n"
        f"try: import counterfoil.adapters.{extra.replace('-', '_')}\n"
        "except ImportError as error: print(error.code, error)"
    )
    assert said.startswith("missing_extra") and f'pip install ".[{extra}]"' in said
