"""A model judge votes where there are no people yet, or on people's battles, to be compared with them."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import sqlalchemy as sa

from paddock.adapters import chat_api
from paddock.adapters.clock import now
from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine
from paddock.adapters.ledger import models, open_battles, votes
from paddock.adapters.load import closed_loop
from paddock.domain.arena.capacity import same_tensors
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.judge_prompt import VERDICTS, Verdict, judge_messages, read_verdict
from paddock.domain.arena.records import Arena, Model, Outcome, Vote
from paddock.domain.arena.settings import Judge
from paddock.domain.arena.transcript import SIDES, Conversation
from paddock.domain.errors import PaddockError, PlatformFault, Refused
from paddock.domain.names import MAX_LABEL
from paddock.domain.text import quoted
from paddock.services.arena import battles
from paddock.services.arena.arenas import conversations, list_arenas
from paddock.services.arena.engines import WillNotStart, limits, running_engine, start_engines
from paddock.services.arena.replies import Responder, Scorer, templated
from paddock.services.arena.votes import record_votes
from paddock.services.exclusive_use import sharing
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

BATCH = 16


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
    """A side wins only if it is chosen in both orders."""
    verdicts = ask(False), ask(True)
    return "model_a" if verdicts == ("A", "B") else "model_b" if verdicts == ("B", "A") else "tie"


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
        messages = judge_messages(said, judge.rubric, swapped, checkpoint.special_tokens, earlier - kept)
        if len(prompt := templated(engine, messages)) < limit:
            break
        if not (kept := kept // 2):
            raise Refused(f"The replies and the rubric take {len(prompt):,} tokens, and its context has {limit:,}.")
    verdicts = {control.tokenize_text(engine, verdict, special=False)[0]: verdict for verdict in VERDICTS}
    if len(verdicts) < len(VERDICTS):
        raise Refused("Its tokenizer starts A, B and tie with the same token.")
    return verdicts[control.likeliest(engine, prompt, list(verdicts))]


def judgeable(arena: Arena, active: Sequence[Model]) -> list[Model]:
    """The deployed models that the judge may vote on. It never votes on replies that its own weights picked."""
    own = (model for model in active if model.arena == arena.name and model.status == "deployed")
    return [model for model in own if arena.settings.judge and not _picked_by_judge(arena, model)]


def short_of_battles(db: sa.Connection, arena: Arena, active: Sequence[Model]) -> list[Model]:
    """The models that need more battles. People's votes count too, so the judge stops as they arrive."""
    if len(rivals := judgeable(arena, active)) < 2 or arena.settings.judge is None:
        return []
    fought: Counter[str] = Counter()
    for judged_by in ("model", "people"):
        for pair, count in open_battles.met(db, arena.name, judged_by, [model.id for model in rivals]).items():
            fought.update(dict.fromkeys(pair, count))
    return [model for model in rivals if fought[model.id] < arena.settings.judge.battles_per_model]


def judge_battles(platform: Platform) -> dict[str, int]:
    """Judges one batch in each arena that needs it, and returns their sizes. A failure holds up nothing else."""
    judged, broken, faults = {}, dict[str, str](), []
    for arena in list_arenas(platform):
        while arena.name not in judged:
            with platform.ledger.read() as db:
                active = [model for model in models.with_status(db, "deployed") if model.id not in broken]
                if not short_of_battles(db, arena, active):
                    break
            try:
                if count := _judge(platform, arena, judgeable(arena, active), broken):
                    judged[arena.name] = count
            except PlatformFault as fault:
                faults.append(str(fault))
                break
    faults += [f"{name} gave no reply. {cause}" for name, cause in broken.items()]
    if faults and not judged:
        raise PlatformFault(" ".join(faults))
    return judged


