"""Three places to kill an agent, shared by the tests and the benchmark."""

import signal
import threading
import time

from tests.support.crashes import die, in_child
from tests.support.frameworks import Log, steps

PAY, MAIL, SHIP = ("pay", {"amount": 5}), ("mail", {"to": "ann"}), ("ship", {"box": 1})


class Shop:
    """Three tools whose effects outlive a process. `after` names what follows a tool's effect."""

    def __init__(self, directory):
        self._log, self.after = Log(directory / "effects.jsonl"), {}

        def pay(amount: int) -> str:
            return self._do("pay", f"paid {amount}")

        def mail(to: str) -> str:
            return self._do("mail", f"mailed {to}")

        def ship(box: int) -> str:
            return self._do("ship", f"shipped {box}")

        self.tools = [pay, mail, ship]

    def _do(self, tool, effect):
        self._log.add(effect)
        if then := self.after.get(tool):
            then()
        return effect

    @property
    def effects(self):
        return sorted(self._log.all())


def after_the_outcome(shop):
    return {"after_tool": lambda _: die()}


def after_the_effect(shop):
    shop.after["pay"] = die
    return {}


def within_a_batch(shop, grace_seconds=0):
    """`pay` has ended, `mail` has had its effect, and `ship` has not started."""
    paid = threading.Event()

    def die_once_paid():
        assert paid.wait(60)
        time.sleep(grace_seconds)
        die()

    shop.after["mail"] = die_once_paid

    def hold_back(tool):
        if tool == "ship":
            threading.Event().wait()

    return {"before_tool": hold_back, "after_tool": lambda tool: tool == "pay" and paid.set()}


SCRIPTS = {
    after_the_outcome: steps([PAY], "Done."),
    after_the_effect: steps([PAY], "Done."),
    within_a_batch: steps([PAY, MAIL, SHIP], "Done."),
}


def killed(work):
    status = in_child(work)
    assert status == -signal.SIGKILL, f"the process was not killed, and ended with {status}"
