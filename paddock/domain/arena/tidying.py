"""A reply's text without special tokens or space at its ends, whole or while it is being written."""

from collections.abc import Sequence


def tidy(text: str, special_tokens: Sequence[str]) -> str:
    for token in special_tokens:
        text = text.replace(token, "")
    return text.strip()


class Tidier:
    """Gives out text once nothing that follows can change it, so that the pieces add up to the tidy whole."""

    def __init__(self, special_tokens: Sequence[str]) -> None:
        self._special, self._text, self._given = special_tokens, "", 0
        self._starts = {token[:end] for token in special_tokens for end in range(1, len(token))}
        self._longest = max(map(len, self._starts), default=0)

    def add(self, piece: str) -> str:
        self._text += piece
        begun = (size for size in range(self._longest, 0, -1) if self._text[-size:] in self._starts)
        return self._new(self._text[: max(0, len(self._text) - next(begun, 0))])

    def rest(self) -> str:
        return self._new(self._text)

    def _new(self, settled: str) -> str:
        new = tidy(settled, self._special)[self._given :]
        self._given += len(new)
        return new
