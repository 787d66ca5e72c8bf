"""Opening a store: where it is, who may read it, and what is refused."""

import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import apsw
import pytest

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import user
from tests.support.crashes import in_child


def refusal_of(action):
    with pytest.raises(CounterfoilError) as refusal:
        action()
    return refusal.value


def test_the_location_is_the_argument_then_the_variable_then_the_state_directory(tmp_path, monkeypatch):
    def where(*given):
        with counterfoil.open(*given) as store:
            return Path(store.location)

    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME")
    assert where().is_relative_to(tmp_path / "home")
    monkeypatch.setenv("COUNTERFOIL_STORE", str(tmp_path / "named"))
    assert (where(), where(tmp_path / "given")) == (tmp_path / "named", tmp_path / "given")


def test_a_directory_may_have_any_name(tmp_path):
    with counterfoil.open(tmp_path / "a b?mode=ro#%41 é") as store:
        store.session("s").add(user("Hi."))
    assert [path.name for path in tmp_path.iterdir()] == ["a b?mode=ro#%41 é"]


@pytest.mark.parametrize("umask", [0o000, 0o777])
def test_a_store_is_private_whatever_the_umask(tmp_path, umask):
    def child():
        os.umask(umask)
        counterfoil.open(tmp_path / "new" / "store").session("s").add(user("Hi."))  # and stays open

    assert in_child(child) == 0
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_newer_store_is_refused_and_left_as_it_was(tmp_path):
    counterfoil.open(tmp_path).close()
    database = tmp_path / "counterfoil.db"
    raw = apsw.Connection(str(database))
    raw.execute("UPDATE meta SET value = '99' WHERE name = 'format'")
    raw.close()
    before = database.read_bytes()
    assert refusal_of(lambda: counterfoil.open(tmp_path)).code == "newer_format"
    assert database.read_bytes() == before


def test_what_is_not_a_store_is_refused_and_left_as_it_was(tmp_path):
    (tmp_path / "counterfoil.db").write_text("notes " * 1000)
    assert refusal_of(lambda: counterfoil.open(tmp_path)).code == "damaged"
    assert "Not a directory" in refusal_of(lambda: counterfoil.open(tmp_path / "counterfoil.db")).message
    assert refusal_of(lambda: counterfoil.open("ftp://nowhere/store")).code == "bad_location"
    assert (tmp_path / "counterfoil.db").read_text() == "notes " * 1000


def test_a_read_only_store_can_be_read_and_starts_no_effect():
    home = Path(tempfile.mkdtemp())  # where a user other than root can reach it
    with counterfoil.open(home) as store:
        store.session("s").add(user("Hi."))
        store.session("s").call("warm", int)
        store.session("s").view()
    for path in (*home.iterdir(), home):
        path.chmod(0o555)

    def child():
        if os.geteuid() == 0:  # who may write anywhere
            os.setuid(65534)
        session = counterfoil.open(home).session("s")
        assert session.view() == [user("Hi.")]
        assert refusal_of(lambda: session.call("send", pytest.fail)).code == "read_only"
        assert refusal_of(lambda: session.add(user("More."))).code == "read_only"

    try:
        assert in_child(child) == 0
    finally:
        home.chmod(0o700)
        shutil.rmtree(home)


def test_a_closed_store_says_so(store, session):
    store.close()
    assert refusal_of(lambda: session.call("send", pytest.fail)).code == "closed"


@pytest.mark.parametrize("name", ["", "x" * 201, "new\nline", "\x1b[2J", "\ud800", None])
def test_a_bad_session_name_is_refused(store, name):
    assert refusal_of(lambda: store.session(name)).code == "bad_name"


def test_a_session_remembers_its_format_and_its_last_policy(store):
    store.session("s", format="openai-chat", policy=Policy(inline_chars=5_000))
    assert store.session("s").policy.inline_chars == 5_000
    store.session("s", policy=Policy(tools={"look": {"effect": "read"}}))
    assert store.session("s").policy == Policy(tools={"look": {"effect": "read"}})
    assert refusal_of(lambda: store.session("s", format="anthropic")).code == "format_mismatch"
    assert refusal_of(lambda: store.session("t", format="gemini")).code == "bad_format"
    assert [session.name for session in store.sessions()] == ["s"]


def test_a_sessions_tools_stay_as_they_were_when_it_began(store):
    before = store.session("s").tools()
    assert store.session("s", policy=Policy(resolve_call=True)).tools() == before


def test_opening_a_store_imports_no_framework_and_no_server(tmp_path):
    program = "import counterfoil, sys; counterfoil.open(sys.argv[1]).session('s'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    heavy = "agents langchain langgraph pydantic pydantic_ai mcp starlette psycopg redis obstore fsspec rich"
    assert not set(heavy.split()) & set(imported)


def test_a_process_that_has_only_opened_a_store_can_read_every_kind_of_event(tmp_path):
    program = """if True:
        import counterfoil, sys
        from counterfoil.ledger.events import KINDS
        counterfoil.open(sys.argv[1])
        print(*KINDS)"""
    known = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    source = "".join(file.read_text() for file in Path(counterfoil.__file__).parent.rglob("*.py"))
    assert set(known) == set(re.findall(r'(?m)^    kind = "(\w+)"$', source))
