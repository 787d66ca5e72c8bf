"""Artifacts, files and transcripts read the same bytes as the same text."""

import json
import struct

import pytest

from counterfoil.text import Encoding, encoding_of
from tests.support.logs import imported

WESTERN = ["price=£5", "café", "€", "25°C", "½", "Zürich", "“it’s”", "a\x1b[0m é", "%PDF-é"]
WESTERN += ["caf\xe9", "x = Ã", "±5 × 3 ÷ 2", "«oui»", "••• item", "non è così", "CAFÉ ÉCLAIR", "Größe: 5 µm"]
ELSEWHERE = {
    "cp932": "rem 表示ソフト",
    "gbk": "# 温度上限",
    "cp950": "# 這是設定檔的說明",
    "cp949": "# 설정 파일",
    "cp1251": "# Привет мир",
    "cp1253": "# Καλημέρα",
}


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_western_text_reads_rightly_and_comes_back_as_its_bytes(codec):
    for text in WESTERN:
        encoding = encoding_of(data := text.encode(codec))
        assert (encoding.decode(data), encoding.encode(text)) == (text, data)


@pytest.mark.parametrize("codec", ELSEWHERE)
def test_one_comment_shows_that_a_text_is_not_western(store, codec):
    text = "limit = 1\n" * 200 + ELSEWHERE[codec] + "\n"
    data = text.encode(codec)
    assert encoding_of(data).decode(data) == text
    handle = store.artifacts.put(data, content_type="text/plain").handle
    assert ELSEWHERE[codec] in store.artifacts.recall(handle)


def test_a_long_text_in_two_byte_characters_is_known_wherever_its_first_chunk_ends(store):
    for lead in ("", "x"):
        data = (lead + "これは設定のファイルです。\n" * 9_000).encode("cp932")
        handle = store.artifacts.put(data, content_type="text/plain").handle
        assert "設定" in store.artifacts.recall(handle, lines="-1")


def test_a_stray_byte_does_not_spoil_the_utf8_around_it():
    data = "Zürich → ".encode() + b"\xe9\n"
    assert encoding_of(data).decode(data, "replace") == "Zürich → \ufffd\n"


@pytest.mark.parametrize("data", [b"", b"plain", b'<meta charset="windows-1252">', b".\0./a\0./b\0"])
def test_ascii_is_utf8_whatever_it_says(data):
    assert encoding_of(data) == Encoding()


@pytest.mark.parametrize("codec", ["utf-16", "utf-32", "utf-8-sig", "cp1252"])
def test_a_file_an_artifact_and_a_transcript_show_the_same_text(store, tmp_path, codec):
    text = json.dumps([message := {"role": "user", "content": "£5 in Zürich"}], ensure_ascii=False)
    (root := tmp_path / "files").mkdir()
    (root / "a.json").write_bytes(data := text.encode(codec))
    workspace = store.session("files").workspace({"/repo": root})
    assert text in workspace.call("read_file", {"path": "a.json"}).text
    assert text in store.artifacts.recall(store.artifacts.put(data, content_type="text/plain").handle)
    assert imported(store, data)[1] == [message]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_transcript_needs_no_mark_in_any_script(store, codec):
    message = {"role": "user", "content": "日本語のテキスト" * 300}
    assert imported(store, json.dumps([message], ensure_ascii=False).encode(codec))[1] == [message]


def test_a_table_of_numbers_is_not_taken_for_utf16():
    assert not encoding_of(struct.pack("<200H", *range(1, 201))).is_wide


def test_utf8_that_is_cut_off_in_a_character_is_still_utf8():
    assert encoding_of("£5 or 6 €".encode()[:-1]) == Encoding()
