"""Seeded histories of odd replies, budgets, notices and summaries, held to the providers' rules.

`python -m tests.context.odd_histories COUNT [FIRST_SEED]` plays many.
"""

import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import replace

import counterfoil
from counterfoil import CounterfoilError, Policy
from tests.support.chat import user
from tests.support.dialects import FORMATS, image_block, output, text_block
from tests.support.odd_replies import OddModel
from tests.support.providers import check, check_alternation

_SETTINGS = {
    "prune=True": {"prune": True},
    "archive_arguments=True": {"archive_arguments": True},
    'thinking="drop"': {"thinking": "drop"},
}


class History:
    """`ask` stands between the session and the model: it takes a view and the model, and gives a response."""

    def __init__(self, store, seed, ask=lambda view, model: model(view)):
        self.store, self.rng, self.ask = store, (rng := random.Random(seed)), ask
        self.format = FORMATS[seed % len(FORMATS)]
        self.model, self.ran, self.unknown, self.seen = OddModel(rng, self.format), [], [], Counter()
        policy = Policy(
            inline_chars=rng.choice([5_000, 24_000]),
            prune=rng.random() < 0.9,
            max_tokens=rng.choice([None, int(2 ** rng.uniform(8, 13)), int(2 ** rng.uniform(10, 12))]),
            keep_turns=rng.randrange(3),
            prune_over_tokens=rng.choice([None, None, 50]),
            archive_arguments=rng.random() < 0.3,
            thinking=rng.choice(["keep", "drop"]),
            cache_breakpoints=rng.random() < 0.3,
            alternate_roles=rng.random() < 0.2,
            summarize=rng.choice([None, self.summarize]),
        )
        self.session = store.session(f"odd-{seed}", format=self.format, policy=policy)

    def summarize(self, messages):
        self.check(messages)
        self.seen["summaries"] += 1
        return "In short."

    def work(self, n, pad):
        self.ran.append(n)
        if self.rng.random() < 0.1:
            raise self.rng.choice([TimeoutError, ValueError])
        return output(n, self.rng.choice([0, 100, 100, 1_000, 3_000, 9_000]))

    def play(self, turns=7):
        self.session.add(user("Do the task."))
        for _ in range(turns):
            self.interrupt()
            view = self.view()
            self.session.add(response := self.ask(view, self.model))
            if self.unknown and self.rng.random() < 0.7:  # which the model hears of in a notice
                self.session.resolve(self.unknown.pop(), happened=True)
                self.seen["notices"] += 1
            self.answer(response)
        self.view()
        assert self.ran == self.model.meant, "the calls that ran are not those that were meant"
        self.check_history()
        return self.seen

    def interrupt(self):
        rng, session = self.rng, self.session
        if rng.random() < 0.12:
            effort = {"content": [], "output_config": {"effort": "low"}}
            odd = [effort, {"content": ""}] if self.format == "anthropic" else []
            session.add({"role": "system", **rng.choice([{"content": "Be terse."}, *odd])})
        if session.done or rng.random() < 0.15:
            picture = [text_block(self.format, "See."), image_block(self.format, rng.randbytes(30))]
            session.add(user(rng.choice(["Go on.", "Go on.", output(0, 3_000), picture])))
        if rng.random() < 0.08:
            session.compact(self.summarize, keep_turns=rng.randrange(3))

    def answer(self, response):
        results = self.session.run_pending({"work": self.work, "idle": lambda **_: ""})
        self.unknown += [result.key for result in results if result.status == "unknown"]
        fields = response if isinstance(response, dict) else response.to_dict(warnings=False)
        for item in fields.get("output", ()) if fields.get("status") == "completed" else ():
            if item["type"] == "shell_call":
                streams = [{"stdout": output(1, self.rng.choice([9, 9_000])), "stderr": ""}]
                self.session.add({"type": "shell_call_output", "call_id": item["call_id"], "output": streams})
            elif item["type"] == "mcp_approval_request":
                self.session.add({"type": "mcp_approval_response", "approval_request_id": item["id"]})

    def view(self):
        try:
            view = self.session.view()
        except CounterfoilError as refusal:
            assert refusal.code == "over_budget", refusal
            self.follow(self.rng.choice(refusal.message.split("To go on, ")[1].split(". ")[0].split(", or ")))
            view = self.session.view()
        self.check(view)
        self.seen["views"] += 1
        return view

    def check(self, request):
        check(self.format, request)
        if self.session.policy.alternate_roles and self.format == "openai-chat":
            check_alternation(request)

    def follow(self, advice):
        self.seen[f"advice to {advice.split()[0]}"] += 1
        if advice.startswith("compact"):
            assert self.session.compact(self.summarize, keep_turns=0)
            return
        tokens = re.match(r"raise max_tokens to ([\d,]+)", advice)
        change = (
            {"max_tokens": int(tokens[1].replace(",", ""))} if tokens else _SETTINGS[advice[4:].rstrip(".")]
        )
        self.session = self.store.session(self.session.name, policy=replace(self.session.policy, **change))

    def check_history(self):
        """It holds what the view does, though not always in the place that the provider needs."""
        view, history = self.session.view(at=self.session.position), self.session.history()
        entries = list(history)
        assert len(history) == len(entries)
        shown = [entry.shown for entry in entries if entry.shown]
        assert _unordered(shown) == _unordered(view)


def _unordered(messages):
    return sorted(str(message) for message in messages if message.get("role") != "system")


def main(count, first=0):
    seen, failed = Counter(), []
    for start in range(first, first + count, 500):
        with tempfile.TemporaryDirectory() as folder, counterfoil.open(f"{folder}/store") as store:
            for seed in range(start, min(start + 500, first + count)):
                try:
                    seen += History(store, seed).play()
                except Exception as error:
                    failed.append(seed)
                    print(f"seed {seed}, {FORMATS[seed % len(FORMATS)]}: {error!r:.200}", flush=True)
    print(f"{count:,} histories, {len(failed)} failed: {dict(seen)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
