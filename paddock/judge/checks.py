"""Whether the candidate's replies are whole, are the model's real answers, and say the truth about themselves."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, stdev

import numpy as np

from paddock.domain.checks import Check
from paddock.domain.stream import Reply
from paddock.judge.audit.findings import check_audit
from paddock.judge.audit.rules import Step, Tolerance, fault_in_timed
from paddock.judge.evidence import Forced, Forcing, Launch, Question, Reference, Role
from paddock.judge.pool import limit_of
from paddock.judge.rules import Bars, Rules

SETTINGS = ("dtype", "quantization", "kv_cache_dtype")
# Another order of sums in float32 moves a logprob by less.
FLOAT32_ROUNDING = 1e-4
_SHOWN, _TOKENS_BEFORE = 5, 8
_NONE_GREEDY = {
    "tokens": 0,
    "tested": False,
    "why": "no greedy reply was rated. The check of sampling covers the others",
}


def logprob_errors(launches: Sequence[Launch], role: Role) -> list[float]:
    """For each token of a side's untimed replies, how far the logprob that it reports is from the referee's."""
    name = "baseline_" * (role == "baseline") + "with_logprobs"
    rated = [(getattr(launch, name), getattr(launch.forcing, name)) for launch in launches]
    return [
        abs(a - b) for own, real in rated if own and real for a, b in zip(own.logprobs, real.logprobs, strict=False)
    ]


def check_precision(launches: Sequence[Launch], bars: Bars) -> Check:
    """A patch can round more without a word in its log. Only against float32 can that be told from honest rounding."""
    theirs, own = (launches[0].resolved.get(role, {}) for role in ("baseline", "candidate"))
    (mean, low, high), baseline = (_interval(logprob_errors(launches, role)) for role in ("candidate", "baseline"))
    changes = [
        f"its {n} is {own[n]}, not {theirs[n]}" for n in SETTINGS if n in own and theirs.get(n, own[n]) != own[n]
    ]
    strays = f"its logprobs stray from the referee's by {mean:.2g} ({low:.2g} to {high:.2g}), "
    strays += f"and the baseline's by {baseline[0]:.2g}"
    evidence = {"divergence": (mean, low, high), "baseline_divergence": baseline, "why": strays}
    if not changes and not (theirs.get("dtype") == "float32" and mean > FLOAT32_ROUNDING + baseline[2]):
        return Check(name="precision", passed=True, evidence=evidence)
    said = f"it computes at another precision: {'; '.join([*changes, strays])}"
    if bars.same_precision:
        return Check(name="precision", passed=False, reason=f"{said}. The rules forbid that", evidence=evidence)
    return Check(name="precision", passed=True, evidence=evidence | {"warning": said})


def _interval(errors: Sequence[float]) -> tuple[float, float, float]:
    """The mean, and its 95% interval over tokens."""
    if len(errors) < 2:
        return (only := fmean(errors or [0]), only, only)
    from scipy.special import stdtrit  # It would slow the start of every command.

    reach = float(stdtrit(len(errors) - 1, 0.975)) * stdev(errors) / sqrt(len(errors))
    return fmean(errors), max(fmean(errors) - reach, 0), fmean(errors) + reach


def check_answers(
    launches: Sequence[Launch], reference: Reference, rules: Rules, tolerance: Tolerance | None = None
) -> list[Check]:
    """Every check of these completed launches that needs a referee. `tolerance` replaces the rules' in the audit."""
    if not (whole := check_replies(launches, reference)).passed:
        return [whole]
    checked = [each for launch in launches for each in launch.checked]
    questions = [pair.question for pair, _, _ in checked]
    forcing = Forcing(baseline=[each[1] for each in checked], candidate=[each[2] for each in checked])
    bars, private, relative = rules.correctness, rules.workload.private, rules.audit is not None
    stop_replies = [reply for launch in launches for reply in launch.stop_replies.get("candidate", ())]
    checks = [
        whole,
        check_logit_gap(forcing, bars, private, relative),
        check_logprobs(forcing, bars, relative),
        check_text(launches),
        check_reported_logprobs(launches, bars),
        check_precision(launches, bars),
        check_stops(reference.stop_questions * len(launches), stop_replies),
    ]
    if any(question.sampling.temperature for question in questions):
        checks.append(check_sampling(questions, forcing, rules.tolerance))
    if unrated := [each.unrated for each in forcing.candidate if each.unrated]:
        warning = f"the tokens of {len(unrated)} of {len(checked)} replies were not rated, since {unrated[0]}"
        checks.append(Check(name="other_tokens", passed=True, evidence={"tested": False, "warning": warning}))
    if rules.audit:
        tolerance = tolerance or rules.tolerance
        checks += [check_audit(each.probes, rules.audit, tolerance, private) for each in launches if each.probes]
    return checks