def unjudged_votes(platform: Platform, arena: Arena, count: int) -> list[Vote]:
    """A random sample of people's battles, on which the judge can vote too."""
    if arena.settings.judge is None:
        raise Refused(f"The arena {arena.name} has no judge. Name one under [judge] in an arena's settings.")
    if not arena.settings.keep_conversations:
        raise Refused(f"The arena {arena.name} keeps no conversations, so a judge cannot read people's battles.")
    with platform.ledger.read() as db:
        own_picks = [model.id for model in models.of_arena(db, arena.name) if _picked_by_judge(arena, model)]
        return list({vote.conversation: vote for vote in votes.unjudged(db, arena.name, count, own_picks)}.values())


def judge_again(platform: Platform, arena: Arena, peoples: Sequence[Vote]) -> int:
    """Has the judge vote on people's battles, and returns how many got a vote. Its engine must be running."""
    judged = 0
    said = (platform.objects.load(Conversation, str(vote.conversation)) for vote in peoples)
    for at, outcome in _verdicts(platform, arena, said):
        own = {"outcome": outcome, "source": "model_judged", "voter": _name(arena), "voted_at": now(), "comment": None}
        with platform.ledger.write() as db:
            judged += len(record_votes(db, [peoples[at].but(**own)]))
    return judged


def _judge(platform: Platform, arena: Arena, rivals: Sequence[Model], broken: dict[str, str]) -> int:
    """Judges one batch, and returns its size. Each model that fails is added to `broken`, with the cause."""
    prompts = conversations(platform, arena.settings.prompts)
    pairs = list(islice(battles.pairs(platform, arena, rivals, "model"), BATCH))
    requests = [random.choice(prompts)[1] for _ in pairs]
    served = [*served_judge(arena), *(each for pair in pairs for model in pair for each in model.facts.served)]
    try:
        start_engines(platform, served)
    except WillNotStart as failure:
        if not (affected := [model.id for model in rivals if failure.checkpoint in model.facts.served]):
            raise
        broken.update(dict.fromkeys(affected, str(failure)))
        return 0

    def reply(turn: tuple[Model, ChatRequest]) -> str | None:
        try:
            return Responder(platform, turn[0]).reply(turn[1]).model_output
        except PaddockError as error:
            broken[turn[0].id] = str(error)
            return None

    turns = [(model, request) for pair, request in zip(pairs, requests, strict=True) for model in pair]
    with sharing(platform, served, wait=True):
        replies, judged = closed_loop(reply, turns, len(turns)), 0
    fought = [
        (pair, Conversation(request=request, reply_a=reply_a, reply_b=reply_b))
        for pair, request, reply_a, reply_b in zip(pairs, requests, replies[::2], replies[1::2], strict=True)
        if reply_a is not None and reply_b is not None
    ]
    for at, outcome in _verdicts(platform, arena, (said for _, said in fought)):
        battles.vote(platform, battles.open_battle(platform, arena, "model", *fought[at]).id, outcome, _name(arena))
        judged += 1
    log.info("%s judged %d battles in %s", _name(arena), judged, arena.name)
    return judged


def _verdicts(platform: Platform, arena: Arena, said: Iterable[Conversation]) -> Iterator[tuple[int, Outcome]]:
    """The judge's votes, each with its battle's position. It is a fault if there are battles, and none gets one."""
    causes, voted = [], False
    for at, each in enumerate(said):
        try:
            outcome, voted = decide(platform, arena, each), True
        except Refused as refusal:
            causes.append(str(refusal))
            log.warning("%s gave no vote on a battle. %s", _name(arena), refusal)
            if not voted and len(causes) == BATCH:
                break
        else:
            yield at, outcome
    if causes and not voted:
        raise PlatformFault(f"The judge of {arena.name} gave no vote on any of {len(causes)} battles. {causes[-1]}")


def _name(arena: Arena) -> str:
    return arena.settings.judge.repo[-MAX_LABEL:] if arena.settings.judge else ""


def _picked_by_judge(arena: Arena, model: Model) -> bool:
    return any(model.facts.picker and same_tensors(model.facts.picker, judge) for judge in served_judge(arena))
