from hypothesis import given
from hypothesis import strategies as st

from counterfoil.adapters._prefix import Converter

EDITS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.lists(st.integers(0, 3), max_size=14)))


def in_pieces(items):
    starts = [at for at, item in enumerate(items) if at == 0 or item == 0]
    return [tuple(items[a:b]) for a, b in zip(starts, [*starts[1:], len(items)], strict=False)]


@given(EDITS)
def test_a_history_converts_as_it_would_afresh_however_it_was_edited(edits):
    convert, history = Converter(lambda piece: [tuple(piece)], lambda item: item == 0), []
    for start, length, new in edits:
        history[start : start + length] = new
        assert convert(history) == in_pieces(history)


def test_a_step_converts_only_what_is_new():
    seen = []
    convert = Converter(lambda piece: seen.extend(piece) or piece)
    for length in range(1, 100):
        convert(list(range(length)))
    assert seen == list(range(99))
