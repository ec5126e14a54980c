"""One line of a submission's log, on either track."""

from datetime import datetime
from typing import Any

from paddock.domain.frozen import Frozen


class StageEvent(Frozen):
    submission_id: str
    stage: str
    passed: bool
    at: datetime
    round_id: str | None = None
    reason: str | None
    evidence: dict[str, Any]
