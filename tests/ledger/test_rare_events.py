"""Folds of files and edits read their few events without the many messages around them."""

import apsw
import pytest

import counterfoil
from tests.support.chat import user


def long_session(store, directory):
    directory.mkdir()
    session = store.session("long")
    workspace = session.workspace({"/repo": directory})
    for name in ("a.txt", "b.txt"):
        session.add(*[user("Go on.")] * 300)
        workspace.write(name, "text")


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_a_new_process_finds_each_edit_among_many_messages(store, location, tmp_path):
    long_session(store, tmp_path / "repo")
    with counterfoil.open(location) as again:
        receipts = again.session("long").receipts()
    assert [receipt.files[0].path for receipt in receipts] == ["/repo/b.txt", "/repo/a.txt"]


@pytest.mark.parametrize("damage", ["DELETE FROM events", "UPDATE events SET kind = 'edit_commixed'"])
def test_an_edit_that_was_lost_among_many_messages_is_reported_as_damage(tmp_path, damage):
    with counterfoil.open(tmp_path / "store") as store:
        long_session(store, tmp_path / "repo")
    database = apsw.Connection(str(tmp_path / "store/counterfoil.db"))
    database.execute(f"{damage} WHERE kind = 'edit_committed'")
    database.close()
    with counterfoil.open(tmp_path / "store") as store, pytest.raises(counterfoil.CounterfoilError) as raised:
        store.session("long").receipts()
    assert raised.value.code == "damaged"
