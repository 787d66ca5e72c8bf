"""The CPU time that telemetry adds to a call, off and on.

The baseline is this very code with the lines that serve telemetry cut out of `Attempt`. They take
turns in one process and one store. On, the real SDK exports in batches to a receiver in another process.
"""

import ast
import inspect
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import counterfoil
from counterfoil import telemetry
from counterfoil.calls import attempt, begin
from tests.support.otlp import Receiver

ROUNDS, CALLS = 300, 20
GOAL = 1.02

numbers = itertools.count()


class WithoutTelemetry(ast.NodeTransformer):
    def visit_Expr(self, statement):
        return ast.Pass() if "_span" in ast.unparse(statement) else statement

    visit_Assign = visit_Expr

    def visit_IfExp(self, choice):
        return choice.orelse if "_span" in ast.unparse(choice.test) else choice


def bare_attempt():
    source = ast.parse(inspect.getsource(attempt.Attempt))
    names = dict(vars(attempt))
    exec(ast.unparse(WithoutTelemetry().visit(source)), names)
    return names["Attempt"]


def microseconds_each(session, kind, calls, then=lambda: None):
    begin.Attempt = kind
    start = time.process_time()
    for number in itertools.islice(numbers, calls):
        assert session.call("tool", lambda number: "x" * 1_000, {"number": number}).status == "completed"
    then()
    return (time.process_time() - start) * 1e6 / calls


def main():
    receiver = Receiver()
    multiprocessing.get_context("fork").Process(target=receiver.serve_forever, daemon=True).start()
    tracers, meters = TracerProvider(), MeterProvider([InMemoryMetricReader()])
    tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{receiver.url}/v1/traces")))
    real, bare = attempt.Attempt, bare_attempt()
    with tempfile.TemporaryDirectory() as directory, counterfoil.open(directory) as store:
        session, off, on = store.session("run"), [], []
        for round in range(ROUNDS):
            taken = {kind: microseconds_each(session, kind, CALLS) for kind in (bare, real)[:: (-1) ** round]}
            off.append((taken[bare], taken[real]))
        for _ in range(4):
            baseline = microseconds_each(session, bare, 500)
            telemetry.instrument(tracers, meters)
            on.append((baseline, microseconds_each(session, real, 500, tracers.force_flush)))
            telemetry.uninstrument()
    ratios = {}
    for name, pairs in {"off": off, "on": on}.items():
        without, with_it = map(statistics.median, zip(*pairs, strict=True))
        ratios[name] = statistics.median(b / a for a, b in pairs)
        print(f"Telemetry {name:4}{with_it:>7.0f} µs against {without:.0f} µs: {ratios[name]:.3f} times")
    return ratios["off"] > GOAL


if __name__ == "__main__":
    sys.exit(main())
