"""For Prometheus, and for a cluster's probes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from paddock.adapters.clock import now
from paddock.adapters.ledger import arenas, claims, leases, monitoring
from paddock.services.scheduling.work import planned
from paddock.web.portal import KeyHolder, Portal

router = APIRouter(tags=["monitoring"])


@router.get("/healthz", response_class=Response)
async def _health() -> Response:
    """The portal answers. A store that is down is no reason to restart it."""
    return Response("ok", media_type="text/plain")


@router.get("/metrics", response_class=Response)
def _metrics(visit: KeyHolder) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(_Figures(visit.portal)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Figures:
    def __init__(self, portal: Portal) -> None:
        self._portal = portal

    def collect(self) -> Iterator[Metric]:
        with self._portal.platform.ledger.read() as db:
            statuses = {(track, status): count for track, status, count in monitoring.submissions_by_status(db)}
            waits = {(track,): (now() - at).total_seconds() for track, at in monitoring.oldest_pending(db).items()}
            running = Counter((claim.work.job,) for claim in claims.live(db))
            failures = {(job,): count for job, count in monitoring.failures_by_job(db).items()}
            engines = Counter(("ready" if lease.start_seconds else "starting",) for lease in leases.every(db))
            votes = max(arena.last_battle for arena in arenas.every(db))
        failing = Counter((work.job,) for work, fault in planned(self._portal.platform).items() if fault)
        answers = {(str(status),): count for status, count in self._portal.answers.copy().items()}
        yield _family("submissions", "Submissions now.", ("track", "status"), statuses)
        yield _family("oldest_pending_seconds", "The age of the oldest pending submission.", ("track",), waits)
        yield _family("work_running", "Work that is claimed.", ("job",), running)
        yield _family("work_failing", "Planned work whose last try failed.", ("job",), failing)
        yield _family("failures_total", "Faults of the platform.", ("job",), failures)
        yield _family("engines", "Engines with a lease.", ("state",), engines)
        yield _family("votes_total", "Votes, cast or imported.", (), {(): votes})
        yield _family("http_responses_total", "This portal's answers since it started.", ("code",), answers)


def _family(name: str, about: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> Metric:
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
        f"paddock_{name}", about, labels=labels
    )
    for key, value in values.items():
        family.add_metric(key, value)
    return family
