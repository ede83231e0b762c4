"""What Prometheus is told."""

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from demur.serving.model import WatchedModel

RECENT_ROWS = 1000
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, watched: WatchedModel) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._requests = Counter("demur_requests", "Requests.", ["path", "status"], registry=own)
        self._seconds = Histogram(
            "demur_request_seconds", "Latency.", ["path"], buckets=BUCKETS, registry=own
        )
        self._rows = Counter("demur_rows", "Rows that were assessed.", registry=own)
        self._flagged = Counter("demur_rows_flagged", "Rows that were flagged.", registry=own)
        self._recent: deque[bool] = deque(maxlen=RECENT_ROWS)
        gauges = {
            "demur_flagged_share": (f"Of the last {RECENT_ROWS} rows.", self._flagged_share),
            "demur_model_version": ("How many models were loaded.", lambda: watched.version),
            "demur_model_stale": ("1 if the file cannot be opened.", lambda: watched.is_stale),
        }
        for name, (meaning, value) in gauges.items():
            Gauge(name, meaning, registry=own).set_function(value)

    def _flagged_share(self) -> float:
        recent = list(self._recent)
        return sum(recent) / max(len(recent), 1)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)

    def count_rows(self, flags: list[bool]) -> None:
        self._rows.inc(len(flags))
        self._flagged.inc(sum(flags))
        self._recent.extend(flags)
