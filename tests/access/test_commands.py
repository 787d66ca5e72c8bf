from tests.support.cli import cli, on_terminal

RECORD = b'\xef\xbb\xbf{"said": "caf\xc3\xa9 \xc2\x9b31m"}\r\n'


def test_the_conversations_command_does_all_that_the_library_does(tmp_path):
    def run(*arguments, **how):
        return cli("conversations", *arguments, store=tmp_path / "store", **how)

    (tmp_path / "chat.json").write_bytes(RECORD)
    first = run("write", "doc:a", "one", tmp_path / "chat.json", "--json").json
    assert run("read", "doc:a", "one").stdout == RECORD
    assert "\x9b" not in on_terminal("conversations", "read", "doc:a", "one", store=tmp_path / "store")[1]
    stale = run("write", "doc:a", "one", "--if-version", "old", "--json", stdin=b"1", status=1)
    assert stale.json["error"]["code"] == "conflict"
    assert run("list", "doc:a", "--json").json == [{name: first[name] for name in first if name != "trimmed"}]
    assert run("configure", "--cap", 1, "--json").json == {"enabled": True, "cap": 1}
    assert "The cap removed one." in run("write", "doc:a", "two", stdin=b"2").out
    assert run("purge", "doc:a", "--json", "--only").json == {"removed": 0}
    assert run("keys").out == "doc:a\n"
    assert run("delete", "doc:a", "one", "--json").json == {"deleted": False}
    assert run("purge", "doc:a").out == "Removed 1 record.\n"
    run("configure", "--off")
    assert "[disabled]" in run("keys", status=1).err


def test_tokens_of_any_tenant_are_created_listed_revoked_and_audited(store, location):
    secret = cli("token", "create", "--tenant", "acme", "--lifetime", "2h", store=location).out.strip()
    caller = store.authenticate(secret).caller
    assert (caller.tenant, caller.role) == ("acme", "agent")
    cli("token", "revoke", caller.token, store=location)
    listing = cli("token", "--store", location, "list", "--json")
    assert [(token["id"], token["state"]) for token in listing.json] == [(caller.token, "revoked")]
    assert secret not in listing.out
    log = cli("audit", "--key", caller.token, "--since", "1d", "--json", store=location).json
    assert [entry["action"] for entry in log] == ["tokens.revoke", "tokens.create"]
    assert "30d" in cli("token", "create", "--lifetime", "soon", store=location, status=2).err
