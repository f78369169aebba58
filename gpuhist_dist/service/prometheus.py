"""The service's metrics, for Prometheus. No label holds a user's text."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpuhist_dist.service.dispatcher import Dispatcher
from gpuhist_dist.service.store import Store


class ServiceMetrics:
    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store, self._dispatcher = store, dispatcher
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.requests = Histogram(
            "gpuhist_http_request_seconds",
            "Time until a response begins.",
            ["route", "status"],
            registry=self._registry,
        )

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("gpuhist_jobs", "Stored jobs.", labels=["state"])
        for state, count in self._store.counts().items():
            jobs.add_metric([state], count)
        yield jobs
        dispatcher, cluster = self._dispatcher, self._dispatcher.cluster
        attempts = CounterMetricFamily(
            "gpuhist_attempts", "Attempts at jobs since the service started.", labels=["outcome"]
        )
        for outcome in ("succeeded", "failed", "interrupted", "suspended"):
            attempts.add_metric([outcome], dispatcher.attempt_counts[outcome])
        yield attempts
        for name, meaning, value in (
            ("scheduler_up", "Whether the scheduler answers.", cluster.latest is not None),
            ("workers", "Workers in the cluster.", len(cluster.workers)),
            ("workers_busy", "Workers given to jobs.", dispatcher.busy_workers()),
        ):
            yield GaugeMetricFamily(f"gpuhist_{name}", meaning, value)


class TimingMiddleware:
    """Records the time until each response begins, by route and status."""

    def __init__(self, app: ASGIApp, requests: Histogram) -> None:
        self._app, self._requests = app, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                self._requests.labels(route, message["status"]).observe(time.monotonic() - began)
            await send(message)

        await self._app(scope, receive, timed)
