"""Real text for prompts of which a trace gives only the lengths."""

import hashlib
import struct
from collections.abc import Callable
from pydoc_data.topics import topics

from paddock.domain.traffic.request import Request


class Filler:
    """Cuts prompts from the paragraphs of Python's language reference, which every installation has."""

    def __init__(self, tokenize: Callable[[str], list[int]]) -> None:
        paragraphs = (" ".join(each.split()) for _, topic in sorted(topics.items()) for each in topic.split("\n\n"))
        self._text = tokenize("\n\n".join(dict.fromkeys(each for each in paragraphs if each.endswith("."))))
        self._words = sorted(set(self._text))

    def fill(self, request: Request, number: int, salt: str) -> list[int]:
        """The prompt's tokens. Equal blocks are equal under one `salt`, and the rest is this `number`'s alone."""
        tokens: list[int] = []
        for block, length in request.blocks():
            tokens += self._passage(f"{salt} block {block}", length)
        return tokens + self._passage(f"{salt} request {number}", (request.input_length or 0) - len(tokens))

    def _passage(self, name: str, length: int) -> list[int]:
        tokens: list[int] = []
        while len(tokens) < length:
            start, *drawn = struct.unpack("<4Q", hashlib.sha256(f"{name} {len(tokens)}".encode()).digest())
            # A trace has more blocks than the text has places to start, so three drawn tokens tell them apart.
            tokens += [self._words[each % len(self._words)] for each in drawn]
            tokens += self._text[(at := start % len(self._text)) : at + length]
        return tokens[:length]
