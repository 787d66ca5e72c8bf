from itertools import product

import pytest

import counterfoil
from counterfoil import CounterfoilError
from counterfoil.ledger import listing, sessions


def test_every_way_to_a_page_gives_what_filtering_the_whole_list_does(store, location, monkeypatch):
    monkeypatch.setattr(sessions, "_FIRST_REACH", 2)  # so that a small store takes each way
    monkeypatch.setattr(listing, "_FEW", 5)
    for n in range(30):
        labels = {"host": "ab"[n % 2], "age": "old" if n < 12 else "new", "title": f"Straße {n}"}
        session = store.session(f"{('s-', 'S', 's')[n % 3]}{n}", labels=labels)
        for child in range(n % 4 if n > 20 else 0):
            session.child(f"c{child}")
    store.session("s-0/not a child")
    with counterfoil.open(location, tenant="other") as other:
        other.session("s-1", labels={"host": "a", "age": "theirs", "title": "Straße 1"})
    everything = store.sessions()
    assert [info.updated for info in everything] == sorted((i.updated for i in everything), reverse=True)

    for labels, prefix, children, (offset, limit), more in product(
        ({}, {"host": "a"}, {"age": "old"}, {"host": "b", "age": "old"}, {"age": "theirs"}),
        ("", "s-", "s2"),
        (True, False),
        ((0, None), (2, 3)),
        ({}, {"since": everything[25].updated}, {"matching": "STRASSE 1"}, {"names": ["s-0", "s23", "no"]}),
    ):
        expected = [
            info
            for info in everything
            if labels.items() <= info.labels.items()
            and info.name.startswith(prefix)
            and (children or not info.parent)
            and info.updated >= more.get("since", info.updated)
            and info.name in more.get("names", [info.name])
            and ("matching" not in more or info.labels.get("title", "").startswith("Straße 1"))
        ]
        found = store.sessions(
            labels=labels, prefix=prefix, children=children, offset=offset, limit=limit, **more
        )
        assert found == expected[offset:][:limit], (labels, prefix, children, offset, more)

    assert [info.name for info in store.sessions(matching="NOT A")] == ["s-0/not a child"]
    for text, count in {"strasse 29": 1, "ß": 30, "ße 7": 1, "s_0": 0, "%": 0, "s\0\ud800": 0}.items():
        assert len(store.sessions(matching=text)) == count, ascii(text)
    assert store.sessions(prefix="\0") == store.sessions(offset=10**30, limit=1) == store.sessions(names=[])
    assert store.label_values("age") == ["new", "old"]
    assert (store.label_values("host", limit=1), store.label_values("none")) == (["a"], [])


def test_a_bad_filter_is_refused(store):
    for bad in ({"offset": -1}, {"offset": "1"}, {"names": "one"}, {"prefix": None}, {"matching": 7}):
        with pytest.raises(CounterfoilError) as refusal:
            store.sessions(**bad)
        assert refusal.value.code == "invalid_input"
