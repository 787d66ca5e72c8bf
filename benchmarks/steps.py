"""An agent's steps (a call, its result, the whole view) beside the frameworks' own stores, and at length.

The results are source text from Python's standard library: 4 KB each, and each 50th 200 KB. Beside
the peers none becomes a stub, and each side keeps a history until it has the next, as an agent does.
"""

import argparse
import asyncio
import json
import os
import statistics
import sysconfig
import tempfile
import time
from pathlib import Path

import counterfoil

RESULT_CHARS, LARGE_RESULT_CHARS, LARGE_EVERY = 4_096, 204_800, 50
BUDGET_TOKENS = 50_000
TIMED_STEPS = 1_000


def source_text():
    library = Path(sysconfig.get_path("stdlib"))
    files = [file for file in library.rglob("*.py") if "site-packages" not in file.parts]
    files.sort(key=lambda file: ("test" in file.parts, file))
    return "".join(file.read_text("utf-8", "replace") for file in files)


def results(text, count):
    """One after another. Should the text run out, it is cut at other places, so that no two are equal."""
    at = 0
    for number in range(1, count + 1):
        chars = RESULT_CHARS if number % LARGE_EVERY else LARGE_RESULT_CHARS
        at = at if at + chars <= len(text) else number
        yield text[at : at + chars]
        at += chars


def call(number):
    return f"call_{number}", "read_file", json.dumps({"path": f"src/module_{number}.py"})


def our_steps(store, name, policy, texts):
    """Takes one step each time it is advanced. The tool counts as a write, so every commit is synced."""
    session = store.session(name, policy=policy)
    session.add({"role": "user", "content": "Read the code."})
    for number, text in enumerate(texts):
        id, tool, arguments = call(number)
        function = {"name": tool, "arguments": arguments}
        session.add(
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}
        )
        session.call(tool, lambda path, text=text: text, arguments, id=id)
        view = session.view()
        yield len(view)


def ours(directory, texts):
    with counterfoil.open(directory) as store:
        whole = counterfoil.Policy(prune=False, inline_chars=LARGE_RESULT_CHARS)
        *_, messages = our_steps(store, "unpruned", whole, texts)
    return messages


def openai_agents(directory, texts):
    from agents import SQLiteSession

    async def run():
        session = SQLiteSession("run", directory / "session.db")
        await session.add_items([{"role": "user", "content": "Read the code."}])
        for number, text in enumerate(texts):
            id, tool, arguments = call(number)
            asked = {"type": "function_call", "call_id": id, "name": tool, "arguments": arguments}
            await session.add_items([asked, {"type": "function_call_output", "call_id": id, "output": text}])
            history = await session.get_items()
        session.close()
        return len(history)

    return asyncio.run(run())


def langgraph(directory, texts):
    """A graph that only appends, with its delta channel, which by default stores each 100th history whole."""
    from typing import Annotated, TypedDict

    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langgraph.channels import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(lambda state, writes: state + [m for w in writes for m in w])]

    def step(state):
        number = len(state["messages"]) // 2
        id, tool, arguments = call(number)
        asked = AIMessage("", tool_calls=[{"id": id, "name": tool, "args": json.loads(arguments)}])
        return {"messages": [asked, ToolMessage(texts[number], tool_call_id=id)]}

    graph = StateGraph(State).add_node(step).add_edge(START, "step")
    graph.add_conditional_edges(
        "step", lambda state: "step" if len(state["messages"]) < 2 * len(texts) else END
    )
    with SqliteSaver.from_conn_string(str(directory / "checkpoints.db")) as saver:
        config = {"configurable": {"thread_id": "run"}, "recursion_limit": len(texts) + 1}
        task = {"messages": [HumanMessage("Read the code.")]}
        return len(graph.compile(saver).invoke(task, config, durability="sync")["messages"])


def measured(run, texts):
    """Seconds, seconds of CPU, and bytes on disk."""
    with tempfile.TemporaryDirectory() as warm_up, tempfile.TemporaryDirectory() as directory:
        run(Path(warm_up), texts[:2])
        start, start_cpu = time.perf_counter(), time.process_time()
        messages = run(Path(directory), texts)
        taken = time.perf_counter() - start, time.process_time() - start_cpu
        assert messages == 1 + 2 * len(texts)
        return *taken, sum(file.stat().st_size for file in Path(directory).rglob("*") if file.is_file())


def beside_peers(texts):
    payload = sum(len(text.encode()) for text in texts)
    print(f"{len(texts):,} steps, {payload / 1e6:.1f} MB of results")
    print(f"{'':<30}{'seconds':>8}{'CPU':>8}{'times ours':>12}{'disk / payload':>16}")
    peers = {
        "openai-agents SQLiteSession": openai_agents,
        "LangGraph, appends only": langgraph,
    }
    # Ours is short enough for one busy moment to skew it, so it runs around the others and the median counts.
    figures, our_runs = {}, [measured(ours, texts)]
    for name, run in peers.items():
        figures[name] = measured(run, texts)
        our_runs += [measured(ours, texts) for _ in range(2)]
    figures = {"Counterfoil": statistics.median_low(our_runs), **figures}
    for name, (seconds, cpu, disk) in figures.items():
        times = seconds / figures["Counterfoil"][0]
        print(f"{name:<30}{seconds:>8.2f}{cpu:>8.2f}{times:>12.1f}{disk / payload:>16.2f}")
    print("must reach: SQLiteSession 8 times ours; our disk 0.5\n")


def at_length(text, long):
    """The steps around each length are timed in turn, so that both meet the same load."""
    policy = counterfoil.Policy(max_tokens=BUDGET_TOKENS, summarize=lambda messages: "Files were read.")
    lengths, seconds = (1_000, long), ([], [])
    with tempfile.TemporaryDirectory() as directory:
        stores = [counterfoil.open(Path(directory, name)) for name in ("short", "long")]
        runs = [our_steps(store, "budget", policy, results(text, long + TIMED_STEPS)) for store in stores]
        for run, length in zip(runs, lengths, strict=True):
            for _ in range(length - TIMED_STEPS // 2):
                next(run)
        for _ in range(TIMED_STEPS):
            for run, taken in zip(runs, seconds, strict=True):
                start = time.perf_counter()
                next(run)
                taken.append(time.perf_counter() - start)
        for store in stores:
            store.close()
    print(f"{f'a step within {BUDGET_TOKENS:,} tokens':<30}{'at 1,000':>10}{f'at {long:,}':>12}{'ratio':>8}")
    for average in (statistics.mean, statistics.median):
        early, late = map(average, seconds)
        print(f"{average.__name__:<30}{early * 1000:>7.2f} ms{late * 1000:>9.2f} ms{late / early:>8.2f}")
    print("must reach: 1.5")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000, help="how many to take beside the peers")
    parser.add_argument("--long", type=int, default=10_000, help="the length of the long session")
    options = parser.parse_args()
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")
    text = source_text()
    beside_peers(list(results(text, options.steps)))
    at_length(text, options.long)


if __name__ == "__main__":
    main()
