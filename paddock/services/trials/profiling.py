"""A separate, untimed run of both engines under vLLM's profiler."""

import logging
from collections import Counter

from paddock.adapters.engines.engine import EngineFailure
from paddock.adapters.engines.local_engine import LocalEngine
from paddock.adapters.vllm.profiler import PROFILER, read_trace, recording
from paddock.domain.comparison.profile import compare_times, own_times
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest import schedule
from paddock.services.contest.engines import BaselineFailure
from paddock.services.contest.timing import Rig

log = logging.getLogger("paddock")


def with_profile(result: Comparison, rig: Rig) -> Comparison:
    """The result with a profile of the first turn at each level of load, or with a note on why it has none."""
    log.info("Launching both sides again, since the profiler must be on from an engine's start")
    for side in ("baseline", "candidate"):
        rig.stop(side)
    try:
        (a, a_trace), (b, b_trace) = (_profile(rig.with_flags(PROFILER), side) for side in ("baseline", "candidate"))
    except (EngineFailure, BaselineFailure) as failure:
        return result.but(notes=(*result.notes, f"there is no profile: {failure}"))
    return result.but(profile=compare_times(a, b, a_trace, b_trace))


def _profile(rig: Rig, side: str) -> tuple[Counter[str], str]:
    engine, timing = rig.baseline() if side == "baseline" else rig.candidate(), rig.campaign.manifest.turns
    try:
        if not isinstance(engine, LocalEngine):
            raise EngineFailure("only an engine on this machine can be profiled")
        with engine.thawed(), recording(engine):
            for turn in schedule.turns(range(timing.pass_size), timing):
                rig.take_turn(engine, turn)
        trace, events = read_trace(engine)
    finally:
        rig.stop(side)
    return own_times(events), rig.platform.objects.locate(rig.platform.objects.put(trace))
