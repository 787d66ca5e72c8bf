"""The diff on a page makes the new file from the old, or the page says what it left out and links to it."""

import codecs
import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from counterfoil.diffs import shared_lines
from tests.support.watching import watching

ENDINGS = {"LF": "\n", "CRLF": "\r\n", "CR": "\r"}
ROW = re.compile(
    r'<div class="(added|removed|same)"><span class="number">(\d*)</span><span class="number">(\d*)</span>'
    r"<code>(.*?)</code>"
)
ODD_LINES = [
    "",
    " ",
    "a",
    "b",
    "a\r",
    "\ta",
    "--- a",
    "+++ b",
    "@@ -1,1 +1,1 @@",
    "<b>&amp;",
    "\\r",
    "é\u200b",
]
ODD_LINES += ["\x1b[31mred", "\u2028", "x" * 700 + "a", "x" * 700 + "b"]


@st.composite
def versions(draw):
    """Two files, the second made by splicing the first. Some are longer than a page."""
    line = st.sampled_from(ODD_LINES).map(lambda text: [text])
    numbered = st.sampled_from([8, 8, 40, 1_100]).map(lambda count: [f"line {n % 97}" for n in range(count)])
    lines = st.lists(line | line | line | numbered, max_size=5).map(lambda runs: sum(runs, []))  # noqa: RUF017
    old = draw(lines)
    new = list(old)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(new)))
        new[at : at + draw(st.integers(0, 9))] = draw(lines)

    def saved(lines):
        ending = draw(st.sampled_from(["\n", "\n", "\r\n", "\r"]))
        text = ending.join(lines) + ending * draw(st.booleans())
        return text.encode(draw(st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"])))

    return saved(old), saved(new)


def text_of(cell):
    """A character that cannot be seen is spelled out, in a span that tells it from the same letters."""
    pieces = re.split(r'<span class="unseen">(.*?)</span>', re.sub("</?em>", "", cell))
    return "".join(
        codecs.decode(piece, "unicode_escape") if at % 2 else html.unescape(piece)
        for at, piece in enumerate(pieces)
    )


def whole_diff(owner, page):
    """Its remarks and rows, from the pages that it links to if it has left anything out."""
    pages = [page]
    if cut := re.search(r'class="gap cut"><a href="([^"]+)"', page):
        pages, link = [], cut
        while link:
            pages.append(owner.get(html.unescape(link[1])).raise_for_status().text)
            link = re.search(r'href="([^"]+)" rel="next"', pages[-1])
        assert not any('class="gap cut"' in each for each in pages)
        if left_out := sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) more line", page)):
            assert len(ROW.findall(page)) + left_out == len(ROW.findall("".join(pages)))
    return " ".join(re.findall(r'class="remark">(.*?)<', pages[0])), ROW.findall("".join(pages))


def applied(old, remarks, rows):
    """As a person would, from the page alone. Mixed line endings are shown in their lines."""
    encoding = "utf-16" if old.startswith(codecs.BOM_UTF16) else "utf-8"
    encoding += "-sig" * old.startswith(codecs.BOM_UTF8)
    text = old.decode(encoding)
    if said := re.search(r"encoding is now (UTF-8|UTF-16)\S*?( with a byte-order mark)?\.", remarks):
        encoding = said[1] + "-sig" * (said[1] == "UTF-8" and bool(said[2]))
    endings = set(re.findall(r"\r?\n", text)) or {"\r" if "\r" in text else "\n"}
    readings = [endings.pop()] if len(endings) == 1 else []
    for ending in dict.fromkeys([*readings, "\n"]):
        *lines, rest = text.split(ending)
        lines += [rest] * bool(rest)
        shown = [(int(number), text_of(cell)) for _, number, _, cell in rows if number]
        if all(lines[number - 1 : number] == [line] for number, line in shown):
            gone = {int(number) for kind, number, _, _ in rows if kind == "removed"}
            lines = [line for number, line in enumerate(lines, 1) if number not in gone]
            for kind, _, number, cell in rows:
                lines[int(number or 1) - 1 : int(number or 1) - 1] = [text_of(cell)] * (kind == "added")
            ending = ENDINGS[said[1]] if (said := re.search(r"now end in (\w+)", remarks)) else ending
            is_ended = "now has a line" in remarks or (not rest and "now has no line" not in remarks)
            yield (ending.join(lines) + ending * (is_ended and bool(lines))).encode(encoding)


@pytest.fixture(scope="module")
def watched(store, tmp_path_factory):
    root = tmp_path_factory.mktemp("watched").resolve()
    return watching(store, root, "diffs"), root / "file"


@pytest.fixture(scope="module")
def reader(inspector):
    with inspector.logged_in() as client:
        yield client


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(versions())
@example((b"a\n" * 2_000, b"b\n" * 2_000))
def test_the_diff_on_a_page_makes_the_new_file_from_the_old(watched, reader, both):
    (session, file), (old, new) = watched, both
    file.write_bytes(old)
    start = session.position
    session.call("sh", lambda: file.write_bytes(new))
    if not (changes := list(session.events(after=start, kinds=["tree_changed"]))):
        assert old == new
        return
    page = reader.get("/change", params={"session": session.name, "at": changes[0].position}).text
    remarks, rows = whole_diff(reader, page)

    assert remarks or rows
    assert new in [*applied(old, remarks, rows)] or (new == b"" and all(row[0] == "removed" for row in rows))


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_a_diff_keeps_as_many_lines_as_can_be_kept(old, new):
    longest = [0] * (len(new) + 1)
    for line in old:
        above, longest = longest, [0]
        for at, other in enumerate(new):
            longest.append(above[at] + 1 if line == other else max(above[at + 1], longest[at]))
    pairs = list(shared_lines(old, new))
    assert len(pairs) == longest[-1] and all(old[x] == new[y] for x, y in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
