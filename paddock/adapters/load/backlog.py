"""The messages that are still to be sent. Only the next few exist, so that a long trace takes little memory."""

from collections.abc import Iterable, Mapping, Sequence
from heapq import heappush

_AHEAD = 64
Unsent = tuple[float, int, float, bytes]
"""A message's rank, number, earliest second and bytes. In a closed loop ranks are equal, so a next turn goes first."""


class Backlog:
    """`ready` is a heap of the messages that wait for no other. It is empty only if there is none."""

    def __init__(self, messages: Iterable[bytes], due_s: Sequence[float] | None, follows: Mapping[int, int]) -> None:
        self._coming, self._due_s, self._follows = enumerate(messages), due_s, follows
        self.ready, self._held, self._unended = list[Unsent](), dict[int, Unsent](), set[int]()
        self.make(_AHEAD)

    def make(self, enough: int) -> bool:
        """Makes messages until `enough` are ready, or a few dozen are. Says whether it made any."""
        before = len(self._unended)
        while len(self.ready) < min(enough, _AHEAD) and (coming := next(self._coming, None)):
            number, message = coming
            due_s = self._due_s[number] if self._due_s else 0
            if (earlier := self._follows.get(number, -1)) in self._unended:
                self._held[earlier] = (due_s, number, due_s, message)
            else:
                heappush(self.ready, (due_s, number, due_s, message))
            self._unended.add(number)
        return len(self._unended) > before

    def end(self, number: int, ended_s: float) -> None:
        self._unended.remove(number)
        if number in self._held:
            due_s, following, _, message = self._held.pop(number)
            heappush(self.ready, (max(due_s, ended_s) if self._due_s else 0, following, max(due_s, ended_s), message))
