"""Show what your own transcripts would have cost under each context policy.

It prices the requests, with a prompt cache. It does not measure whether the agent would still have succeeded.
Costs are estimates, in tokens of plain input. Where a transcript has the provider's usage, each saving is
also given as a share of that bill. Nothing is written to the store.

Examples:
  counterfoil replay ~/.claude/projects/-work-app/*.jsonl
  counterfoil replay run.json --cache-read 0.025 --chart cost.svg
  counterfoil replay --session fix-login --json
"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import counterfoil
from counterfoil import CounterfoilError, Policy
from counterfoil.cli._files import add_format, source
from counterfoil.cli._output import counted, note, one_line, print_json, print_table, progress, say
from counterfoil.cli._parser import Parser, whole_number
from counterfoil.cli._stores import open_existing, session_named
from counterfoil.display.cost_chart import bar, line_chart

_CAVEAT = "This measures price, not task success: an agent that sees less may do worse, or recall more."


def configure(parser: Parser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="any that `import` reads; - for standard input"
    )
    parser.add_argument(
        "--session", dest="sessions", action="append", default=[], metavar="NAME", help="a stored session"
    )
    price = partial(parser.add_argument, type=float, metavar="PRICE")
    price("--cache-read", default=Policy.cache_read, help="with plain input as 1 (default: %(default)s)")
    price("--cache-write", default=Policy.cache_write, help="likewise (default: %(default)s)")
    count = partial(parser.add_argument, type=whole_number, metavar="N")
    count(
        "--prune-over-tokens",
        default=2048,
        help="the plain rule prunes results over this (default: %(default)s)",
    )
    count("--keep-turns", default=Policy.keep_turns, help="outside the last N turns (default: %(default)s)")
    parser.add_argument("--chart", metavar="FILE", help="also draw the running cost, as SVG")
    add_format(parser)
    parser.takes_tenant()
    parser.runs(partial(replay, parser))


def replay(parser: Parser, files: list[str], sessions: list[str], as_json: bool, **options: Any) -> None:
    if not files and not sessions:
        parser.error("name a file, or a stored session with --session")
    policies = _policies(**options)
    steps: dict[str, list[counterfoil.Step]] = {name: [] for name in policies}
    priced, bill, saved = 0, 0.0, dict.fromkeys(policies, 0.0)
    with progress("Replaying") as advance:
        for done, (name, transcript, format) in enumerate(_transcripts(files, sessions, **options), 1):
            try:
                replays = counterfoil.replay(transcript, policies, format=format)
            except CounterfoilError as error:
                # A folder of logs holds some in which the model never spoke.
                if error.code != "bad_transcript" or (done == len(files) + len(sessions) and not priced):
                    raise
                note(one_line(f"Passed over: {error.message}"))
            else:
                priced += 1
                for each in replays:
                    steps[each.policy] += each.steps
                    saved[each.policy] += (each.saved_share or 0) * (each.reported_cost or 0)
                bill += replays[0].reported_cost or 0
                for left in (left for left in replays[0].omissions if not left.routine):
                    note(one_line(f"{name}, line {left.lines[0]}: {left.reason} ({left.count:,} in all)."))
            advance(done, len(files) + len(sessions))
    # The thinking modes differ from the default only where thinking is signed.
    steps = {name: own for name, own in steps.items() if "thinking" not in name or own != steps["default"]}
    if options["chart"]:
        running = {name: list(accumulate(step.cost for step in own)) for name, own in steps.items()}
        Path(options["chart"]).write_text(line_chart(running, _CAVEAT), encoding="utf-8")
    _report(steps, priced, bill, saved, as_json)


def _policies(
    cache_read: float, cache_write: float, prune_over_tokens: int, keep_turns: int, **_: Any
) -> dict[str, Policy]:
    priced = partial(Policy, cache_read=cache_read, cache_write=cache_write)
    return {
        "unpruned": priced(prune=False, inline_chars=2**62),
        "stubs on arrival": priced(prune=False),
        "plain rule": priced(prune_over_tokens=prune_over_tokens, keep_turns=keep_turns),
        "default": priced(),
        "archive arguments": priced(archive_arguments=True),
        "thinking: drop": priced(thinking="drop"),
        "thinking: drop_block": priced(thinking="drop_block"),
    }


def _transcripts(
    files: list[str], sessions: list[str], format: str | None, tenant: str, location: str | None, **_: Any
) -> Iterator[tuple[str, Any, str | None]]:
    """A bare word that is no file is taken for a session."""
    for name in [*files, *sessions]:
        if name in files and (name == "-" or Path(name).exists() or "." in name or "/" in name):
            yield name, source(name), format
            continue
        with open_existing(location, tenant) as store:
            yield name, session_named(store, name), None


def _report(
    steps: dict[str, list[counterfoil.Step]],
    transcripts: int,
    bill: float,
    saved: dict[str, float],
    as_json: bool,
) -> None:
    costs = {name: sum(step.cost for step in own) for name, own in steps.items()}
    rows: list[dict[str, Any]] = [
        {
            "policy": name,
            "cost": round(costs[name]),
            "ratio": round(costs[name] / costs["unpruned"], 4) if costs["unpruned"] else 1.0,
            "tokens": sum(step.tokens for step in own),
            "peak_tokens": max(step.tokens for step in own),
            "saved_share": round(saved[name] / bill, 4) if bill else None,
        }
        for name, own in steps.items()
    ]
    requests = len(steps["unpruned"])
    if as_json:
        counts = {"transcripts": transcripts, "requests": requests, "reported_cost": round(bill) or None}
        print_json({**counts, "policies": rows, "note": _CAVEAT})
        return
    highest = max(row["ratio"] for row in rows)
    print_table(
        ("policy", "cost", "tokens", "peak", "ratio", "chart", *(["of the bill"] if bill else [])),
        (
            (
                *(r["policy"], r["cost"], r["tokens"], r["peak_tokens"]),
                *(f"{r['ratio']:4.0%}", bar(r["ratio"] / highest)),
                *([_change(r["saved_share"])] if bill else []),
            )
            for r in rows
        ),
    )
    say(
        f"\n{counted(requests, 'request')} in {counted(transcripts, 'transcript')}. "
        "Cost is an estimate for the messages alone, in tokens of plain input."
    )
    say("Tokens are all that were sent, and the peak is the largest request.")
    if bill:
        say(
            f"The input that the provider reported comes to {bill:,.0f} at these prices, with the system "
            "prompt, the tools and every cache miss. The last column sets each saving against that."
        )
    else:
        say("No usage was reported. A real bill has a system prompt and tools too, so less of it is saved.")
    say(_CAVEAT)


def _change(saved_share: float) -> str:
    return f"{'saves' if saved_share >= 0 else 'adds'} {abs(saved_share):.1%}"
