"""Tells the webhook of verdicts, changes of the lead and failures: each at least once, and each kind in order."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from paddock.adapters.ledger import counters, monitoring
from paddock.adapters.locks import Taken
from paddock.adapters.webhook import Webhook
from paddock.services.platform import Platform

AT_ONCE, MOST_SECONDS = 200, 30


def deliver(platform: Platform) -> int:
    """Sends the new notices, and returns their number. Events from before the webhook was set are not sent."""
    if (webhook := Webhook.from_environment()) is None:
        return 0
    sent, ends = 0, time.monotonic() + MOST_SECONDS
    with suppress(Taken), platform.locks.held("webhook", wait=False):
        for kind, seen in last_sent(platform).items():
            with platform.ledger.read() as db:
                rows = monitoring.after(db, kind, seen, AT_ONCE)
            for row in (row for row in rows if time.monotonic() < ends):
                webhook.post(to_json(_notice(kind, row)))
                with platform.ledger.write() as db:
                    counters.save(db, f"webhook/{kind}", row["id"])
                sent += 1
    return sent


def are_waiting(platform: Platform) -> bool:
    """Whether `deliver` has anything to do."""
    if Webhook.from_environment() is None:
        return False
    with platform.ledger.read() as db:
        sent = {kind: counters.find(db, f"webhook/{kind}") for kind in monitoring.KINDS}
        return any(seen is None or monitoring.after(db, kind, seen, 1) for kind, seen in sent.items())


def last_sent(platform: Platform) -> dict[str, int]:
    """The id of each kind's last notice. The first call makes the present the starting point."""
    found = {}
    with platform.ledger.write() as db:
        for kind in monitoring.KINDS:
            if (seen := counters.find(db, f"webhook/{kind}")) is None:
                counters.save(db, f"webhook/{kind}", seen := monitoring.last_id(db, kind))
            found[kind] = seen
    return found


def _notice(kind: str, row: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in row.items() if name != "passed"}
    if kind == "verdict":
        fields["status"] = _status(row)
        text = f"{row['submission_id']}: {fields['status']}. {row['reason'] or ''}"
    elif kind == "lead":
        text = f"{row['submission_id'] or 'Nobody'} leads {row['campaign']}: {row['reason']}"
    else:
        text = f"{row['job']} {row['partition']}".strip() + f" failed: {row['error']}"
    # A chat app would take these for a mention or a link, and a reason can quote a submitter.
    text = text.strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # A home that was restored counts its rows again from its backup's.
    return {**fields, "id": f"{kind}-{row['id']}-{row['at']:%Y%m%dT%H%M%S}", "type": kind, "text": text}


def _status(event: Mapping[str, Any]) -> str:
    if event["track"] == "arena" or event["passed"]:
        return str(event["stage"])
    return "disqualified" if event["stage"] == "scored" else "rejected"
