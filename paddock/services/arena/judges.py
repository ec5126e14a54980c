"""An arena's judge: a reward model, or a chat model that is served here or at a URL."""

from collections.abc import Callable
from functools import partial

from paddock.adapters import chat_api
from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.judge_prompt import VERDICTS, Verdict, judge_messages, outcome_of, read_verdict
from paddock.domain.arena.records import Arena, Outcome
from paddock.domain.arena.settings import Judge
from paddock.domain.arena.transcript import SIDES, Conversation
from paddock.domain.errors import Refused
from paddock.domain.text import quoted
from paddock.services.arena.engines import limits, running_engine
from paddock.services.arena.prompts import templated
from paddock.services.arena.scoring import Scorer
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform


def served_judge(arena: Arena) -> list[Checkpoint]:
    """The weights that need an engine for the arena's judge to vote."""
    return [arena.pinned["judge"]] if "judge" in arena.pinned else []


def decide(platform: Platform, arena: Arena, said: Conversation) -> Outcome:
    """The judge's vote. Raises `Refused`, with the cause, where it has none."""
    if (judge := arena.settings.judge) is None:
        raise Refused(f"The arena {arena.name} has no judge.")
    if said.replies("a") == said.replies("b"):
        return "tie"
    if judge.url is not None:
        return _in_both_orders(partial(_at_url, judge, judge.url, said))
    checkpoint = arena.pinned["judge"]
    with sharing(platform, [checkpoint], wait=True):
        engine, limit = running_engine(platform, checkpoint), limits(platform).context_of(checkpoint)
        if checkpoint.kind == "generate":
            return _in_both_orders(partial(_served, judge, engine, checkpoint, limit, said))
        scorer = Scorer(engine, checkpoint, limit)
        a, b = (scorer.scores(said.as_asked(side), said.replies(side)[-1:])[0] for side in SIDES)
    return "tie" if a == b else "model_a" if a > b else "model_b"


def _in_both_orders(ask: Callable[[bool], Verdict]) -> Outcome:
    return outcome_of(ask(False), ask(True))


def _at_url(judge: Judge, url: str, said: Conversation, swapped: bool) -> Verdict:
    asked = {"model": judge.repo, "messages": judge_messages(said, judge.rubric, swapped)}
    try:
        answer, is_cut, *_ = chat_api.complete(url, judge.key_env, asked | {"temperature": 0})
    except Refused as refusal:
        if "temperature" not in str(refusal):
            raise
        # Reasoning models take only their own.
        answer, is_cut, *_ = chat_api.complete(url, judge.key_env, asked)
    if is_cut:
        raise Refused("Its answer was cut short.")
    if (verdict := read_verdict(answer)) is None:
        raise Refused(f"Its answer does not end in a line with only A, B or tie: {quoted(answer.strip()[-60:])}.")
    return verdict


def _served(
    judge: Judge, engine: Engine, checkpoint: Checkpoint, limit: int, said: Conversation, swapped: bool
) -> Verdict:
    """The model may write only the first token of a verdict, so even a small one gives a readable answer."""
    kept = earlier = len(said.request.chat_history)
    while True:
        prompt = templated(
            engine, judge_messages(said, judge.rubric, swapped, checkpoint.special_tokens, earlier - kept)
        )
        if len(prompt) < limit:
            break
        if not (kept := kept // 2):
            raise Refused(f"The replies and the rubric take {len(prompt):,} tokens, and its context has {limit:,}.")
    verdicts = {control.tokenize_text(engine, verdict, special=False)[0]: verdict for verdict in VERDICTS}
    if len(verdicts) < len(VERDICTS):
        raise Refused("Its tokenizer starts A, B and tie with the same token.")
    return verdicts[control.likeliest(engine, prompt, list(verdicts))]
