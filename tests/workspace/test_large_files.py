import random

import pytest

from counterfoil.artifacts.bodies import chunks
from tests.support.files import change

LINES = [f"{n:06} naïve 🙂 {n * n:x}\n" for n in range(22_000)]


def stored(store, session):
    return store.artifacts.read(session.receipts(limit=1)[0].files[0].after_handle)


@pytest.fixture
def compressed(monkeypatch):
    sizes, compress = [], chunks.compress
    monkeypatch.setattr(chunks, "compress", lambda data: sizes.append(len(data)) or compress(data))
    return sizes


def test_an_insert_compresses_only_the_chunk_that_it_changes(workspace, given, compressed):
    given({"f": "".join(LINES)})
    compressed.clear()
    workspace.edit([change("f", LINES[9_000], LINES[9_000] + "more\n")])
    assert 0 < sum(compressed) < chunks.CHUNK_BYTES + 10


def test_each_revision_is_stored_whole(store, session, workspace, given, compressed):
    chance, lines = random.Random(1), list(LINES)
    given({"f": "".join(lines)})
    for _ in range(30):
        at = chance.choice([0, len(lines), chance.randrange(len(lines) + 1)])
        cut, added = (chance.choice([0, 1, 4_000, 11_000]) for _ in range(2))
        lines[at : at + cut] = chance.sample(LINES, added + 1)
        workspace.write("f", data := "".join(lines).encode())
        assert stored(store, session) == data
        handle, line = session.receipts(limit=1)[0].files[0].after_handle, chance.randrange(len(lines))
        assert lines[line].strip() in session.recall(handle, lines=f"{line + 1}-{line + 1}")
    assert max(compressed) <= chunks.CHUNK_BYTES + 3
    assert store.check().problems == []


@pytest.mark.parametrize("damage", ["DELETE FROM chunks", "UPDATE chunks SET checksum = 0"])
def test_damage_to_one_revision_does_not_pass_to_the_next(store, session, workspace, given, damage):
    given({"f": "".join(LINES)})
    with store._ledger.db.write() as tx:
        assert tx.run(f"{damage} WHERE first_byte > 100000 AND first_byte < 200000")
    workspace.edit([change("f", LINES[0], "")])
    assert stored(store, session) == "".join(LINES[1:]).encode()
