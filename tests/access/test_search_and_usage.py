"""Who reaches what, by search and by usage. No server has a route or a tool for either."""

import json

import counterfoil
from tests.support import chat
from tests.support.privacy import refused


def furnish(store, word):
    session = store.session("work")
    asks = chat.asks(("a", "read", {"path": f"{word}.txt"}))
    usage = {"prompt_tokens": len(word), "completion_tokens": 1}
    session.add(chat.user(f"shared {word}"), {"choices": [{"message": asks}], "usage": usage})
    session.run_pending({"read": lambda path: "nothing"})


def test_they_are_an_owners_and_stop_at_the_tenant(location):
    with (
        counterfoil.open(location, tenant="acme") as acme,
        counterfoil.open(location, tenant="other") as other,
    ):
        furnish(acme, "anvil")
        furnish(other, "tub")
        acme.conversations.write("doc:plan", "id", json.dumps([chat.user("shared confession")]))
        assert [hit.snippet for hit in acme.search("shared")] == ["shared anvil"]
        assert acme.search(file="anvil.txt")
        stranger = acme.authenticate(other.tokens.create("owner").secret)
        assert [hit.snippet for hit in stranger.search("shared")] == ["shared tub"]
        assert stranger.search("anvil") == stranger.search(file="anvil.txt") == []
        assert "anvil" not in stranger.session("work").recall(search="anvils shared")
        assert (acme.usage().total.input_tokens, stranger.usage().total.input_tokens) == (5, 3)
        assert stranger.costs("work")["work"].input_tokens == 3
        for agent in (acme.as_agent(), acme.authenticate(acme.tokens.create("agent").secret)):
            for ask in (agent.search, agent.usage, agent.costs, agent.session("work").usage):
                with refused("denied"):
                    ask()


def test_the_bytes_that_are_kept_for_undo_are_never_searched(store, tmp_path):
    (root := tmp_path / "tree").mkdir()
    (root / "notes.txt").write_text("private before")
    policy = counterfoil.Policy(tools={"shell": counterfoil.ToolPolicy(watch=str(root))})
    store.session("work", policy=policy).call(
        "shell", lambda: (root / "notes.txt").write_text("private after")
    )
    assert [hit.kind for hit in store.search(file=root / "notes.txt")] == ["change"]
    assert store.search("private") == []
