"""The gates. Intake and `paddock check` run this same code."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from paddock.adapters import git
from paddock.adapters.ledger import patches, submissions
from paddock.domain.checks import Check
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.contest.stages import DAMAGED, GATES, MAX_PATCH_BYTES, stage_of
from paddock.domain.contest.status import GateReport
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.domain.patch.diff import HOW_TO_WRITE, FileDiff, read_patch
from paddock.domain.patch.kernels import check_not_generated
from paddock.domain.patch.paths import check_allowed, check_kinds, place
from paddock.domain.patch.source import Change, check_syntax, fingerprint
from paddock.domain.patch.surface import check_surface
from paddock.domain.text import decode, printable
from paddock.services.contest.promotion import baseline_source
from paddock.services.contest.submissions import Received
from paddock.services.platform import Platform

Evidence = dict[str, Any]


@dataclass
class Gates:
    """Each gate is a method that returns its evidence, or raises `Refused`. It relies on those before it."""

    platform: Platform
    campaign: Campaign
    received: Received
    submitted: Patch | None = None

    def run(self, stages: Iterable[str]) -> list[Check]:
        """Stops at the first gate that fails."""
        checks = []
        for name in (name for stage in stages for name in GATES[stage]):
            gate: Callable[[], Evidence] = getattr(self, f"_{name}")
            try:
                checks.append(Check(name=name, passed=True, evidence=gate()))
            except Refused as refusal:
                return [*checks, Check(name=name, passed=False, reason=printable(str(refusal))[:2000])]
        return checks

    @cached_property
    def changes(self) -> list[Change]:
        before: dict[str, str | None] = {}
        after: dict[str, str | None] = {}
        for path in dict.fromkeys(path for file in self._files for path in file.paths):
            if (self._tree / path).is_dir():
                raise Refused(f"{path} does not apply: in the baseline it is a folder.")
            before[path] = after[path] = self._read(path)
        # A series from `git format-patch` may change one file several times.
        for _, files in groupby(self._files, key=lambda file: file.commit):
            parent = dict(after)
            for file in files:
                self._apply(file, after, parent)
        for path in (path for path, text in after.items() if text is not None):
            for folder in map(str, Path(path).parents):
                if after.get(folder) is not None or (self._tree / folder).is_file():
                    raise Refused(f"{path} does not apply: {folder} is a file, and cannot be a folder too.")
        return [Change(path, before[path], after[path]) for path in sorted(after) if before[path] != after[path]]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.changes)

    def _size(self) -> Evidence:
        if self.received.size == 0:
            raise Refused(f"The patch is empty. {HOW_TO_WRITE}")
        if self.received.size > MAX_PATCH_BYTES:
            raise Refused(
                f"The patch has {self.received.size:,} bytes, over the limit of {MAX_PATCH_BYTES / 1e6:g} MB."
            )
        return {"bytes": self.received.size}

    def _hash(self) -> Evidence:
        if self.received.data is None or sha256(self.received.data) != self.received.patch_hash:
            raise Refused(DAMAGED)
        return {"patch_hash": self.received.patch_hash}

    def _format(self) -> Evidence:
        return {"files": len(self._files), "hunks": sum(len(file.hunks) for file in self._files)}

    def _file_kinds(self) -> Evidence:
        check_kinds(self._files)
        return {"new": sum(f.old is None for f in self._files), "deleted": sum(f.new is None for f in self._files)}

    def _paths(self) -> Evidence:
        check_allowed(self._files, self.campaign.manifest.paths)
        paths = sorted({path for file in self._files for path in file.paths})
        check_not_generated(paths)
        return {"paths": paths}

    def _applies(self) -> Evidence:
        if not self.changes:
            raise Refused("The patch applies, but leaves every file as it was.")
        signs = [line[0] for file in self._files for hunk in file.hunks for line in hunk.lines]
        return {"lines_added": signs.count("+"), "lines_removed": signs.count("-")}

    def _syntax(self) -> Evidence:
        check_syntax(self.changes)
        return {"files_parsed": sum(c.after is not None and c.path.endswith((".py", ".json")) for c in self.changes)}

    def _surface(self) -> Evidence:
        check_surface(self.changes, self._read)
        return {"modules_compared": sum(change.path.endswith(".py") for change in self.changes)}

    def _unique(self) -> Evidence:
        with self.platform.ledger.read() as db:
            owner = patches.owner_of(db, self.campaign.name, self.fingerprint)
            if owner and not (self.submitted and _overtook(db, owner, self.submitted)):
                raise Refused(
                    f"The patch is a duplicate of {owner.id}: "
                    "but for comments, layout and the names of local or private things, its code is the same."
                )
        return {"fingerprint": self.fingerprint}

    @cached_property
    def _tree(self) -> Path:
        try:
            return baseline_source(self.platform, self.campaign.manifest)
        except Refused as refusal:
            raise PlatformFault(str(refusal)) from None

    @cached_property
    def _files(self) -> list[FileDiff]:
        return [place(file, self._exists) for file in read_patch(self.received.data or b"")]

    def _exists(self, path: str) -> bool:
        return os.path.lexists(self._tree / path)

    def _read(self, path: str) -> str | None:
        file = self._tree / path
        return decode(file.read_bytes(), path) if self._exists(path) and file.is_file() else None

    @staticmethod
    def _apply(file: FileDiff, tree: dict[str, str | None], parent: dict[str, str | None]) -> None:
        # git copies a file as it was before the commit, even if that commit changes it too.
        old = "" if file.old is None else (parent if file.copied else tree)[file.old]
        if old is None:
            raise Refused(f"{file.old} does not apply: the baseline has no such file.")
        if file.new is not None and file.new != file.old and tree[file.new] is not None:
            raise Refused(f"{file.new} does not apply: the patch creates it, but it exists already.")
        new = git.apply_hunks(file.path, old, file.hunks)
        if file.new is None and new:
            raise Refused(f"{file.old} does not apply: the patch deletes it, but not all of its lines.")
        if file.old is not None and not file.copied:
            tree[file.old] = None
        if file.new is not None:
            tree[file.new] = new


def _overtook(db: sa.Connection, owner: Patch, patch: Patch) -> bool:
    """Whether `owner` passed the gates while `patch` was ahead of it in the queue, as it may if that was damaged."""
    passed_at = next(event.at for event in submissions.events(db, owner.id) if event.stage == "surface_ok")
    return patch.committed_at < passed_at and patches.commitment_order(patch) < patches.commitment_order(owner)


def check_patch(platform: Platform, campaign: Campaign, received: Received) -> GateReport:
    """Stores nothing."""
    gates = Gates(platform, campaign, received)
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
