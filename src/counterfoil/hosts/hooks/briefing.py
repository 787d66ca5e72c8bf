"""What a model is told at a prompt, at a resume and after a compaction. Usually that is nothing."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import PurePath
from typing import NamedTuple, cast

from counterfoil.calls import hosted, wording
from counterfoil.calls.events import Briefed
from counterfoil.calls.state import outcome_of, state_of
from counterfoil.calls.table import State
from counterfoil.db import Transaction
from counterfoil.hosts.base import Cause
from counterfoil.hosts.hooks import files
from counterfoil.hosts.hooks.holds import described, is_missed
from counterfoil.hosts.hooks.sessions import Agent, HostCall, calls_at
from counterfoil.ledger import marks
from counterfoil.ledger.events import Notice
from counterfoil.upkeep.children import family
from counterfoil.values import digest

BRIEFING_CHARS = 2_000

_NAME = "[Counterfoil]"
_OWNER = "The user did this outside the conversation:"
_UNKNOWN = "These calls were cut off, so their outcome is unknown. Check what they did before you repeat one:"
_RUNNING = "These calls are still running:"
_MISSED = "These calls completed, but you never got their results. Do not repeat them:"
_CHANGED = "These files have changed since you last saw them. Read them again before you rely on them:"
_DONE = "These were done before the summary. Do not do them again by mistake:"
_EDITED = "Files that you edited before the summary:"
_HEADINGS = (_OWNER, _UNKNOWN, _RUNNING, _MISSED, _CHANGED, _DONE, _EDITED)

_MORE_CHARS = len("- and 1,000,000 more\n")
_LATEST_CALLS = 500
# Commands that are likely to have an effect which a look at the project's files would not show.
_LASTING = re.compile(
    r"\bgit (commit|push|merge|rebase|reset|tag|stash|cherry-pick)|\bgh \w+ (create|merge|close|comment|edit)"
    r"|\b(publish|deploy|release|migrate|upload|sendmail|install|rm|mv|scp|rsync|psql|mysql)\b"
    r"|\b(kubectl|terraform|helm|docker) (apply|create|delete|destroy|push|run|upgrade)"
    r"|\bcurl\b.* (-X|-d|--data|--json|-F)|>>"
)


class Fact(NamedTuple):
    heading: str
    line: str
    name: bytes | None = None  # under which it is remembered as told
    unknown: str | None = None  # a call that the model may settle, once it has heard this


def brief(agent: Agent, cause: Cause) -> str | None:
    """Each fact is told once, and again after a compaction, which may have dropped it.

    A person may resume and leave without a word, so what is said at a resume counts as heard only once
    the same process sends a prompt.
    """
    changed = files.changed_by_others(agent)
    with agent.ledger.db.read() as tx:
        facts = [*_notices(agent, tx, cause), *_calls(agent, tx, cause), *_changes(agent, changed)]
        if cause == "compaction":
            facts += _effects(agent, tx)
        else:
            facts = [fact for fact in facts if not _is_told(agent, tx, fact.name)]
    if not facts and cause != "compaction":
        return None
    with agent.journal.write() as writer:
        news = [
            fact
            for fact in facts
            if cause == "compaction"
            or not any(_is_told(agent, writer.tx, name) for name in (fact.name, _early(agent, fact)))
        ]
        text = _text(agent, news, cause) if news or cause == "compaction" else None
        if text:
            writer.append(Notice(text=text))
        names = [_early(agent, fact) if cause == "resume" else fact.name for fact in facts if fact.name]
        unknown = [fact.unknown for fact in news if fact.unknown]
        writer.append(Briefed(facts=names, refs=unknown))
    return text


def _early(agent: Agent, fact: Fact) -> bytes:
    return digest(fact.name, agent.owner)


def _is_told(agent: Agent, tx: Transaction, name: bytes | None) -> bool:
    return marks.position(tx, agent.journal.id, Briefed.kind, name) is not None


def was_told_unknown(agent: Agent, tx: Transaction, call: HostCall) -> bool:
    return _is_told(agent, tx, digest("unknown", call.ref))


def _notices(agent: Agent, tx: Transaction, cause: Cause) -> Iterator[Fact]:
    for name, record in marks.every(tx, agent.journal.id, Notice.kind):
        if cause != "compaction" or not _is_told(agent, tx, name):
            text = cast(Notice, record.event).text.removeprefix(_NAME)
            yield Fact(_OWNER, wording.one_line(text, 700), name)


def _calls(agent: Agent, tx: Transaction, cause: Cause) -> Iterator[Fact]:
    for call in reversed(agent.open_calls(tx)):
        is_old = call.row.state == "unknown" and was_told_unknown(agent, tx, call)
        if (is_old and (cause != "compaction" or call.was_stopped(tx))) or (
            agent.name and not agent.is_own(call)
        ):
            continue
        what, ago = described(agent, call), wording.age(tx.now_ms() - call.began_ms)
        if is_missed(agent, tx, call):
            if call.row.settled_by == "owner" or not (call.row.settled_by or _has_host(call)):
                result = wording.one_line(outcome_of(tx, call.row)[1].text, 120) or "no output"
                yield Fact(_MISSED, f"{what} -> {result}", digest("missed", call.ref))
        elif call.row.writes and (now := state_of(agent.ledger, tx, call.ref)):
            if now.state is State.INTERRUPTED:
                yield Fact(_UNKNOWN, f"{what} ({call.ref}, {ago} ago)", digest("unknown", call.ref), call.ref)
            elif now.state in (State.RUNNING, State.ABANDONED) and _is_out_of_sight(call, now.state, cause):
                pid = hosted.surviving_command(call.intent, call.began_ms)
                where = f", as process {pid}" if pid else ""
                yield Fact(_RUNNING, f"{what} (for {ago}{where})", digest("running", call.ref))


def _has_host(call: HostCall) -> bool:
    return hosted.is_alive(call.intent.process)


def _is_out_of_sight(call: HostCall, state: State, cause: Cause) -> bool:
    """The model knows of a call that its host is running, until a summary drops that."""
    if state is State.ABANDONED or (cause == "compaction" and call.background):
        return True
    return not _has_host(call) if call.intent.process else cause == "resume"


def _changes(agent: Agent, changed: list[files.Changed]) -> Iterator[Fact]:
    for path, position, now in changed:
        line = _shown(agent, path) + ("" if now else " (deleted)")
        yield Fact(_CHANGED, line, digest("changed", path, position, now and now.sha256))


def _shown(agent: Agent, path: str) -> str:
    is_near = agent.directory == agent.project and PurePath(path).is_relative_to(agent.project)
    return wording.one_line(str(PurePath(path).relative_to(agent.project)) if is_near else path, 300)


def _effects(agent: Agent, tx: Transaction) -> list[Fact]:
    sql = """SELECT ref, session FROM (SELECT * FROM calls WHERE session = ? ORDER BY ref DESC LIMIT ?) latest
        WHERE effect = 'write' AND state = 'completed'"""
    sessions = [journal.id for journal in family(agent.ledger, tx, agent.journal)]
    places = sorted((row for id in sessions for row in tx.all(sql, id, _LATEST_CALLS)), reverse=True)
    outward, commands, edited = [], [], []
    for call in reversed(calls_at(agent.ledger, tx, places[:_LATEST_CALLS])):
        action = agent.action(call)
        if action.kind == "edit":
            edited += [Fact(_EDITED, _shown(agent, path)) for path in files.paths_of(agent, action)]
        elif action.kind != "shell":
            outward.append(Fact(_DONE, described(agent, call)))
        elif _LASTING.search(str(action.identity)[:2_000]):
            commands.append(Fact(_DONE, described(agent, call)))
    # Neither kind may crowd out the other.
    done = [fact for pair in zip_longest(outward, commands) for fact in pair if fact]
    return list(dict.fromkeys([*done, *edited]))


def _text(agent: Agent, facts: list[Fact], cause: Cause) -> str | None:
    """Each heading gets a line in turn, for as long as there is room."""
    lines = {each: [f"- {fact.line}" for fact in facts if fact.heading == each] for each in _HEADINGS}
    lines = {heading: its for heading, its in lines.items() if its}
    search = []
    if (cause != "prompt" or lines.keys() - {_CHANGED, _OWNER}) and (recall := agent.name_for("recall")):
        search = [
            f'{recall}(search="…") finds anything that this conversation has seen, even before a summary.'
        ]
    room = BRIEFING_CHARS - len(" ".join([_NAME, *lines, *search])) - _MORE_CHARS * len(lines)
    shown: dict[str, list[str]] = {heading: [] for heading in lines}
    for turn in zip_longest(*lines.values()):
        for heading, line in zip(lines, turn, strict=True):
            if line and len(line) < room:
                shown[heading].append(line)
                room -= len(line) + 1
    parts = []
    for heading, its in shown.items():
        left = len(lines[heading]) - len(its)
        parts += [heading, *its, *[f"- and {left:,} more"] * bool(left)]
    return f"{_NAME} " + "\n".join([*parts, *search]) if parts or search else None
