"""What pruning saves on a set of transcripts, and how often an edit loses sight of the text that it quotes.

Each transcript is a JSON list of Chat Completions messages. No figure depends on the machine.
"""

import argparse
import json
import re
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import counterfoil
from tests.support.providers import Bill

POLICIES = {
    "default": counterfoil.Policy(),
    "archive_arguments=True": counterfoil.Policy(archive_arguments=True),
    "cache_read=0.025": counterfoil.Policy(cache_read=0.025),
}
# As a coding agent's requests are: every reply is signed, and a system prompt and tools come first.
SIGNED_POLICIES = {
    "signed, default": counterfoil.Policy(),
    'signed, thinking="drop"': counterfoil.Policy(thinking="drop"),
}
SYSTEM_TOKENS = 20_000
QUOTING_ARGUMENTS = ("old_string", "old_str", "oldText")


def functions(message):
    return [call["function"] for call in message.get("tool_calls") or ()]


def tokens(messages):
    texts = [message.get("content") or "" for message in messages]
    texts += [call["name"] + call["arguments"] for message in messages for call in functions(message)]
    return sum(map(len, texts)) / 4


def named_strings(text):
    """The strings in JSON text, each with the name of its field. Other text is one string with no name."""
    try:
        pending = [(None, json.loads(text))]
    except ValueError:
        pending = [(None, text)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, dict | list):
            pending += reversed(
                value.items() if isinstance(value, dict) else [(name, item) for item in value]
            )


@cache
def bare(text):
    """As a file's text is compared: out of any JSON around it, with no line numbers and no white space."""
    if text.startswith("{"):
        text = "\n".join(string for _, string in named_strings(text))
    return re.sub(r"(?m)^ *\d+[→\t|:-]|\s", "", text)


def is_quoted_from(messages, quote):
    return any(bare(quote) in bare(message["content"]) for message in messages if message["role"] == "tool")


def signed(transcript):
    """The thinking is empty, so that it changes what may be pruned and not what is priced."""
    thinking = {"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "signed"}]}
    replies = [message | thinking if message["role"] == "assistant" else message for message in transcript]
    return [{"role": "system", "content": "word" * SYSTEM_TOKENS}, *replies]


def play(session, transcript):
    pruned, whole = (Bill(session.policy.cache_read, tokens) for _ in range(2))
    tally = Counter()
    for index, message in enumerate(transcript):
        if message["role"] == "assistant":
            view, history = session.view(), transcript[:index]
            pruned.charge(view)
            whole.charge(history)
            for name, quote in (
                pair for call in functions(message) for pair in named_strings(call["arguments"])
            ):
                if name in QUOTING_ARGUMENTS and quote.strip() and is_quoted_from(history, quote):
                    tally.update(edits=1, misses=int(not is_quoted_from(view, quote)))
        session.add(message)
    tally.update(cost=pruned.cost, unpruned=whole.cost)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", nargs="+", type=Path)
    transcripts = [json.loads(path.read_bytes()) for path in parser.parse_args().transcripts]
    print(f"{'policy':<24}{'cost':>6}{'worst':>7}{'misses':>8}")
    for name, policy in (POLICIES | SIGNED_POLICIES).items():
        played = list(map(signed, transcripts)) if name in SIGNED_POLICIES else transcripts
        with tempfile.TemporaryDirectory() as directory, counterfoil.open(directory) as store:
            tallies = [play(store.session(str(n), policy=policy), each) for n, each in enumerate(played)]
        total, worst = sum(tallies, Counter()), max(tally["cost"] / tally["unpruned"] for tally in tallies)
        cost, misses = total["cost"] / total["unpruned"], total["misses"] / max(total["edits"], 1)
        print(f"{name:<24}{cost:>6.2f}{worst:>7.2f}{misses:>8.0%}")


if __name__ == "__main__":
    main()
