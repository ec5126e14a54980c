"""The gates. Intake and `paddock check` run this same code."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import patches, submissions
from paddock.adapters.limited_process import run_limited
from paddock.adapters.servers import server_of
from paddock.domain.checks import Check
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.contest.stages import DAMAGED, GATE_CPU_SECONDS, GATE_MEMORY_BYTES, GATES, MAX_PATCH_BYTES, stage_of
from paddock.domain.contest.status import GateReport
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.domain.overrides import read_overrides
from paddock.domain.patch.diff import HOW_TO_WRITE
from paddock.domain.patch.source import Change, PatchedFiles
from paddock.services.contest.code_gates import CodeGates, Evidence, failed
from paddock.services.contest.promotion import baseline_source, promoted_changes
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform

_CODE_GATES = (*GATES["verified"], *GATES["applied"], *GATES["surface_ok"])


@dataclass
class Gates:
    """One patch at the gates. Its bytes are parsed only in a child, which stops at `verified` if it `only_reads`."""

    platform: Platform
    campaign: Campaign
    received: Received
    submitted: Patch | None = None
    submitter: str | None = None
    only_reads: bool = False

    def run(self, stages: Iterable[str]) -> list[Check]:
        """Stops at the first gate that fails."""
        checks = []
        for gate in (gate for stage in stages for gate in GATES[stage]):
            try:
                checks.append(self._check(gate))
            except Refused as refusal:
                checks.append(failed(gate, refusal))
            if not checks[-1].passed:
                break
        return checks

    @property
    def changes(self) -> list[Change]:
        return self._child[1]

    @property
    def patched(self) -> PatchedFiles:
        files = {change.path: change.after for change in self.changes}
        settings = self._from_child("paths").evidence.get("settings", "")
        return PatchedFiles(files=files, overrides=read_overrides(settings, "The line of settings"))

    @property
    def fingerprint(self) -> str | None:
        return self._from_child("unique").evidence.get("fingerprint")

    def _check(self, gate: str) -> Check:
        if gate in GATES["fetched"]:
            return Check(name=gate, passed=True, evidence=self._size() if gate == "size" else self._hash())
        check = self._from_child(gate)
        if gate == "unique" and check.passed:
            self._require_unique(check.evidence["fingerprint"])
        return check

    def _from_child(self, gate: str) -> Check:
        """A gate that the child did not reach fails for the cause that stopped it."""
        found = self._child[0]
        return next((check for check in found if check.name == gate), found[-1].but(name=gate))

    @cached_property
    def _child(self) -> tuple[list[Check], list[Change]]:
        manifest = self.campaign.manifest
        try:
            tree = baseline_source(self.platform, manifest)
        except Refused as refusal:
            raise PlatformFault(str(refusal)) from None
        gates = GATES["verified"] if self.only_reads else _CODE_GATES
        engine = promoted_changes(self.platform, manifest).overrides.applied_to(manifest.engine)
        data, layout = self.received.data or b"", server_of(manifest.baseline).tree
        work = partial(CodeGates(data, layout, tree, manifest.paths, manifest.settings, engine).run, gates)
        outcome = run_limited(work, GATE_CPU_SECONDS, GATE_MEMORY_BYTES)
        found = [item for item in outcome.items if isinstance(item, Check)]
        if (limit := outcome.limit) and len(found) < len(gates):
            time, memory = f"{GATE_CPU_SECONDS} s of CPU time", f"{GATE_MEMORY_BYTES / 1e6:g} MB of memory"
            reason = (
                f"Checking the patch takes more than the limit of {time if limit == 'time' else memory}. "
                "Make it smaller, or simplify its longest or most deeply nested code."
            )
            found.append(failed(gates[len(found)], reason, limit=limit))
        return found, next((item for item in outcome.items if isinstance(item, list)), [])

    def _size(self) -> Evidence:
        if (size := self.received.size) == 0:
            raise Refused(f"The patch is empty. {HOW_TO_WRITE}")
        if size > MAX_PATCH_BYTES:
            raise Refused(f"The patch has {size:,} bytes, over the limit of {MAX_PATCH_BYTES / 1e6:g} MB.")
        return {"bytes": size}

    def _hash(self) -> Evidence:
        if self.received.data is None or sha256(self.received.data) != self.received.patch_hash:
            raise Refused(DAMAGED)
        return {"patch_hash": self.received.patch_hash}

    def _require_unique(self, fingerprint: str) -> None:
        with self.platform.ledger.read() as db:
            owner = patches.owner_of(db, self.campaign.name, fingerprint)
            if owner and owner.was_withdrawn_by(self.submitted.submitter if self.submitted else self.submitter):
                return
            if owner and not (self.submitted and overtook(db, owner, self.submitted)):
                raise Refused(
                    f"The patch is a duplicate of {owner.id}: "
                    "but for comments, layout and the names of local or private things, its code is the same."
                )


def overtook(db: sa.Connection, owner: Patch, patch: Patch) -> bool:
    """Whether `owner` passed the gates while `patch` was ahead of it in the queue, but sealed or damaged.

    An owner that was withdrawn and entered again keeps the place of its first entry.
    """
    passed = next(event for event in submissions.events(db, owner.id) if event.stage == "surface_ok")
    if first := passed.evidence.get("replaces"):
        return overtook(db, patches.get(db, first), patch)
    return patch.committed_at < passed.at and patches.commitment_order(patch) < patches.commitment_order(owner)


def changed_by(platform: Platform, manifest: Manifest, received: Received) -> dict[str, str | None]:
    """The files of a patch that is in no contest. It need only apply and parse."""
    unopened = Campaign(name=manifest.name, manifest=manifest, manifest_hash="", baseline_image="", opened_at=now())
    gates = Gates(platform, unopened, received)
    if reason := gates.run(["fetched", "verified", "applied"])[-1].reason:
        raise Refused(f"{received.name}: {reason}")
    return dict(gates.patched.files)


def check_patch(platform: Platform, campaign: Campaign, received: Received, submitter: str | None = None) -> GateReport:
    """Stores nothing. A patch that the `submitter` has withdrawn makes it no duplicate."""
    gates = Gates(platform, campaign, received, submitter=submitter)
    checks = gates.run(GATES)
    stage = stage_of(checks[-1].name)
    return GateReport(
        ok=checks[-1].passed,
        stage=stage,
        reason=checks[-1].reason,
        patch_hash=received.patch_hash,
        fingerprint=gates.fingerprint if stage == "surface_ok" else None,
        checks=tuple(checks),
    )
