"""Seeded, and judged by a model that knows a file as a list of characters, each with its own bytes."""

import codecs
import random

import pytest

from counterfoil.workspace.text.file_text import decode
from counterfoil.workspace.text.match import Miss, Replacement, Revision
from tests.support.files import change, edit

ENCODINGS = [
    (b"", "utf-8", "é😀\u2028"),
    (codecs.BOM_UTF8, "utf-8", "é😀"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "é😀\u0a0d"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "é😀\u0d0a"),
    (b"", "cp1252", "éè"),
]
ENDINGS = [["\n"], ["\r\n"], ["\n", "\r\n"], ["\r"]]


def a_case(chance):
    """A file, an edit, the bytes of the file around each character, and its text as a model sees it."""
    mark, encoding, rare = chance.choice(ENCODINGS)
    endings, alphabet = chance.choice(ENDINGS), "aab \t\n\n" + rare
    plain = "a" + "".join(chance.choices(alphabet, k=chance.randint(1, 40))) + rare[0] + "a"
    pieces = [(chance.choice(endings) if each == "\n" else each).encode(encoding) for each in plain]
    start = chance.randrange(len(plain))
    old = plain[start : start + chance.randint(1, 8)]
    new = "".join(chance.choices(alphabet, k=chance.randint(0, 6))) + "z"
    return mark, encoding, plain, pieces, old, new


@pytest.mark.parametrize("seed", range(2))
def test_bytes_outside_the_edit_never_change(workspace, root, seed):
    chance, applied = random.Random(seed), 0
    for number in range(120):
        mark, encoding, plain, pieces, old, new = a_case(chance)
        path = root / f"{number}.txt"
        path.write_bytes(before := mark + b"".join(pieces))
        workspace.read(path)
        reply = edit(workspace, change(path.name, old, new))
        starts = [at for at in range(len(plain)) if plain.startswith(old, at)]
        after = path.read_bytes()
        if len(starts) > 1:
            assert (reply.code, after) == ("ambiguous_match", before), (seed, number)
            continue
        head, tail = mark + b"".join(pieces[: starts[0]]), b"".join(pieces[starts[0] + len(old) :])
        assert after.startswith(head) and after.endswith(tail), (seed, number)
        middle = after[len(head) : len(after) - len(tail)].decode(encoding)
        assert middle.replace("\r\n", "\n").replace("\r", "\n") == new, (seed, number)
        applied += 1
    assert applied > 40


@pytest.mark.parametrize("seed", range(2))
def test_the_matcher_agrees_with_plain_replacement(seed):
    chance = random.Random(seed)
    for number in range(3_000):
        mark, _, plain, pieces, old, new = a_case(chance)
        starts = [at for at in range(len(plain)) if plain.startswith(old, at)]
        how, expected = {"all": True}, plain.replace(old, new)
        if chance.random() < 0.5:
            line = plain.count("\n", 0, chance.choice(starts)) + 1
            on_line = [at for at in starts if plain.count("\n", 0, at) + 1 == line]
            how = {"line": line}
            expected = (
                plain[: on_line[0]] + new + plain[on_line[0] + len(old) :] if len(on_line) == 1 else None
            )
        revision = Revision(decode(mark + b"".join(pieces)))
        try:
            revision.apply(Replacement(old, new, **how))
        except Miss as miss:
            assert (miss.code, expected) == ("ambiguous_match", None), (seed, number)
        else:
            assert revision.text.plain == expected, (seed, number)


@pytest.mark.parametrize("seed", range(2))
def test_any_bytes_and_any_edit_end_in_a_result_or_a_short_explanation(seed):
    chance = random.Random(seed)
    parts = [
        b"a",
        b"b",
        b" ",
        b"\t",
        b"\r",
        b"\n",
        b"\r\n",
        b"\xe9",
        b"\xc3\xa9",
        b"\x81",
        b"\xef\xbb\xbf",
        b"\xff\xfe",
    ]
    for number in range(4_000):
        data = b"".join(chance.choices(parts, k=chance.randint(0, 14)))
        if (text := decode(data)) is None:
            continue
        assert text.encode() == data, (seed, number)
        revision = Revision(text)
        for _ in range(3):
            old, new = ("".join(chance.choices("ab \t\r\né", k=chance.randint(least, 4))) for least in (1, 0))
            before = revision.text
            try:
                revision.apply(
                    Replacement(old, new, chance.random() < 0.3, chance.choice([None, 1, 2, 10**9]))
                )
            except Miss as miss:
                assert revision.text is before and 0 < len(miss.explanation) < 3_000, (seed, number)
            assert revision.text.encode().startswith(text.encoding.mark), (seed, number)
