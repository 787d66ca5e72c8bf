"""A made-up month of work, for screenshots. `python -m tests.web.sample FILE` takes the README's picture."""

import random
import sys
import tempfile
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import counterfoil
from tests.support import logs
from tests.support.billing import OPUS, SONNET
from tests.support.inspector import chromium, serving
from tests.support.unknown import cut_off

GPT = "gpt-5"
TASKS = [  # the project, the branch, the model and the prompt, newest first
    ("/srv/shop", "rounding", OPUS, "Totals are a cent short. Find the cause and fix it."),
    ("/srv/shop", "main", GPT, "Mend the flaky checkout test"),
    ("/srv/manual", "main", SONNET, "Rewrite the guide to refunds"),
    ("/srv/shop", "gift-cards", SONNET, "Add gift cards to the cart, with tests"),
    ("/srv/manual", "main", GPT, "Check every link, and mend the broken ones"),
]
OLDER_TASKS = 45


def furnish(store, directory, older=OLDER_TASKS):
    """Logs of two hosts, and a service whose calls wait."""
    chance, now = random.Random(0), datetime.now(UTC)
    hours = [0.5, 3, 7, 26, 52, *sorted(chance.uniform(60, 700) for _ in range(older))]
    for number, age in enumerate(hours):
        project, branch, model, prompt = TASKS[number % len(TASKS)]
        id = str(uuid.UUID(int=chance.getrandbits(128)))
        sizes = [chance.randrange(100, 3_000) for _ in range(chance.randrange(15, 45))]
        records = (_codex if model == GPT else _claude)(id, project, branch, model, prompt, sizes)
        start = (now - timedelta(hours=age)).isoformat()
        logs.saved(Path(directory, f"{id}.jsonl"), *logs.dated(records, start))
    store.sync_logs(directory)

    policy = counterfoil.Policy(tools={"refund": {"approval": True}})
    labels = {"project": "support", "title": "I was charged twice for order 4417"}
    session = store.session("ticket-208", policy=policy, labels=labels)
    session.call("refund", print, {"order": 4417, "amount": "58.29 EUR"})
    cut_off(session, "send_email", to="customer@example.com", subject="About your order")


def _claude(id, project, branch, model, prompt, sizes):
    about, sent = {"sessionId": id, "cwd": project, "gitBranch": branch}, 18_000
    records = [logs.claude_user(prompt, **about)]
    for step, size in enumerate(sizes):
        tool, call = ("Read", "Bash", "Read", "Grep")[step % 4], f"{id}-{step}"
        reply = logs.claude_reply(call, logs.use(call, tool, step=step), **about)
        usage = {"cache_read_input_tokens": sent, "cache_creation_input_tokens": sizes[step - 1]}
        reply["message"] |= {"model": model, "usage": usage | {"input_tokens": 4, "output_tokens": 600}}
        records += [reply, logs.claude_user([logs.outcome(call, "ok " * size)], **about)]
        sent += sizes[step - 1] + 600
    return records


def _codex(id, project, branch, model, prompt, sizes):
    records = [
        logs.codex("session_meta", id=id, cwd=project, git={"branch": branch}),
        logs.codex("turn_context", model=model),
        logs.codex_item(logs.said("user", prompt)),
    ]
    sent = total = 12_000 + sizes[0]
    for step, size in enumerate(sizes):
        records += [
            logs.codex_item(logs.function_call(f"{id}-{step}", command=f"make step-{step}")),
            logs.tokens(total := total + sent, sent),
            logs.codex_item(logs.function_output(f"{id}-{step}", "ok " * size)),
        ]
        sent += size
    return [*records, logs.codex_item(logs.said("assistant", "The tests pass."))]


def take_picture(file):
    with tempfile.TemporaryDirectory() as scratch, counterfoil.open(f"{scratch}/store") as store:
        furnish(store, f"{scratch}/logs", older=0)
        token = store.tokens.create("owner", label="Owner").secret
        with serving(store.location) as inspector, chromium() as browser:
            page = browser.new_page(viewport={"width": 1168, "height": 904}, device_scale_factor=1.5)
            page.goto(inspector.url("/", token=token))
            page.screenshot(path=file)


if __name__ == "__main__":
    take_picture(sys.argv[1])
