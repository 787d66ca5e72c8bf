import pytest

_PLACES = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "OPENCODE_DB",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """So that no test finds the developer's own logs."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in _PLACES:
        monkeypatch.delenv(variable, raising=False)
    return tmp_path / "home"
