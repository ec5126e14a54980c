"""A reward model's or a judge's opinion of replies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from domain.arena.checkpoint import Checkpoint
from domain.arena.conversation import ChatRequest, Turn
from domain.arena.prompt import chat_messages, defused, format_prompt
from domain.arena.submission import Formatter
from resources.engines import control
from resources.engines.engine import Engine


@dataclass(frozen=True)
class Scorer:
    """`limit` is the longest input, in tokens."""

    engine: Engine
    checkpoint: Checkpoint
    limit: int
    formatter: Formatter = field(default_factory=Formatter)

    def scores(self, request: ChatRequest, replies: Sequence[str]) -> list[float]:
        """Higher is better. With several labels, the last is the good one."""
        answered = [
            defused(
                request.model_copy(
                    update={"chat_history": (*request.chat_history, Turn(sender=request.bot_name, message=reply))}
                ),
                self.checkpoint.special_tokens,
            )
            for reply in replies
        ]
        is_cross_encoder = not self.checkpoint.kv_bytes_per_token and len(self.checkpoint.labels) == 1
        if is_cross_encoder and self.formatter.uses_chat_template:
            texts = [each.chat_history[-1].message or "." for each in answered]
            return control.score_pairs(self.engine, answered[0].last_message or ".", texts, self.limit // 2)
        logits = control.classify(self.engine, [self._tokens(each) for each in answered], logits=True)
        return [row[-1] - (row[0] if len(row) > 1 else 0) for row in logits]

    def _tokens(self, answered: ChatRequest) -> control.Tokens:
        def chat(messages: control.Messages) -> control.Tokens:
            return control.tokenize_chat(self.engine, messages, answered=True)

        if self.formatter.uses_chat_template and self.checkpoint.has_chat_template:
            return chat(chat_messages(answered, self.formatter.truncate_by_message, self.limit, lambda m: len(chat(m))))
        # The conversation ends with the reply, and nobody is about to speak.
        formatter = self.formatter if self.formatter.response_template is not None else Formatter(response_template="")
        text = format_prompt(answered, formatter, self.limit, lambda t: len(control.tokenize_text(self.engine, t)))
        return control.tokenize_text(self.engine, text)
