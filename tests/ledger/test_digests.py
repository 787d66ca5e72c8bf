"""Digests are stored and compared across releases, so their bytes are part of the format."""

import hashlib

import pytest

from counterfoil.values import digest


def test_a_digest_is_of_messagepack_with_sorted_keys_and_whole_floats_as_integers():
    packed = b"\x92\xa4send\x82\xa1a\x92\x01\xc3\xa1b\xcb\x3f\xe0\x00\x00\x00\x00\x00\x00"
    assert digest("send", {"b": 0.5, "a": (1.0, True)}) == hashlib.sha256(packed).digest()[:16]


def test_values_that_differ_have_different_digests():
    values = [
        None,
        0,
        False,
        "",
        b"",
        "0",
        [],
        {},
        "\ud800",
        "\ud801",
        2**64,
        10**5000,
        *map(float, ("nan", "inf")),
    ]
    assert len({digest({"a": value}) for value in values}) == len(values)


@pytest.mark.parametrize(("one", "other"), [(1e30, int(1e30)), (-0.0, 0), (float("nan"), -float("nan"))])
def test_equal_numbers_have_one_digest(one, other):
    assert digest(one) == digest(other)


def test_a_call_with_an_integer_too_long_to_print_runs_once(session):
    results = [session.call("odd", lambda n: n % 2, {"n": 10**5000 + 1}, key="k") for _ in range(2)]
    assert [(result.value, result.replayed) for result in results] == [(1, False), (1, True)]
