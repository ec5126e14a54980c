"""How much of each prompt a prefix cache would already hold."""

from collections.abc import Hashable, Iterable, Sequence

Block = tuple[Hashable, int]
"""What tells a block from the others, and its number of tokens."""

# vLLM's on a GPU.
BLOCK_TOKENS = 16


def blocks_of(tokens: Sequence[Hashable]) -> list[Block]:
    ends = range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS)
    return [(tuple(tokens[end - BLOCK_TOKENS : end]), BLOCK_TOKENS) for end in ends]


class PrefixCache:
    """A cache without limit. Prompts are numbered from 0 as they are added, and `reused` counts their cached tokens."""

    def __init__(self) -> None:
        self._held, self._added, self.reused = dict[int, tuple[int, int]](), 0, 0

    def add(self, blocks: Iterable[Block]) -> tuple[int, ...]:
        """The earlier prompts that brought this one's blocks. Each shares a longer prefix than the one before it."""
        prefix, sharers = 0, dict[int, None]()
        for block, length in blocks:
            held, first = self._held.get(prefix := hash((prefix, block)), (0, self._added))
            self._held[prefix] = (max(length, held), first)
            self.reused += min(length, held)
            sharers |= {first: None} if held else {}
        self._added += 1
        return tuple(sharers)
