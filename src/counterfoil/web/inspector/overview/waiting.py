"""The calls that wait for the owner's word, and that word: may it run, or did it happen?"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from starlette.responses import RedirectResponse, Response

from counterfoil import Call, CounterfoilError
from counterfoil.display import words
from counterfoil.display.relatives import descendants_of
from counterfoil.web.inspector.overview.pulse import current_mark
from counterfoil.web.inspector.overview.summaries import named
from counterfoil.web.inspector.rendering import url
from counterfoil.web.inspector.visits import Visit

_PAGE = 20
_CARD_CHARS = 100_000
_ANSWERS = {"yes": True, "no": False}


class _Argument(NamedTuple):
    name: str
    text: str
    is_json: bool
    items: int | None


class _Card(NamedTuple):
    call: Call
    arguments: list[_Argument]
    left_out_chars: int


def listing(visit: Visit) -> Response:
    """With `call`, that one alone, and all of its arguments however long they are."""
    calls, key = visit.waiting, visit.text("call")
    if visit.text("session"):
        family = {visit.session.name, *descendants_of(visit.store, visit.session.name)}
        calls = [call for call in calls if call.session in family]
    listed = visit.paged([call for call in calls if key in ("", call.key)], _PAGE)
    return visit.page(
        "waiting",
        mark=current_mark(visit),
        listed=listed,
        cards=[_card(call, None if key else _CARD_CHARS) for call in listed.rows],
        sessions=named(visit.store, (call.session for call in listed.rows)),
        settled=_call(visit, visit.text("settled")),
    )


def _card(call: Call, most_chars: int | None) -> _Card:
    """A long argument is cut before a short one is, since it could hide the one that matters."""
    whole = [_argument(name, value) for name, value in call.arguments.items()]
    size = sum(len(argument.text) for argument in whole)
    if most_chars is None or size <= most_chars:
        return _Card(call, whole, 0)
    cut = [argument._replace(text=argument.text[: max(most_chars // len(whole), 200)]) for argument in whole]
    return _Card(call, cut, size - sum(len(argument.text) for argument in cut))


def _argument(name: str, value: Any) -> _Argument:
    """Even a terminal's colour codes are spelled out: the owner answers for every character."""
    is_json = not (isinstance(value, str) and value.strip())
    text = words.as_json(value, indent=2) if is_json else value
    items = len(value) if isinstance(value, list | dict) else None
    return _Argument(words.visible(name), words.visible(text), is_json, items)


def settle(visit: Visit) -> Response:
    happened = _answer(visit, "happened", "Say whether the call happened.")
    result = visit.text("result").replace("\r\n", "\n") if happened else ""
    return _once(
        visit,
        lambda key: visit.store.resolve(key, happened=happened, result=result or None),
        agrees=["completed" if happened else "not_run"],
    )


def approve(visit: Visit) -> Response:
    granted = _answer(visit, "granted", "Say whether the call may run.")
    note = visit.text("note").replace("\r\n", "\n").strip()
    return _once(
        visit,
        lambda key: visit.store.approve(key, granted=granted, note=note or None),
        agrees=["approved", "running", "completed", "failed"] if granted else ["denied"],
    )


def _answer(visit: Visit, name: str, advice: str) -> bool:
    if visit.text(name) not in _ANSWERS:
        raise CounterfoilError("invalid_input", f"{advice} Nothing was changed.")
    return _ANSWERS[visit.text(name)]


def _once(visit: Visit, decide: Callable[[str], object], agrees: Collection[str]) -> Response:
    """To give the answer that already stands is no error. To give the other one is."""
    key, is_repeat = visit.text("call"), False
    try:
        decide(key)
    except CounterfoilError as error:
        call = _call(visit, key) if error.code in ("not_unknown", "already_decided") else None
        if not (is_repeat := call is not None and call.status in agrees):
            raise
    place = {name: visit.text(name) for name in ("session", "offset")}
    return RedirectResponse(url("/unknown", **place, settled=key, again=is_repeat or None), 303)


def _call(visit: Visit, key: str) -> Call | None:
    return next(iter(visit.store.calls(key=key)), None) if key else None
