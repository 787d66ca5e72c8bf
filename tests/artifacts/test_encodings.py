"""Text as people save it reads the same as UTF-8."""

import codecs
import json

import pytest

from tests.support.cli import cli

LOG = "".join(f"étape {n} à Zürich’s “café”, and all is as well as it can be\r\n" for n in range(1, 9_001))
WIDE = LOG.replace("and", "🎉\u0a0a")  # a surrogate pair, and a character whose bytes are line feeds
PLAIN = "only ASCII in the first chunk\n" * 5_000
SAVED = {
    "utf-16": (WIDE, codecs.BOM_UTF16_LE + WIDE.encode("utf-16-le"), None),
    "utf-16-be": (WIDE, codecs.BOM_UTF16_BE + WIDE.encode("utf-16-be"), "text/csv"),
    "utf-32": (WIDE, WIDE.encode("utf-32"), None),
    "no mark": (WIDE, WIDE.encode("utf-16-le"), "text/plain; charset=UTF-16"),
    "windows-1252": (LOG, LOG.encode("cp1252"), "text/plain"),
    "mixed": (LOG * 2, LOG.encode("cp1252") + LOG.encode(), "text/plain"),
    "declared": (WIDE, WIDE.encode("gb18030"), "text/plain; charset=gb18030"),
    "declared, late": (PLAIN + LOG, (PLAIN + LOG).encode("mac-roman"), "text/csv; charset=macintosh"),
    "already decoded": (LOG, LOG, "text/html; charset=iso-8859-1"),
    "no such charset": (LOG, LOG.encode(), "text/plain; charset=zlib"),
}
REQUESTS = [
    {},
    {"lines": "4321-4330"},
    {"lines": "-2"},
    {"offset": 300_000, "limit": 50},
    {"search": "ÉTAPE 7777 à zürich’s"},
    {"regex": r"^étape (1|9000) .*be$"},
]


@pytest.mark.parametrize("form", SAVED)
def test_stubs_pages_and_searches_are_those_of_the_same_text_in_utf8(store, form):
    text, data, content_type = SAVED[form]
    clean, saved = (
        store.artifacts.put(text).handle,
        store.artifacts.put(data, content_type=content_type).handle,
    )
    assert store.artifacts.stub(saved).replace(saved, clean) == store.artifacts.stub(clean)
    for request in REQUESTS:
        reply = store.artifacts.recall(saved, **request)
        assert "no match" not in reply
        assert reply.replace(saved, clean) == store.artifacts.recall(clean, **request)
    assert store.artifacts.read(saved) == (data.encode() if isinstance(data, str) else data)


def test_pages_of_utf16_join_up_and_an_odd_last_byte_is_marked(store):
    handle, pages, offset = store.artifacts.put(WIDE.encode("utf-16") + b"x").handle, [], 0
    while offset is not None:
        reply = store.artifacts.recall(handle, offset=offset)
        pages.append(reply.partition("\n")[2])
        offset = reply.next_offset
    assert "".join(pages) == WIDE + "\ufffd"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_tools_bytes_can_be_queried_and_are_found_by_a_search_of_the_session(session, encoding):
    data = json.dumps([{"id": n, "city": f"Zürich {n}"} for n in range(5_000)], ensure_ascii=False)
    result = session.call("export", lambda: data.encode(encoding))
    assert session.recall(result.handle, query="[4321].city").endswith("\nZürich 4321")
    assert result.handle in session.recall(search="zürich 1234")


def test_the_output_of_a_command_in_utf16_can_be_searched(location, tmp_path):
    (tmp_path / "log").write_text(LOG, "utf-16", newline="")
    handle = cli("run", "--json", "--", "cat", tmp_path / "log", store=location).json["handle"]
    assert "\n8765:" in cli("cat", handle, "--search", "étape 8765", store=location).out


def test_a_line_starts_after_a_utf8_mark(store):
    handle = store.artifacts.put("id,name\n7,Ann\n".encode("utf-8-sig")).handle
    assert "\n1:1: id,name\n" in store.artifacts.recall(handle, regex="^id,")
