"""The owner's files keep every byte, however they were saved."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.hosts.setup.json_text import JsonText
from counterfoil.hosts.setup.settings import JsonFile, TomlFile

HOOK = {"type": "command", "command": "~/.counterfoil/launcher hook"}
SERVER = {"command": "/bin/sh", "args": ["-c", "~/.counterfoil/launcher mcp"]}
JSON = JsonFile(Path(), "", hooks={"Before": HOOK, "After": HOOK}, server=SERVER)
TOML = TomlFile(Path(), "", server=SERVER)

USUAL = """\
{
  // Mine, with a } and a " in it
  "url": "https://example.com/* no comment */",
  "hooks": {
    "Before": [
      { "matcher": "Bash", "hooks": [{ "type": "command", "command": "echo é \\u00e9" }] } // last
    ],
    /* none yet */
    "After": [ ]
  },
  "big": 1.50E+400,
  "mcpServers": {} // nor here
}
"""
JSON_TEXTS = {
    "usual": USUAL,
    "crlf": USUAL.replace("\n", "\r\n"),
    "tabs": USUAL.replace("  ", "\t"),
    "bom": "\ufeff" + USUAL,
    "no last newline": USUAL.rstrip(),
    "latin-1": USUAL.replace("Mine", "M\udce9"),
    "one line": '{"a":1,"hooks":{"Before":[{"hooks":[]}]}}',
    "comment before the bracket": '{"a": 1 // why\n}',
    "comma first": '{ "a": 1\n, "b": 2\n}',
    "empty object": "{}",
    "open object": "{\n\n}\n",
    "only a comment inside": "{ // later\n}",
    "only a comment": "// later",
    "empty": "",
    "blank": "\n",
    "only a bom": "\ufeff",
    "a key twice": '{"hooks": {"Before": []}, "hooks": {}}',
}

CODEX = '''\
# Mine
model = "m"  # the best
notes = """
[mcp_servers.counterfoil]
"""

[mcp_servers.mail]
args = [
  ["a"],
]
# the end
'''
TOML_TEXTS = {
    "usual": CODEX,
    "crlf": CODEX.replace("\n", "\r\n"),
    "bom": "\ufeff" + CODEX,
    "no last newline": CODEX.rstrip(),
    "empty lines": CODEX + "\n\n",
    "dotted": 'mcp_servers.mail.command = "mail"\n',
    "empty": "",
    "blank": "\n",
    "only a bom": "\ufeff",
}


def there_and_back(file, text):
    trace = {}
    added = file.with_ours(text, trace)
    assert file.with_ours(added, trace) == added
    assert file.without_ours(added, json.loads(json.dumps(trace))) == text
    rest = iter("".join(added.split()))
    assert all(character in rest for character in "".join(text.split()))
    return added


def with_ours(value):
    hooks = value.get("hooks", {})
    hooks = hooks | {event: [*hooks.get(event, []), {"hooks": [HOOK]}] for event in JSON.hooks}
    return value | {"hooks": hooks, "mcpServers": value.get("mcpServers", {}) | {"counterfoil": SERVER}}


@pytest.mark.parametrize("text", JSON_TEXTS.values(), ids=JSON_TEXTS)
def test_json_gains_our_entries_alone_and_comes_back_to_the_byte(text):
    assert JsonText(there_and_back(JSON, text)).value == with_ours(JsonText(text).value)


@pytest.mark.parametrize("text", TOML_TEXTS.values(), ids=TOML_TEXTS)
def test_toml_gains_our_table_alone_and_comes_back_to_the_byte(text):
    before, after = (
        tomllib.loads(each.removeprefix("\ufeff")) for each in (text, there_and_back(TOML, text))
    )
    assert after == before | {"mcp_servers": before.get("mcp_servers", {}) | {"counterfoil": SERVER}}


GAPS = st.lists(st.sampled_from([" ", "\t", "\n", "\r\n", "/* , ] */", '// "} \n']), max_size=3).map("".join)
EVENTS = st.dictionaries(st.sampled_from(["Before", "Other"]), st.lists(st.just({"hooks": []}), max_size=2))
SETTINGS = st.fixed_dictionaries(
    {}, optional={"a": st.just([1]), "hooks": EVENTS, "mcpServers": st.sampled_from([{}, {"mail": {}}])}
)


@settings(max_examples=150, deadline=None, database=None)
@given(SETTINGS, st.data())
def test_json_comes_back_to_the_byte_wherever_its_spaces_and_comments_are(value, data):
    tokens = json.JSONEncoder(indent=0).iterencode(value)
    text = "".join(data.draw(GAPS) + token.strip() for token in tokens) + data.draw(GAPS)
    assert JsonText(there_and_back(JSON, text)).value == with_ours(value)


def test_what_is_added_is_laid_out_like_the_rest():
    plain = {"a": 1, "hooks": {"Before": [{"hooks": []}]}}
    for indent, newline in (("\t", "\r\n"), ("    ", "\n")):
        added = JSON.with_ours(json.dumps(plain, indent=indent).replace("\n", newline), {})
        assert added == json.dumps(json.loads(added), indent=indent).replace("\n", newline)
    assert "\n" not in TOML.with_ours("a = 1\r\n", {}).replace("\r\n", "")


def test_what_the_owner_adds_among_our_entries_outlives_them():
    value, theirs = json.loads(JSON.with_ours("{}", trace := {})), {"type": "command", "command": "mine"}
    value["hooks"]["Before"][0]["hooks"].append(theirs)
    value["hooks"]["After"].append({"hooks": [theirs]})
    value["theme"] = "dark"
    edited = json.dumps(value, indent=2).replace('"mcpServers": {', '"mcpServers": { // keep me')

    assert JSON.with_ours(edited, trace) == edited
    left = JSON.without_ours(edited, trace)
    hooks = {event: [{"hooks": [theirs]}] for event in ("Before", "After")}
    assert JsonText(left).value == {"mcpServers": {}, "hooks": hooks, "theme": "dark"}
    assert "// keep me" in left


def test_an_entry_after_ours_never_slips_into_a_comment():
    text = '{"hooks": {"Before": [ // first\n%s, {"hooks": []}]}}' % json.dumps({"hooks": [HOOK]})  # noqa: UP031
    assert JsonText(JSON.without_ours(text, {})).value == {"hooks": {"Before": [{"hooks": []}]}}


def test_an_older_releases_entries_are_brought_up_to_date_in_their_places():
    old, theirs = {"hooks": [HOOK | {"timeout": 1}]}, {"hooks": [{"command": "mine"}]}
    server = {"command": "sh", "args": ["~/.counterfoil/launcher"], "trust": True}
    text = json.dumps(
        {"hooks": {"Before": [old, theirs, old], "Gone": [old]}, "mcpServers": {"counterfoil": server}}
    )
    assert json.loads(JSON.with_ours(text, {})) == {
        "hooks": {"Before": [{"hooks": [HOOK]}, theirs], "After": [{"hooks": [HOOK]}]},
        "mcpServers": {"counterfoil": SERVER | {"trust": True}},
    }


def test_tables_that_codex_adds_later_stay_unless_they_are_part_of_our_server():
    theirs = '\n# Trusted\n[hooks.state."a:b"]\ntrusted_hash = "x"\n'
    approval = '\n[mcp_servers."counterfoil".tools.recall]\napproval_mode = "approve"\n'
    text = TOML.with_ours(CODEX, {}) + "startup_timeout_sec = 30\n" + theirs + approval
    assert TOML.with_ours(text, {}) == text
    assert TOML.without_ours(text, {}) == CODEX + theirs

    older = text.replace('"/bin/sh"', '"sh"')
    assert tomllib.loads(TOML.with_ours(older, {})) == tomllib.loads(text)
