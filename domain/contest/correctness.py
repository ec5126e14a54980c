"""Whether the candidate gave the model's real answers."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from domain.contest.manifest import Bars
from domain.contest.measurements import Forcing, Launch, Question, Reference
from domain.contest.stages import Check
from domain.stream import Reply


def check_replies(launches: Sequence[Launch], reference: Reference) -> Check:
    """Each timed reply has the length asked for, and real tokens. Only then can it be teacher-forced."""
    timed = [
        (question, pair)
        for launch in launches
        for question, pair in zip(reference.questions, launch.pairs, strict=True)
    ]
    for question, pair in timed:
        tokens, asked = pair.candidate.token_ids, len(question.reply_tokens)
        if len(tokens) != asked:
            problem = f"has {len(tokens)} tokens, where {asked} were asked for"
        elif max(tokens) >= reference.vocab_size:
            problem = f"has token id {max(tokens)}, in a vocabulary of {reference.vocab_size}"
        elif tokens == pair.baseline.token_ids and pair.candidate.text != pair.baseline.text:
            problem = "has the baseline's tokens, but other text"
        else:
            continue
        return Check(name="replies", passed=False, reason=f"the reply to prompt {question.line} {problem}")
    return Check(name="replies", passed=True, evidence={"requests": len(timed)})


def check_logit_gap(forcing: Forcing, bars: Bars) -> Check:
    """A greedy engine emits the model's best token, so the gap to that token is zero but for rounding."""
    gaps = [(gap, reply, at) for reply in forcing.candidate for at, gap in enumerate(reply.gaps)]
    mean = fmean(gap for gap, _, _ in gaps)
    largest, reply, at = max(gaps, key=lambda entry: entry[0])
    evidence: dict[str, object] = {"tokens": len(gaps), "mean_logit_gap": mean, "max_logit_gap": largest}
    if largest > 0:
        evidence["worst"] = {"prompt": reply.line, "position": at, "token_id": reply.token_ids[at]}
    reason = None
    if mean > bars.max_mean_logit_gap:
        reason = f"mean logit gap is {mean:.4f}, above {bars.max_mean_logit_gap}"
    elif largest > bars.max_logit_gap:
        reason = f"logit gap at token {at} of prompt {reply.line} is {largest:.3f}, above {bars.max_logit_gap}"
    return Check(name="logit_gap", passed=reason is None, reason=reason, evidence=evidence)


def check_logprobs(forcing: Forcing, bars: Bars) -> Check:
    logprobs = [logprob for reply in forcing.candidate for logprob in reply.logprobs]
    baseline = fmean(logprob for reply in forcing.baseline for logprob in reply.logprobs)
    mean, tail = fmean(logprobs), float(np.quantile(logprobs, bars.quantile))
    reason = None
    if mean < bars.min_mean_logprob:
        reason = f"mean token logprob is {mean:.3f}, below {bars.min_mean_logprob}"
    elif tail < bars.min_quantile_logprob:
        reason = f"token logprob at quantile {bars.quantile} is {tail:.3f}, below {bars.min_quantile_logprob}"
    elif baseline - mean > bars.max_mean_logprob_drop:
        reason = (
            f"mean token logprob is {baseline - mean:.3f} below the baseline's, more than {bars.max_mean_logprob_drop}"
        )
    evidence = {"mean_logprob": mean, "quantile_logprob": tail, "baseline_mean_logprob": baseline}
    return Check(name="logprobs", passed=reason is None, reason=reason, evidence=evidence)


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
    return Check(
        name="stops", passed=reason is None, reason=reason, evidence={"asked": len(replies), "stopped": stopped}
    )
