"""A part of a long list."""

from typing import Generic, TypeVar

from paddock.domain.frozen import Frozen

Item = TypeVar("Item")


class Page(Frozen, Generic[Item]):
    """One page of a list. `total` counts the whole list."""

    items: tuple[Item, ...]
    total: int
    offset: int
    limit: int
