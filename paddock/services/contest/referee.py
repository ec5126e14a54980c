"""What unpatched vLLM says: its own replies to a round's prompts, and how it rates a candidate's."""

from collections.abc import Sequence
from functools import cache

from paddock.adapters.engines.engine import Engine
from paddock.adapters.hardware import this_machine
from paddock.adapters.hub import Vocabulary
from paddock.adapters.vllm import control, logs
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw, Forced, Forcing, Launch, Mode, Question, Reference, audited, timed
from paddock.domain.workload import Message, Prompt
from paddock.services.contest.engines import baseline_at_work
from paddock.services.contest.window_referee import WindowWriter, rate_replies
from paddock.services.platform import Platform

# Questions with short answers, for checking that an engine still stops by itself.
STOP_PROMPTS = (
    "What is the capital of Japan? Answer in one sentence.",
    "What is 3 + 4? Give only the number.",
    "Say hello.",
)
STOP_TOKENS = 24
# A candidate may need somewhat more memory than the baseline.
ROOM_FOR_A_CANDIDATE = 1.25


def answer_prompts(
    platform: Platform, referee: Engine, manifest: Manifest, drawn: Draw, model: Vocabulary | None = None
) -> Reference:
    """`model` replaces the manifest's, for a server whose files are not at hand."""
    weights = model or platform.hub.weights(manifest.model.repo, manifest.model.revision, tensors=False)

    def tokenize(prompt: Prompt) -> control.Tokens:
        if weights.has_chat_template:
            return control.tokenize_chat(referee, [message.model_dump() for message in prompt.messages])
        return control.tokenize_text(referee, prompt.text)

    def ask(prompts: Sequence[Prompt], opening: int, max_tokens: int) -> list[tuple[Question, bool]]:
        whole = [tokenize(prompt) for prompt in prompts]
        # The chat template can push a prompt that fitted over the limit.
        asked = [tokens[-manifest.prompt_room :] for tokens in whole]
        if opening:
            # Answers that were stored for the pool's prompts do not fit these.
            openings = control.random_openings(referee, asked, opening)
            asked = [(*tokens, *start) for tokens, start in zip(asked, openings, strict=True)]
        replies = control.greedy_replies(referee, asked, max_tokens)
        cut = [len(tokens) > manifest.prompt_room for tokens in whole]
        return [
            (Question(line=p.line or None, prompt_tokens=tokens, truncated=is_cut, reply_tokens=reply), stopped)
            for p, tokens, is_cut, (reply, stopped) in zip(prompts, asked, cut, replies, strict=True)
        ]

    workload = manifest.workload
    short = [Prompt(line=0, messages=(Message(role="user", content=text),)) for text in STOP_PROMPTS]
    with baseline_at_work(referee):
        questions, windows = WindowWriter(referee, manifest, weights).write(drawn)
        questions += tuple(each for each, _ in ask(drawn.prompts, workload.opening_tokens, workload.max_tokens))
        return Reference(
            questions=questions,
            windows=windows,
            prefix_reuse=drawn.prefix_reuse,
            hardware=None if platform.site.has_gpus else this_machine(),
            stop_questions=tuple(question for question, stopped in ask(short, 0, STOP_TOKENS) if stopped),
            warm_up_tokens=control.tokenize_text(referee, "Once upon a time"),
            vocab_size=weights.vocab_size,
            mode=_mode(platform, referee, manifest),
            placement=referee.placement,
            has_chat_template=weights.has_chat_template,
            step_tokens=logs.step_tokens(said := referee.log()),
            cache_tokens=logs.cache_tokens(said),
        )


def force_replies(
    referee: Engine, launches: Sequence[Launch], reference: Reference, manifest: Manifest | None = None
) -> Forcing:
    if manifest and manifest.traffic:
        with baseline_at_work(referee):
            return rate_replies(referee, launches, reference, manifest)

    @cache
    def force(question: Question, tokens: control.Tokens) -> Forced:
        rated = control.teacher_force(referee, question.prompt_tokens, tokens)
        return Forced(
            line=question.line,
            token_ids=tokens,
            logprobs=tuple(own.logprob for own, _ in rated),
            gaps=tuple(best.logprob - own.logprob for own, best in rated),
            written=tuple(own.text for own, _ in rated),
            expected=tuple(best.text for _, best in rated),
            text=control.spell(referee, question.prompt_tokens, tokens),
        )

    pairs = timed(launches, reference)
    with baseline_at_work(referee):
        return Forcing(
            baseline=tuple(force(question, pair.baseline.token_ids) for question, pair in pairs),
            candidate=tuple(force(question, pair.candidate.token_ids) for question, pair in pairs),
            audits=tuple(force(question, reply.token_ids) for question, reply in audited(launches, reference)),
        )


def _mode(platform: Platform, running: Engine, manifest: Manifest) -> Mode:
    if manifest.timing.mode != "auto":
        return manifest.timing.mode
    if platform.site.has_gpus:
        return "bracketed"
    needed = ROOM_FOR_A_CANDIDATE * running.memory_bytes
    if platform.device.free_memory_bytes <= needed:
        # Or the first candidate could choose the mode for its rivals, by the memory that it takes.
        platform.engines.stop_those_ahead()
    return "turns" if platform.device.free_memory_bytes > needed else "bracketed"
