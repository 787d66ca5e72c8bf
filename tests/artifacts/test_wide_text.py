"""Hosts cut a result by its bytes, so pages and stubs are bounded in those too."""

import json

import pytest

WIDE = ["订单已经发出，请查收", "Заказ отправлен", "📦🚚🏠"]
PAGE_BYTES, STUB_BYTES = 30_000, 6_000


@pytest.mark.parametrize("words", WIDE)
@pytest.mark.parametrize("end", ["\n", ""])
def test_pages_of_wide_text_are_bounded_in_bytes_and_join_up(session, words, end):
    text = "".join(f"{n} {words * 4}{end}" for n in range(2_000))
    result = session.call("read", lambda: text)
    assert len(result.text.encode()) <= STUB_BYTES
    assert "1999 " in result.text
    for how in {}, {"lines": "1-"}, {"limit": 19_000}:
        pages = [session.recall(result.handle, **how)]
        while pages[-1].next_offset:
            pages.append(session.recall(result.handle, offset=pages[-1].next_offset, **how))
        assert PAGE_BYTES * 0.9 < max(len(page.encode()) for page in pages) <= PAGE_BYTES
        assert "".join(page.partition("\n")[2] for page in pages) == text
    found = session.recall(result.handle, search=words)
    assert len(found.encode()) <= PAGE_BYTES
    assert found.next_offset


def test_a_stub_of_wide_json_is_bounded_in_bytes(session):
    text = json.dumps({"output": f"{WIDE[0] * 9}\n" * 2_000}, ensure_ascii=False)
    assert len(session.call("read", lambda: text).text.encode()) <= STUB_BYTES
