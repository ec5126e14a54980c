"""The platform's wall clock."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
