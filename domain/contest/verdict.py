"""From a seat's launches to its verdict."""

from collections.abc import Sequence

from domain.contest.ceilings import breaches, check_ceilings, percentile
from domain.contest.correctness import check_logit_gap, check_logprobs, check_replies, check_stops
from domain.contest.manifest import Ceilings, Manifest
from domain.contest.measurements import Forcing, Launch, Reference
from domain.contest.records import Verdict
from domain.contest.score import score
from domain.contest.stages import Check

# A crash or a hang counts only if it repeats, since the machine may have caused the first.
FAILURES_TO_DISQUALIFY = 2


def completed(launches: Sequence[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.failure is None]


def crashed(launches: Sequence[Launch]) -> bool:
    return len(launches) - len(completed(launches)) >= FAILURES_TO_DISQUALIFY


def needs_launch(launches: Sequence[Launch], ceilings: Ceilings) -> bool:
    whole = completed(launches)
    if crashed(launches) or len(whole) > 1:
        return False
    return not whole or bool(breaches(whole[0].pairs, ceilings))


def needs_forcing(launches: Sequence[Launch], reference: Reference) -> bool:
    return not crashed(launches) and check_replies(completed(launches), reference).passed


def decide(launches: Sequence[Launch], reference: Reference, forcing: Forcing, manifest: Manifest) -> Verdict:
    """The first whole launch gives the score, so that a second one is never a second chance at it."""
    failed = [launch for launch in launches if launch.failure]
    evidence: dict[str, object] = {"launches": len(launches), "failures": [launch.failure for launch in failed]}
    if crashed(launches):
        reason = f"{failed[-1].failure}, in {len(failed)} launches"
        evidence["log_tail"] = failed[-1].log_tail
        return Verdict(checks=(Check(name="runs", passed=False, reason=reason, evidence=evidence),))
    whole = completed(launches)
    checks = [Check(name="runs", passed=True, evidence=evidence), check_replies(whole, reference)]
    if not checks[-1].passed:
        return Verdict(checks=tuple(checks))
    checks += [
        check_logit_gap(forcing, manifest.correctness),
        check_logprobs(forcing, manifest.correctness),
        check_stops(reference.stop_questions, whole[0].stop_replies),
        check_ceilings([launch.pairs for launch in whole], manifest.ceilings),
    ]
    replies = [pair.candidate for pair in whole[0].pairs]
    return Verdict(
        checks=tuple(checks),
        score=score(whole[0].pairs),
        p99_ttft_ms=percentile(replies, "p99_ttft_ms", 99),
        p99_itl_ms=percentile(replies, "p99_itl_ms", 99),
    )
