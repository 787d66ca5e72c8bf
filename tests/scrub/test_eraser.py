"""The eraser alone: every form that a secret takes, and what must stay as it is."""

import base64
import html
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from counterfoil.scrub.eraser import Eraser
from counterfoil.scrub.secret_forms import spliced
from counterfoil.values import SCRUB_MARK as MARK

AWKWARD = 'p"w\\d/é😀\t<9Zq7'
KEY_FILE = (
    "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEF\nAASCBKcwggSjAgEAAoIBAQC7VJTU\n-----END KEY-----"
)


def test_json_is_scrubbed_at_every_depth_and_in_every_style_of_escaping():
    eraser = Eraser(AWKWARD)
    styles = (
        json.dumps,
        lambda value: json.dumps(value, ensure_ascii=False),
        lambda value: json.dumps(value).replace("/", "\\/").replace("<", "\\u003C"),
    )
    for style in styles:
        text = f"before {AWKWARD} after"
        for depth in range(1, 5):
            text = style({"k": text})
            erased = eraser.text(text)
            for _ in range(depth):
                erased = json.loads(erased)["k"]
            assert erased == f"before {MARK} after"


def test_only_the_secrets_own_bytes_change_in_a_document():
    document = '\ufeff{ "a" : "\\u00e9\\/ tok-81f3a \\n",\r\n "n": 1.50 }'
    assert Eraser("tok-81f3a").text(document) == document.replace("tok-81f3a", MARK)


def test_a_secret_in_a_url_a_repr_or_a_coloured_match_is_found():
    eraser = Eraser(AWKWARD)
    for text in (quote(AWKWARD), repr(AWKWARD)[1:-1], repr(AWKWARD.encode())[2:-1]):
        assert eraser.text(f"<{text}>") == f"<{MARK}>"
    assert Eraser("tok-81f3a").text("\x1b[01;31m\x1b[Ktok-\x1b[m\x1b[K81f3a") == f"\x1b[01;31m\x1b[K{MARK}"


def test_a_secret_in_a_regex_a_shell_command_markdown_or_html_is_found():
    secret = "sk_live-9Z q7&Kx2<'$Lm4"
    eraser, shell, markdown = Eraser(secret), re.sub(r"\W", r"\\\g<0>", secret), secret.replace("_", "\\_")
    for text in (re.escape(secret), shell, markdown, html.escape(secret)):
        assert eraser.text(f"({text})") == f"({MARK})"
        assert json.loads(eraser.text(json.dumps([text]))) == [MARK]


def test_a_file_in_another_encoding_stays_in_it():
    for secret in ("tok-81f3a", "pässwört-81", "пароль-81"):
        for encoding in ("utf-16", "utf-16-be", "utf-32", "utf-32-be", *["cp1252"] * (secret < "п")):
            erased = Eraser(secret).data(f"key={secret}\r\n".encode(encoding))
            assert erased.decode(encoding) == f"key={MARK}\r\n"


def test_base64_stays_base64():
    for before in (b"", b"a", b"ab"):
        erased = Eraser("tok-81f3a").data(base64.b64encode(before + b"user:tok-81f3a;rest"))
        decoded = base64.b64decode(erased, validate=True)
        assert decoded.startswith(before + b"user:")
        assert b"*******" in decoded
        assert decoded.endswith(b";rest")


def test_a_key_file_is_found_whole_with_other_line_endings_and_line_by_line():
    eraser = Eraser(KEY_FILE)
    assert eraser.text(KEY_FILE.replace("\n", "\r\n")) == MARK
    assert json.loads(eraser.text(json.dumps([KEY_FILE]))) == [MARK]
    numbered = "".join(f"{number}\t{line}\n" for number, line in enumerate(KEY_FILE.splitlines(), 1))
    assert eraser.text(numbered) == f"1\t-----BEGIN KEY-----\n2\t{MARK}\n3\t{MARK}\n4\t-----END KEY-----\n"


def test_a_secret_that_was_copied_out_of_json_is_found_as_it_was_meant():
    assert Eraser(json.dumps(AWKWARD)[1:-1]).text(AWKWARD) == MARK


def test_a_secret_that_is_a_number_or_json_itself_leaves_json_valid():
    assert json.loads(Eraser("48151623").text('{"pin": 48151623, "n": 4}')) == {"pin": MARK, "n": 4}
    assert Eraser("48151623").value({"pin": 48151623, "text": "48151623"}) == {"pin": MARK, "text": MARK}
    erased = Eraser('{"pw": "x9"}').text('[{"pw": "x9"}, "kept"]')
    assert json.loads(erased) == [{MARK: MARK}, "kept"]


def test_text_that_only_resembles_the_secret_stays():
    eraser = Eraser("https://bot:tok-81f3a@git.test")
    for text in ("https://bot:tok-81f3b@git.test", "see https://bot", "HTTPS://BOT:TOK-81F3A@GIT.TEST", MARK):
        assert eraser.text(text) is text


def test_a_part_is_removed_where_a_text_was_cut():
    eraser = Eraser("tok-81f3a-77c0de-e4b2")
    assert eraser.text("key=tok-81f3a-77… and …a-77c0de-e4b2;") == f"key={MARK}… and …{MARK};"
    assert eraser.text("[a.txt: page 2]\n77c0de-e4b2 x tok-81f3a") == f"[a.txt: page 2]\n{MARK} x {MARK}"


def test_a_stream_is_scrubbed_wherever_it_is_cut():
    spellings = Eraser(AWKWARD).spellings
    unit = b"." * 37 + json.dumps(AWKWARD).encode()
    data = unit * 40_000
    pieces = (data[at : at + 100_003] for at in range(0, len(data), 100_003))
    erased = b"".join(spliced(*piece) for piece in spellings.scan(pieces))
    assert erased == (b"." * 37 + f'"{MARK}"'.encode()) * 40_000


TRICKY = st.text('n"\\/\n é{}:,1u0', max_size=6)


@settings(max_examples=150, deadline=None, database=None)
@given(TRICKY, TRICKY, TRICKY, TRICKY, st.booleans())
def test_json_stays_json_and_loses_the_secret_whatever_surrounds_it(head, tail, before, after, ascii_only):
    secret = f"{head}Zq7K{tail}"
    assume(secret == secret.strip())
    inner = json.dumps({"k": before + secret + after}, ensure_ascii=ascii_only)
    eraser = Eraser(secret)
    erased = eraser.text(json.dumps({"arguments": inner, "n": 1}, ensure_ascii=ascii_only))
    assert "Zq7K" not in erased
    assert json.loads(erased)["n"] == 1
    assert MARK in json.loads(json.loads(erased)["arguments"])["k"]
    assert eraser.text(erased) is erased


@pytest.mark.parametrize(
    ("charset", "secret"),
    [("cp850", "Grüße-aus-Köln-7"), ("koi8-r", "пароль-Zq7-секрет"), ("shift_jis", "合言葉は山と川-9Zq7")],
)
def test_a_secret_is_found_in_any_charset_that_recall_can_show(store, session, charset, secret):
    data = f"before {secret} after".encode(charset)
    handle = store.artifacts.put(data, content_type=f"text/plain; charset={charset}").handle
    assert secret in session.recall(handle)
    store.scrub(secret)
    assert f"before {MARK} after" in session.recall(handle)
