"""Total the tokens and dollars that providers reported, and say where the money went.

Dollars are list prices, from a table that is installed with Counterfoil. A subscription charges otherwise.

Examples:
  counterfoil usage
  counterfoil usage --by model --since 30d
  counterfoil usage --session . --json
"""

import shlex
from typing import Any

from counterfoil import UsageReport
from counterfoil.cli._filters import add_labels, add_since
from counterfoil.cli._output import counted, note, one_line, print_json, print_table, say
from counterfoil.cli._parser import Parser
from counterfoil.cli._stores import open_or_create, session_named
from counterfoil.display.words import CACHE_MISSES

_TOOLS_SHOWN = 8


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--by", default="day", metavar="WHAT", help="day (the default), model, project, session or label:KEY"
    )
    parser.add_argument("--session", metavar="SESSION", help="only this session and its sub-agents")
    add_labels(parser, "only sessions with this label")
    add_since(parser, "requests")
    parser.takes_tenant()
    parser.runs(usage)


def usage(session: str | None, tenant: str, location: str | None, as_json: bool, **filters: Any) -> int:
    with open_or_create(location, tenant) as store:
        name = None if session is None else session_named(store, session).name
        report = store.usage(session=name, **filters)
        if as_json:
            print_json(report)
        elif report.rows:
            _show_totals(report)
            _show_estimates(report)
        elif filters["since"] is not None or filters["labels"]:
            note(one_line(f"No usage in {store.location} matches. Widen or leave out --since and --label."))
        else:
            note(
                one_line(f"No usage was found in {store.location}. ")
                + "`counterfoil sync` brings in your agents' logs. In the library, add the provider's whole "
                "response, and not only its message."
            )
    for damaged in () if as_json else report.damaged:
        note(one_line(f"Left out: the session {damaged!r} is damaged. Run `counterfoil check`."))
    return 1 if report.damaged else 0


def _show_totals(report: UsageReport) -> None:
    def cells(key: str, row: Any) -> tuple[object, ...]:
        tokens = (row.input_tokens, row.cache_read_tokens, row.cache_write_tokens, row.output_tokens)
        dollars = "no price" if row.dollars is None else _money(row.dollars) + " or more" * bool(row.unpriced)
        return key, row.requests, *tokens, dollars

    print_table(
        (
            report.by.removeprefix("label:"),
            "requests",
            "input",
            "cache read",
            "cache write",
            "output",
            "dollars",
        ),
        [
            *(cells("(none)" if row.key is None else row.key, row) for row in report.rows),
            cells("total", report.total),
        ],
    )
    note("Dollars are at list prices, which are not a subscription's charge.")
    for model, requests in report.total.unpriced.items():
        note(
            one_line(
                f"No price is known for the model {model}: dollars leave out {counted(requests, 'request')}."
            )
        )


def _show_estimates(report: UsageReport) -> None:
    estimates, whole = report.estimates, report.total.dollars

    def cost(part: Any) -> tuple[object, ...]:
        return (
            (part.tokens, _money(part.dollars), f"{part.dollars / whole:.0%}")
            if whole
            else (part.tokens, "", "")
        )

    shares = [
        ("the fixed start of every request", estimates.fixed_start),
        *((f"cache misses {CACHE_MISSES[cause]}", share) for cause, share in estimates.cache_misses.items()),
        *((f"results of {tool}", share) for tool, share in list(estimates.results.items())[:_TOOLS_SHOWN]),
    ]
    say("\nWhere the money went, as estimates:")
    print_table(
        ("on", "times", "tokens", "dollars", "share"),
        [(name, share.count, *cost(share)) for name, share in shares],
    )
    if estimates.largest_results:
        say("\nThe results that cost most, over all the requests that held them, as estimates:")
        print_table(
            ("tool", "tokens", "dollars", "share", "to see it"),
            [
                (each.tool, *cost(each), f"counterfoil show {shlex.quote(each.session)} --at {each.position}")
                for each in estimates.largest_results
            ],
        )


def _money(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 0.01 else f"${dollars:,.2f}"
