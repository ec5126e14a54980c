"""What others may see of a submission. A patch, and anything that could quote it or a log, is its owner's."""

from typing import Any

from paddock.domain.arena.rows import ModelRecord
from paddock.domain.contest.leaderboard import ContestRow
from paddock.domain.contest.status import PatchStatus, StageStatus
from paddock.domain.portal.access import Caller

FAULT = "The operator can see the cause."
# The platform writes these reasons and this evidence from its own measurements, so they quote nothing.
_MEASURED = ("replies", "logit_gap", "logprobs", "text", "reported_logprobs", "stops", "ceilings", "size", "unique")
_PUBLIC_EVIDENCE = {
    *_MEASURED,
    *("patch_hash", "manifest_hash", "next_seed_commitment", "hotkey", "signature", "commit_block", "payment_block"),
    *("payment_tx", "baseline_image", "digest", "seconds", "round", "seat", "role", "confirms", "void_round", "score"),
    *("payment_index", "sealed_hash", "reveal_by", "copy_of"),
    *("stopped_early", "seal", "submitter", "gates_version", "model_runner"),
}


def patch_as_seen_by(caller: Caller, status: PatchStatus) -> PatchStatus:
    """A patch's status without what this caller may not see. Nobody sees the log's path on the server."""
    status = status.but(log=None, platform_fault=_fault(caller, status.platform_fault))
    if caller.owns(status.submitter):
        return status
    failed = [
        name
        for stage in status.stages
        for name, found in stage.evidence.items()
        if isinstance(found, dict) and found.get("passed") is False
    ]
    reason = status.reason
    if status.status in ("rejected", "disqualified") and not (failed and failed[0] in (*_MEASURED, "audit", "reveal")):
        check = f"the check {failed[0]}" if failed else "a check"
        reason = f"It failed {check}. Only its owner sees the details, which may quote the patch or its log."
    audit = tuple(behaviour.but(example=None) for behaviour in status.audit)
    return status.but(reason=reason, log_tail=None, audit=audit, stages=tuple(map(_public_stage, status.stages)))


def row_as_seen_by(caller: Caller, row: ContestRow) -> ContestRow:
    return row if caller.owns(row.submitter) else row.but(reason=None)


def model_as_seen_by(caller: Caller, record: ModelRecord) -> ModelRecord:
    record = record.but(platform_fault=_fault(caller, record.platform_fault))
    if caller.owns(record.developer_uid):
        return record
    stages = (
        event.but(evidence={name: found for name, found in event.evidence.items() if name != "log_tail"})
        for event in record.stages
    )
    return record.but(stages=tuple(stages))


def _fault(caller: Caller, fault: str | None) -> str | None:
    """A fault's text, for the operator only: it may name the server's files, or quote a shared engine."""
    return fault if fault is None or caller.role == "operator" else FAULT


def _public_stage(stage: StageStatus) -> StageStatus:
    evidence: dict[str, Any] = {}
    for name, found in stage.evidence.items():
        if name in _PUBLIC_EVIDENCE:
            evidence[name] = found
        elif isinstance(found, dict) and "passed" in found:
            evidence[name] = {key: found[key] for key in ("passed", "how") if key in found}
    return stage.but(evidence=evidence)
