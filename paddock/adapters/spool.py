"""A list that lies in a temporary file, so that a long run's memory does not grow with it."""

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


class Spool(Sequence[Item]):
    """Its items are in the order of their `keys` once it is sorted. `size` is in bytes."""

    def __init__(self) -> None:
        self._file, self._starts, self.keys, self.size = tempfile.TemporaryFile(), array("q"), array("d"), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, item: Item, key: float = 0) -> None:
        self.keys.append(key)
        self._starts.append(self._file.seek(0, os.SEEK_END))
        self.size += self._file.write(pickle.dumps(item))

    def sort(self) -> None:
        keys, starts = zip(*sorted(zip(self.keys, self._starts, strict=True)), strict=True) if self else ((), ())
        self.keys, self._starts = array("d", keys), array("q", starts)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        self._file.seek(self._starts[at])
        return pickle.load(self._file)
