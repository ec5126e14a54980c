"""A reward model's or a judge's opinion of replies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine
from paddock.adapters.engines.server import Tokens
from paddock.domain.arena.checkpoint import Checkpoint
from paddock.domain.arena.conversation import ChatRequest, Turn
from paddock.domain.arena.prompt import defused
from paddock.domain.arena.submission import Formatter
from paddock.services.arena.prompts import chat_tokens, formatted


@dataclass(frozen=True)
class Scorer:
    """A reward model or a judge on its engine. `limit` is the longest input, in tokens."""

    engine: Engine
    checkpoint: Checkpoint
    limit: int
    formatter: Formatter = field(default_factory=Formatter)

    def scores(self, request: ChatRequest, replies: Sequence[str]) -> list[float]:
        """Each reply's score, where higher is better. Of several labels, the last is the good one."""
        said = [Turn(sender=request.bot_name, message=reply) for reply in replies]
        answered = [request.model_copy(update={"chat_history": (*request.chat_history, turn)}) for turn in said]
        answered = [defused(each, self.checkpoint.special_tokens) for each in answered]
        is_cross_encoder = not self.checkpoint.kv_bytes_per_token and len(self.checkpoint.labels) == 1
        if is_cross_encoder and self.formatter.uses_chat_template:
            texts = [each.chat_history[-1].message or "." for each in answered]
            return control.score_pairs(self.engine, answered[0].last_message or ".", texts, self.limit // 2)
        logits = control.classify(self.engine, [self._tokens(each) for each in answered], logits=True)
        return [row[-1] - (row[0] if len(row) > 1 else 0) for row in logits]

    def _tokens(self, answered: ChatRequest) -> Tokens:
        if self.formatter.uses_chat_template and self.checkpoint.has_chat_template:
            return chat_tokens(self.engine, answered, self.formatter.truncate_by_message, self.limit, answered=True)
        # The conversation ends with the reply, and nobody is about to speak.
        formatter = Formatter(response_template="") if self.formatter.uses_chat_template else self.formatter
        return formatted(self.engine, answered, formatter, self.limit)[1]
