"""An OTLP receiver on loopback, and the real SDK and exporters to send to it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.support.mcp import PATIENCE_SECONDS


@dataclass
class Span:
    name: str
    scope: str
    service: str
    trace: str
    id: str
    parent: str
    is_error: bool
    attributes: dict

    def __getitem__(self, name):
        """An attribute of the call."""
        return self.attributes.get(f"counterfoil.call.{name}")


def _attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def _bodies(self, signal):
        return [body for path, body in list(self.posts) if path == f"/v1/{signal}"]

    def spans(self, scope=None):
        """In the order in which they ended."""
        return [
            Span(
                span.name,
                of_scope.scope.name,
                _attributes(of_resource.resource)["service.name"],
                *(id.hex() for id in (span.trace_id, span.span_id, span.parent_span_id)),
                span.status.code == Status.STATUS_CODE_ERROR,
                _attributes(span),
            )
            for body in self._bodies("traces")
            for of_resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for of_scope in of_resource.scope_spans
            for span in of_scope.spans
            if scope in (None, of_scope.scope.name)
        ]

    def metric(self, name, **call):
        """In the last export, the total of the points with these attributes. None if it is not there."""
        wanted = {f"counterfoil.call.{attribute}": value for attribute, value in call.items()}
        points = self.points(name)
        return sum(value for has, value in points if wanted.items() <= has.items()) if points else None

    def points(self, name):
        """Each one's attributes, and its value or, in a histogram, its count."""
        return [
            (_attributes(point), point.count if metric.HasField("histogram") else point.as_int)
            for body in self._bodies("metrics")[-1:]
            for of_resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for of_scope in of_resource.scope_metrics
            for metric in of_scope.metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]

    def everything(self):
        return b"".join(body for _, body in self.posts)

    @contextmanager
    def providers(self):
        """A span is sent as it ends, and metrics on `force_flush` and at the end of the block."""
        spans = OTLPSpanExporter(f"{self.url}/v1/traces", timeout=PATIENCE_SECONDS)
        metrics = OTLPMetricExporter(f"{self.url}/v1/metrics", timeout=PATIENCE_SECONDS)
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(spans))
        reader = PeriodicExportingMetricReader(metrics, export_interval_millis=3_600_000)
        meters = MeterProvider([reader], shutdown_on_exit=False)
        try:
            yield tracers, meters
        finally:
            tracers.shutdown()
            meters.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) == size:  # or its sender was killed
            self.server.posts.append((self.path, body))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
