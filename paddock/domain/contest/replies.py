"""Whether the candidate's replies are whole, and say the truth about their own tokens."""

from collections.abc import Sequence
from statistics import fmean

from paddock.domain.checks import Check
from paddock.domain.contest.manifest import Bars
from paddock.domain.contest.measurements import Forced, Forcing, Launch, Question, Reference, audited, timed
from paddock.domain.stream import Reply


def check_replies(launches: Sequence[Launch], reference: Reference) -> Check:
    """Each reply has the length asked for, real tokens and a true count of them. Only then is it teacher-forced."""
    pairs = timed(launches, reference)
    reports_usage = any(pair.baseline.usage for _, pair in pairs)
    for question, reply in [*((question, pair.candidate) for question, pair in pairs), *audited(launches, reference)]:
        tokens, asked = reply.token_ids, question.reply_length
        if len(tokens) != asked:
            problem = f"has {len(tokens)} tokens, where {asked} were asked for"
        elif max(tokens) >= reference.vocab_size:
            problem = f"has token id {max(tokens)}, in a vocabulary of {reference.vocab_size}"
        elif reports_usage and reply.usage != (len(question.prompt_tokens), asked):
            claim = "reports no usage" if reply.usage is None else "reports a usage of {} + {}".format(*reply.usage)
            problem = f"{claim}, for {len(question.prompt_tokens)} + {asked} tokens of prompt and reply"
        else:
            continue
        return _failed("replies", question, problem)
    return Check(name="replies", passed=True, evidence={"requests": len(pairs)})


def check_text(launches: Sequence[Launch], reference: Reference, forcing: Forcing) -> Check:
    """Where vLLM's own streaming spells a reply otherwise than its tokenizer, the candidate may do so too."""
    for (question, pair), own, theirs in zip(
        timed(launches, reference), forcing.baseline, forcing.candidate, strict=True
    ):
        if pair.candidate.token_ids == pair.baseline.token_ids:
            is_true = pair.candidate.text == pair.baseline.text or _spells(theirs, pair.candidate)
        else:
            is_true = theirs.text is None or _spells(theirs, pair.candidate) or not _spells(own, pair.baseline)
        if not is_true:
            return _failed("text", question, "has text that its token ids do not spell")
    return Check(name="text", passed=True)


def check_reported_logprobs(launches: Sequence[Launch], reference: Reference, forcing: Forcing, bars: Bars) -> Check:
    errors: list[float] = []
    for (question, reply), forced in zip(audited(launches, reference), forcing.audits, strict=True):
        if len(reply.logprobs) != len(reply.token_ids):
            problem = f"reports {len(reply.logprobs)} logprobs, for {len(reply.token_ids)} tokens"
            return _failed("reported_logprobs", question, problem)
        errors += [abs(claimed - real) for claimed, real in zip(reply.logprobs, forced.logprobs, strict=True)]
    error, reason = fmean(errors or [0]), None
    if error > bars.max_logprob_error:
        reason = f"the logprobs that it reports are off by {error:.3f} on average, above {bars.max_logprob_error}"
    return Check(name="reported_logprobs", passed=reason is None, reason=reason, evidence={"logprob_error": error})


def _spells(forced: Forced, reply: Reply) -> bool:
    # A reply that is cut inside a character may show the replacement mark for it, or nothing.
    return forced.text is not None and forced.text.rstrip("\ufffd") == reply.text.rstrip("\ufffd")


def _failed(name: str, question: Question, problem: str) -> Check:
    return Check(name=name, passed=False, reason=f"the reply to prompt {question.line} {problem}")
