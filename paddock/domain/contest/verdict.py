"""From a seat's launches to its verdict."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from paddock.domain.audit.findings import check_audit
from paddock.domain.checks import Check
from paddock.domain.contest import schedule
from paddock.domain.contest.ceilings import breaches, check_ceilings, percentile
from paddock.domain.contest.correctness import check_logit_gap, check_logprobs, check_sampling, check_stops
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Forcing, Launch, Reference, timed
from paddock.domain.contest.records import Verdict
from paddock.domain.contest.replies import check_replies, check_reported_logprobs, check_text
from paddock.domain.contest.score import score
from paddock.domain.contest.scoring_rules import scored_turns
from paddock.domain.contest.throughput import levels, warnings

# A crash or a hang counts only if it repeats, since the machine may have caused the first.
FAILURES_TO_DISQUALIFY = 2


def completed(launches: Sequence[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.failure is None]


def counted(launches: Sequence[Launch]) -> list[Launch]:
    """Those that give the score: the first whole one on each share, so that a repeat is never a second chance."""
    first: dict[int, Launch] = {}
    for launch in completed(launches):
        first.setdefault(launch.start, launch)
    return list(first.values())


def crashed(launches: Sequence[Launch]) -> bool:
    return len(launches) - len(completed(launches)) >= FAILURES_TO_DISQUALIFY


def next_share(launches: Sequence[Launch], reference: Reference, manifest: Manifest) -> range | None:
    """The prompts of the seat's next launch, or None if it needs no more."""
    whole = completed(launches)
    if not needs_forcing(launches, reference):
        return None
    left = schedule.shares(len(reference.questions), manifest.turns)[len(counted(launches)) :]
    if left and not any(launch.lost_to for launch in whole):
        return left[0]
    is_in_doubt = len(whole) == 1 and breaches(whole[0].pairs, manifest.ceilings, whole[0].peak_memory)
    return whole[0].share if is_in_doubt else None


def why_another_launch(earlier: Sequence[Launch], share: range) -> str:
    if earlier[-1].failure:
        return "a failure counts only if it repeats"
    if any(launch.start == share.start for launch in completed(earlier)):
        return "it broke a ceiling, which counts only if it repeats"
    return "timing.launches spreads its prompts over several launches, since each has an offset of its own"


def needs_forcing(launches: Sequence[Launch], reference: Reference) -> bool:
    return not crashed(launches) and check_replies(completed(launches), reference).passed


def decide(launches: Sequence[Launch], reference: Reference, forcing: Forcing, manifest: Manifest) -> Verdict:
    failed = [launch for launch in launches if launch.failure]
    evidence: dict[str, object] = {"launches": len(launches), "failures": [launch.failure for launch in failed]}
    if crashed(launches):
        reason = f"{failed[-1].failure}, in {len(failed)} launches"
        evidence["log_tail"] = failed[-1].log_tail
        return Verdict(checks=(Check(name="runs", passed=False, reason=reason, evidence=evidence),))
    whole, scored, bars = completed(launches), counted(launches), manifest.correctness
    checks = [Check(name="runs", passed=True, evidence=evidence), check_replies(whole, reference)]
    if not checks[-1].passed:
        return Verdict(checks=tuple(checks))
    private, relative = manifest.workload.private, manifest.audit is not None
    checks += [
        check_logit_gap(forcing, bars, private, relative),
        check_logprobs(forcing, bars, relative),
        check_text(whole, reference, forcing),
        check_reported_logprobs(whole, reference, forcing, bars),
        check_stops(reference.stop_questions * len(whole), [r for launch in whole for r in launch.stop_replies]),
        check_ceilings([launch.pairs for launch in whole], manifest.ceilings, [each.peak_memory for each in whole]),
    ]
    if any(question.sampling.temperature for question in reference.questions):
        checks += [check_sampling([question for question, _ in timed(whole, reference)], forcing, manifest.tolerance)]
    if manifest.audit:
        checks += [
            check_audit(each.probes, manifest.audit, manifest.tolerance, private) for each in whole if each.probes
        ]
    replies = [pair.candidate for launch in scored for pair in launch.pairs]
    result = score(scored_turns(scored, manifest), manifest.scoring.launch_sd)
    by_load = levels(scored, manifest.ceilings, manifest)
    return Verdict(
        checks=tuple(checks),
        score=result,
        p99_ttft_ms=percentile(replies, "p99_ttft_ms", 99),
        p99_itl_ms=percentile(replies, "p99_itl_ms", 99),
        levels=by_load,
        warnings=(*warnings(by_load, result.value, manifest.scoring.rule), *_altered(reference)),
        lost_to=scored[-1].lost_to,
        prefix_reuse=_prefix_reuse(scored, reference),
        traffic_prefix_reuse=reference.prefix_reuse,
    )


def _altered(reference: Reference) -> Iterator[str]:
    for flag, how in (("truncated", "lost their start, to fit"), ("untemplated", "were sent without their template")):
        if lines := [each.line for each in reference.questions if getattr(each, flag)]:
            yield f"{len(lines)} of the round's prompts {how}, such as that on line {lines[0]}"


def _prefix_reuse(launches: Sequence[Launch], reference: Reference) -> float | None:
    own = [
        (len(each.prompt_tokens), pair.window) for each, pair in timed(launches, reference) if pair.window is not None
    ]
    return fmean([reference.windows[at].prefix_reuse for _, at in own], [tokens for tokens, _ in own]) if own else None