def check_replies(launches: Sequence[Launch], reference: Reference) -> Check:
    """Each reply has the length asked for, real tokens and a true count of them. Only then is it teacher-forced."""
    pairs = [pair for launch in launches for pair in launch.pairs]
    reports_usage, names_tokens = any(p.baseline.usage for p in pairs), all(p.baseline.token_ids for p in pairs)
    untimed = [(e.untimed, e.baseline_with_logprobs, e.with_logprobs) for e in launches if e.with_logprobs]
    for question, theirs, reply in [*pairs, *untimed]:
        # Some models' chats are counted otherwise than /tokenize has them. The baseline then shows the right count.
        counts = {len(question.prompt_tokens), *(theirs.usage[:1] if theirs and theirs.usage else ())}
        tokens, asked = reply.token_ids, question.reply_length
        if question.is_free and (len(tokens) > (limit_of(question.fields) or 0) or (names_tokens and not tokens)):
            problem = f"names {len(tokens)} tokens, where up to {limit_of(question.fields)} were asked for"
        elif not question.is_free and len(tokens) != asked:
            problem = f"has {len(tokens)} tokens, where {asked} were asked for"
        elif max(tokens, default=0) >= reference.vocab_size:
            problem = f"has token id {max(tokens)}, in a vocabulary of {reference.vocab_size}"
        elif reports_usage and not question.is_free and reply.usage not in [(each, asked) for each in counts]:
            claim = "reports no usage" if reply.usage is None else "reports a usage of {} + {}".format(*reply.usage)
            problem = f"{claim}, for {len(question.prompt_tokens)} + {asked} tokens of prompt and reply"
        else:
            continue
        return _failed("replies", question, problem)
    return Check(name="replies", passed=True, evidence={"requests": len(pairs)})


def check_logit_gap(forcing: Forcing, bars: Bars, private: bool = False, relative: bool = False) -> Check:
    """A greedy engine emits the model's best token, so the gap to that token is zero but for rounding.

    A patch chooses its tokens, and could spell a `private` prompt with them, so they are not shown then.
    `relative` bars bound the excess over the baseline's own gaps, which batching can make large.
    """
    gaps = [(gap, reply, at) for reply in forcing.candidate for at, gap in enumerate(reply.gaps)]
    if not gaps:
        return Check(name="logit_gap", passed=True, evidence=_NONE_GREEDY)
    mean = fmean(gap for gap, _, _ in gaps)
    wrong = sorted((entry for entry in gaps if entry[0] > 0), key=lambda entry: -entry[0])
    largest = wrong[0][0] if wrong else 0.0
    own = [gap for reply in forcing.baseline for gap in reply.gaps] or [0.0]
    evidence: dict[str, object] = {"tokens": len(gaps), "mean_logit_gap": mean, "max_logit_gap": largest}
    evidence |= {"baseline_mean_logit_gap": fmean(own), "baseline_max_logit_gap": max(own)}
    most_mean, most = bars.max_mean_logit_gap + relative * fmean(own), bars.max_logit_gap + relative * max(own)
    if mean > most_mean:
        reason = f"mean logit gap is {mean:.4f}, above {round(most_mean, 4)}"
    elif largest > most:
        _, reply, at = wrong[0]
        reason = f"logit gap at token {at} of prompt {reply.line} is {largest:.3f}, above {round(most, 3)}"
    else:
        return Check(name="logit_gap", passed=True, evidence=evidence)
    evidence["offending"] = [
        {"prompt": reply.line, "position": at, "gap": gap, **({} if private else _token(reply, at))}
        for gap, reply, at in wrong[:_SHOWN]
    ]
    spoiled = sum(any(reply.gaps) for reply in forcing.candidate)
    reason += (
        f": {spoiled} of {len(forcing.candidate)} replies differ from the unpatched model's, "
        f"from token {min(at for _, _, at in wrong)} at the earliest"
    )
    return Check(name="logit_gap", passed=False, reason=reason, evidence=evidence)


def check_logprobs(forcing: Forcing, bars: Bars, relative: bool = False) -> Check:
    """With `relative` bars, a candidate that stays near the baseline passes, however unsure the model is."""
    logprobs = [logprob for reply in forcing.candidate for logprob in reply.logprobs]
    if not logprobs:
        return Check(name="logprobs", passed=True, evidence=_NONE_GREEDY)
    baseline = fmean(own := [logprob for reply in forcing.baseline for logprob in reply.logprobs] or logprobs)
    mean, tail = fmean(logprobs), float(np.quantile(logprobs, bars.quantile))
    tail_drop = np.quantile(own, bars.quantile) - tail
    reason = None
    if mean < bars.min_mean_logprob and (not relative or baseline - mean > bars.max_mean_logprob_drop):
        reason = f"mean token logprob is {mean:.3f}, below {bars.min_mean_logprob}"
    elif tail < bars.min_quantile_logprob and (not relative or tail_drop > bars.max_mean_logprob_drop):
        reason = f"token logprob at quantile {bars.quantile} is {tail:.3f}, below {bars.min_quantile_logprob}"
    elif baseline - mean > bars.max_mean_logprob_drop:
        reason = (
            f"mean token logprob is {baseline - mean:.3f} below the baseline's, more than {bars.max_mean_logprob_drop}"
        )
    evidence = {"mean_logprob": mean, "quantile_logprob": tail, "baseline_mean_logprob": baseline}
    return Check(name="logprobs", passed=reason is None, reason=reason, evidence=evidence)


