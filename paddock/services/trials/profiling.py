"""A separate, untimed run of both engines under torch's profiler."""

import logging
from collections import Counter

from paddock.adapters.engines.engine import EngineFailure
from paddock.adapters.engines.local_engine import LocalEngine
from paddock.adapters.engines.profiler import read_trace, recording
from paddock.domain.comparison.profile import compare_times, own_times
from paddock.domain.comparison.record import Comparison
from paddock.judge.evidence import Reference, Role
from paddock.judge.measuring.rig import Rig
from paddock.judge.measuring.sides import BaselineFailure

log = logging.getLogger("paddock")

_ROLES: tuple[Role, Role] = ("baseline", "candidate")
_BY_THE_CLOCK = 8


def with_profile(result: Comparison, rig: Rig, reference: Reference) -> Comparison:
    """The result with a profile of the start of each stretch, or with a note on why it has none."""
    log.info("Launching both sides again, since the profiler must be on from an engine's start")
    for role in _ROLES:
        rig.side(role).stop()
    try:
        (a, a_trace), (b, b_trace) = (_profile(rig.profiled(), role, reference) for role in _ROLES)
    except (EngineFailure, BaselineFailure) as failure:
        return result.but(notes=(*result.notes, f"there is no profile: {failure}"))
    return result.but(profile=compare_times(a, b, a_trace, b_trace))


def _profile(rig: Rig, role: Role, reference: Reference) -> tuple[Counter[str], str]:
    engine = rig.side(role).start(reference.placement)
    try:
        if not isinstance(engine, LocalEngine):
            raise EngineFailure("only an engine on this machine can be profiled")
        with recording(engine):
            for stretch in reference.stretches:
                # One request for each client, since a trace of more would be too large to open.
                few = stretch.questions[: stretch.level.concurrency or _BY_THE_CLOCK]
                rig.time({role: engine}, stretch.but(questions=few))
        trace, events = read_trace(engine)
    finally:
        rig.side(role).stop()
    return own_times(events), rig.host.objects.put(trace)
