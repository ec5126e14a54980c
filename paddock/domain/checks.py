"""The outcome of one check, on either track."""

from typing import Any

from paddock.domain.frozen import Frozen


class Check(Frozen):
    """What one gate, or one of a seat's checks, found."""

    name: str
    passed: bool
    reason: str | None = None
    evidence: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