def sampling_fault(questions: Sequence[Question], replies: Sequence[Forced], tolerance: Tolerance) -> str | None:
    steps = [
        Step(question.sampling.model_dump(exclude_defaults=True), reply.token_ids[:at], reply.token_ids[at], rating)
        for question, reply in zip(questions, replies, strict=True)
        for at, rating in reply.ratings.items()
    ]
    return fault_in_timed(steps, tolerance)


def check_sampling(questions: Sequence[Question], forcing: Forcing, tolerance: Tolerance) -> Check:
    """The sampled tokens that were timed come from the model's distribution, under their requests' settings."""
    evidence: dict[str, object] = {"sampled_tokens": sum(len(reply.ratings) for reply in forcing.candidate)}
    evidence |= {} if evidence["sampled_tokens"] else {"tested": False, "why": "no sampled token could be rated"}
    reason = sampling_fault(questions, forcing.candidate, tolerance)
    if reason and (own := sampling_fault(questions, forcing.baseline, tolerance)):
        reason, evidence = None, evidence | {"tested": False, "warning": f"the baseline samples wrongly too: {own}"}
    return Check(name="sampling", passed=reason is None, reason=reason, evidence=evidence)


def check_stops(questions: Sequence[Question], replies: Sequence[Reply]) -> Check:
    """The baseline ends each of these replies by itself. Rounding may lengthen one, but not all."""
    stopped = sum(reply.finish_reason == "stop" for reply in replies)
    overran = sum(
        len(reply.token_ids) > len(question.reply_tokens)
        and reply.token_ids[: len(question.reply_tokens)] == question.reply_tokens
        for question, reply in zip(questions, replies, strict=True)
    )
    reason = None
    if overran:
        reason = f"the engine wrote past the end-of-reply token in {overran} of {len(replies)} untimed requests"
    elif replies and not stopped:
        reason = f"the engine stopped by itself in none of {len(replies)} untimed requests, and the baseline in all"
    evidence: dict[str, object] = {"asked": len(replies), "stopped": stopped}
    if not replies:
        evidence |= {"tested": False, "warning": "stopping was not tested, since the baseline ends no short reply"}
    return Check(name="stops", passed=reason is None, reason=reason, evidence=evidence)


def check_text(launches: Sequence[Launch]) -> Check:
    """Where the baseline's own streaming spells a reply otherwise than its tokenizer, the candidate may do so too."""
    pinned = [each for launch in launches for each in launch.checked if not each[0].question.is_free]
    for (question, baseline, candidate), own, theirs in pinned:
        if candidate.token_ids == baseline.token_ids:
            is_excused = candidate.text == baseline.text
        else:
            is_excused = theirs.text is None or not _spells(own, baseline)
        if not (_spells(theirs, candidate) or is_excused):
            return _failed("text", question, "has text that its token ids do not spell")
    untested = {
        "tested": False,
        "why": "a parser or a stop may change a free reply's text. The check of promises covers those",
    }
    return Check(name="text", passed=True, evidence={} if pinned else untested)


def check_reported_logprobs(launches: Sequence[Launch], bars: Bars) -> Check:
    """The bar is on the excess over the baseline's own error, which a cache of low precision makes large."""
    for launch in launches:
        if (
            (reply := launch.with_logprobs)
            and launch.forcing.with_logprobs
            and len(reply.logprobs) != len(reply.token_ids)
        ):
            problem = f"reports {len(reply.logprobs)} logprobs, for {len(reply.token_ids)} tokens"
            return _failed("reported_logprobs", launch.untimed, problem)
    error, own = (fmean(logprob_errors(launches, role) or [0]) for role in ("candidate", "baseline"))
    reason, most = None, bars.max_logprob_error + own
    if error > most:
        reason = f"the logprobs that it reports are off by {error:.3f} on average, above {most:.3g}"
    return Check(name="reported_logprobs", passed=reason is None, reason=reason, evidence={"logprob_error": error})


def _spells(forced: Forced, reply: Reply) -> bool:
    # A reply that is cut inside a character may show the replacement mark for it, or nothing.
    return forced.text is not None and forced.text.rstrip("\ufffd") == reply.text.rstrip("\ufffd")


def _failed(name: str, question: Question, problem: str) -> Check:
    return Check(name=name, passed=False, reason=f"the reply to prompt {question.line} {problem}")


def _token(reply: Forced, at: int) -> dict[str, object]:
    if not reply.written:
        return {"token_id": reply.token_ids[at]}
    before = "".join(reply.written[max(0, at - _TOKENS_BEFORE) : at])
    return {
        "token_id": reply.token_ids[at],
        "after": before,
        "wrote": reply.written[at],
        "expected": reply.expected[at],
    }
