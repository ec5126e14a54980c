"""A stage and its evidence, for people."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

_INDENT = " " * 40
_SHOWN_APART = ("passed", "log_tail", "behaviours", "warning")


def stage_line(stage: str, state: str, at: datetime | None, evidence: Mapping[str, Any]) -> str:
    start = f"  {stage:15}{state.replace('failed', 'FAILED'):8}{f'{at:%m-%d %H:%M:%S}' if at else '':15}"
    return (start + f"\n{_INDENT}".join(_evidence(evidence))).rstrip()


def _evidence(evidence: Mapping[str, Any]) -> Iterator[str]:
    for name, found in evidence.items():
        failed = isinstance(found, Mapping) and found.get("passed") is False
        if name != "log_tail":
            yield f"{name}: {'FAILED ' if failed else ''}{_brief(found) or ('' if failed else 'passed')}".rstrip()


def _brief(value: Any, depth: int = 0) -> str:
    if isinstance(value, Mapping):
        shown = {key: item for key, item in value.items() if key not in _SHOWN_APART and item != []}
        text = ", ".join(f"{key}={_brief(item, depth + 1)}" for key, item in shown.items())
        return f"({text})" if depth else text
    if isinstance(value, list):
        return " ".join([*(_brief(item, depth + 1) for item in value[:5]), *(["..."] if len(value) > 5 else [])])
    return f"{value:.{0 if abs(value) >= 100 else 4}f}" if isinstance(value, float) else str(value)
