"""A long run costs less, and leaves a record to look through."""

import json
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from counterfoil import Policy, Session
from counterfoil.cli.demo import _shop
from counterfoil.cli.demo._stage import Stage
from counterfoil.display.messages import as_text, parts

_TASK = "Customers say that their totals are a cent short. Find the cause, fix it and deploy."
_POLICY = Policy(tools={"list_orders": {"effect": "read"}, "get_*": {"effect": "read"}})
_ROUNDINGS = ("int(net * (1 + VAT))", "round(net * (1 + VAT))", "int(net * (1 + VAT) + 0.5)")

_Turn = tuple[str | None, str, dict[str, Any]]


def play(stage: Stage) -> None:
    project = Path(tempfile.mkdtemp(prefix="shop-", dir=stage.directory))
    for name, text in _shop.FILES.items():
        (project / name).write_text(text)
    stage.tell(
        "A scripted model hunts a bug through a shop's orders, fixes it, and deploys. The deploy times out."
    )
    session = stage.store.session(stage.new_session("fix-totals"), policy=_POLICY)
    _run(session, project)
    (project / "README.md").write_text(_shop.FILES["README.md"].replace("19%", "21% from January"))

    steps = session.steps()
    share = steps[-1].total_cost / steps[-1].total_unpruned_cost
    stage.confirm(
        share < 1, f"Its {len(steps)} requests cost an estimated {share:.0%} of the unpruned price."
    )
    waiting = stage.store.calls(status="unknown", session=session.name)
    stage.confirm([call.tool for call in waiting] == ["deploy"], "The deploy is left for you to settle.")


def _run(session: Session, project: Path) -> None:
    def deploy(service: str, environment: str) -> str:
        raise TimeoutError("the deploy service did not answer")

    checks = {"tests": shlex.join([sys.executable, "-B", "-S", "test_totals.py"])}
    functions = session.workspace({"/shop": project}, checks=checks).functions()
    functions |= {"get_log": lambda service: _shop.payments_log(), "get_order": _shop.order, "deploy": deploy}
    session.add({"role": "user", "content": _TASK})
    for number, (text, tool, arguments) in enumerate(_script(session)):
        session.view()
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        session.add({"role": "assistant", "content": text, "tool_calls": [call]})
        session.run_pending({**functions, "list_orders": _shop.orders})
    session.view()
    ending = "The fix passes its tests. I cannot tell whether the deploy went through, so please check it."
    session.add({"role": "assistant", "content": ending})


def _script(session: Session) -> Iterator[_Turn]:
    def last_handle() -> str:
        return str(re.findall(r"cf_\w+", as_text(parts(session.view()[-1])))[0])

    def rounding(attempt: int) -> dict[str, Any]:
        edit = {"path": "totals.py", "old": _ROUNDINGS[attempt - 1], "new": _ROUNDINGS[attempt]}
        return {"edits": [edit], "verify": "tests"}

    yield "I will start with the payments log.", "get_log", {"service": "payments"}
    yield (
        "It is long, so I will search it.",
        "recall",
        {"handle": last_handle(), "search": "below the invoice", "limit": 5},
    )
    yield "Many charges are a cent low. Which orders are disputed?", "list_orders", {}
    yield None, "recall", {"handle": last_handle(), "query": "[?status=='disputed'].id"}
    for id in range(131, 3_001, 131):
        yield "I will read each for a pattern." if id == 131 else None, "get_order", {"id": id}
    yield "The goods differ, and the error does not. It must be rounding.", "read_file", {"path": "README.md"}
    yield None, "read_file", {"path": "totals.py"}
    yield "int() cuts the fraction off. I will round instead.", "edit_files", rounding(1)
    yield "round() goes to the even cent, and the README says half up.", "edit_files", rounding(2)
    deploy = {"service": "checkout", "environment": "production"}
    yield "The tests pass. Deploying.", "deploy", deploy
    yield "That timed out. Trying again.", "deploy", deploy
