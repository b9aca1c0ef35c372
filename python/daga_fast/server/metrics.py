"""What /metrics shows. No label holds anything that a client wrote."""

import time
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .keeper import Keeper

ROUTES = ("/recommend", "/score", "/events", "/health", "/metrics")
_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self.registry = keeper, CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "daga_fast", "registry": self.registry}
        self._requests = Counter("requests", "Requests answered.", ["route", "status"], **ours)
        self._latency = Histogram(
            "request_latency_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **ours
        )
        self._unknown = Counter("unknown_members", "Members that the model did not know.", **ours)
        self._fallbacks = Counter("fallbacks", "Answers for groups with nobody known.", **ours)
        self.event_rows = Counter("event_rows", "Rows that were stored.", **ours)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        route = path if path in ROUTES else "other"
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    def count_answer(self, answer: dict[str, Any]) -> None:
        if unknown := answer["unknown_members"]:
            self._unknown.inc(len(unknown))
        if "fallback" in answer:
            self._fallbacks.inc()

    def collect(self) -> Iterator[Metric]:
        keeper, served, now = self._keeper, self._keeper.served, time.time()
        yield GaugeMetricFamily(
            "daga_fast_model_age_seconds", "Time since its training.", now - served.trained_at
        )
        yield GaugeMetricFamily(
            "daga_fast_newest_event_age_seconds",
            "Time since the newest event, or without dates since it arrived.",
            now - served.newest_event,
        )
        yield CounterMetricFamily("daga_fast_model_loads", "Loads of the folder.", keeper.loads)
        yield CounterMetricFamily(
            "daga_fast_model_load_failures", "Loads that failed.", keeper.failed_loads
        )
