"""From a commitment to a built image. Each step reads the ledger first, so repeating one changes nothing."""

import logging
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddock.adapters.building.build import tree_of
from paddock.adapters.images.layers import write_layer
from paddock.adapters.ledger import campaigns, claims, patches, submissions
from paddock.domain.checks import Check
from paddock.domain.contest import rejection
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.contest.sealing import REVEAL
from paddock.domain.contest.stages import COMPILES, GATES, STAGES, reached
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.scheduling.plan import is_damaged
from paddock.domain.text import printable
from paddock.services.contest.gates import Gates, overtook
from paddock.services.contest.progress import evidence_of, record
from paddock.services.contest.promotion import promoted_changes
from paddock.services.contest.reveals import fetch_or_expire
from paddock.services.contest.submissions import Received, displace
from paddock.services.contest.trust import use_sandbox
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

_CHECKS = {**GATES, "picked_up": (REVEAL,), "fetched": (REVEAL, *GATES["fetched"]), "building": (COMPILES,)}


def build_kernels(platform: Platform, campaign: Campaign, files: Mapping[str, str | None], *, sandboxed: bool) -> Check:
    """The evidence names objects in the store: the `log`, and the `libraries` that are not the baseline's own."""
    baseline, started = platform.baseline(campaign.manifest), time.monotonic()
    sources = baseline.tree.kernel_edits(files)
    # The baseline's kernels are its release's, so a promoted winner's changes are compiled again too.
    won = baseline.tree.kernel_edits(promoted_changes(platform, campaign.manifest).files)
    built = baseline.rebuild(won | sources, sandboxed=sandboxed, even_if_same=bool(won))
    log = f"{built.log}reused {built.reused} of the baseline's {built.reused + len(built.compiled)} units\n"
    evidence: dict[str, Any] = {
        "compiled": list(built.compiled),
        "reused": built.reused,
        "seconds": round(time.monotonic() - started, 3),
        "log": platform.objects.put(log.encode()),
    }
    reason = built.failure
    if built.files:
        evidence["libraries"] = {path: platform.objects.put(data) for path, data in built.files.items()}
    elif reason is None and len(sources) == len(files):
        profile = campaign.manifest.baseline.profile
        cause = (
            "its kernels compile to the baseline's own library"
            if built.compiled
            else f"the {profile} profile neither compiles nor includes {', '.join(list(sources)[:5])}"
        )
        reason = f"The patch changes nothing in the engine: {cause}."
    return Check(name=COMPILES, passed=reason is None, reason=reason and printable(reason)[:2000], evidence=evidence)


@dataclass(frozen=True)
class Gated:
    patch: Patch
    passed: bool
    checks: Sequence[Check]


@dataclass(frozen=True)
class Image:
    digest: str
    tag: str
    log: str


class DamagedPatch(PlatformFault):
    """The hash gate failed. The store is at fault, so the patch stays pending."""

    def __init__(self, check: Check) -> None:
        super().__init__(check.reason)
        self.check = check


def verify_artifact(platform: Platform, patch_id: str) -> Gated:
    fetch_or_expire(platform, patch_id)
    _advance(platform, patch_id, "picked_up", {})
    return _gate(platform, patch_id, ("picked_up", "fetched", "verified"))


def patch_source(platform: Platform, patch_id: str) -> Gated:
    return _gate(platform, patch_id, ("applied", "surface_ok"))


def build_image(platform: Platform, patch_id: str) -> Image | None:
    """None for a patch that did not get this far, or does not build. Building again restores the same image."""
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        campaign = campaigns.get(db, patch.campaign)
    if patch.patched_files is None or patch.status == "cancelled":
        return None
    changed = platform.objects.load(PatchedFiles, patch.patched_files).files
    if patch.status == "pending":
        patch = _start_building(platform, campaign, patch, changed)
    if not reached(patch.stage, "building"):
        return None
    started, tag = time.monotonic(), f"{campaign.name}-{patch.patch_hash}"
    kernels = next((check.evidence for check in recorded_checks(platform, patch_id, ["building"])), {})
    build = platform.baseline(campaign.manifest)
    libraries = {path: platform.objects.get(key) for path, key in build.built_files(kernels).items()}
    files = build.tree.package_files(changed) | libraries
    with tempfile.TemporaryDirectory() as scratch:
        write_layer(files, Path(scratch, "layer.tar"), tree_of(campaign.manifest.baseline))
        digest = platform.registry.append(campaign.baseline_image, Path(scratch, "layer.tar"), tag)
    _advance(platform, patch_id, "image_pushed", {"digest": digest, "tag": tag}, image_digest=digest)
    layers = platform.registry.verify(digest)
    lines = [
        f"from {campaign.baseline_image}",
        *(platform.objects.get(kernels["log"]).decode().splitlines() if kernels else ()),
        *(f"delete {path}" if data is None else f"write {path} ({len(data)} bytes)" for path, data in files.items()),
        f"layer sha256:{layers[-1].name}",
        f"pushed {tag} as {digest}",
        "verified the image",
    ]
    build_log = platform.objects.put("\n".join([*lines, ""]).encode())
    seconds = round(time.monotonic() - started + kernels.get("seconds", 0), 3)
    units = {name: kernels[name] for name in ("compiled", "reused") if kernels}
    _advance(platform, patch_id, "built", {"seconds": seconds, **units, "log": build_log})
    _advance(platform, patch_id, "round_queued", {})
    return Image(digest, tag, platform.objects.locate(build_log))


def _start_building(platform: Platform, campaign: Campaign, patch: Patch, files: Mapping[str, str | None]) -> Patch:
    # A patch that may not run here waits at this point, where it holds up no round.
    sandboxed = use_sandbox(platform, patch)
    checks = []
    if _is_next(patch, "building") and platform.baseline(campaign.manifest).tree.kernel_edits(files):
        checks.append(build_kernels(platform, campaign, files, sandboxed=sandboxed))
    evidence = {"baseline_image": campaign.baseline_image, **evidence_of(checks)}
    return _advance(platform, patch.id, "building", evidence, checks[0].reason if checks else None)


def _gate(platform: Platform, patch_id: str, stages: Sequence[str]) -> Gated:
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
        campaign = campaigns.get(db, patch.campaign)
        pending = [p for p in patches.pending(db) if p.campaign == patch.campaign]
        faults = claims.faults(db)
    if not patch.patch_hash:
        return Gated(patch, False, recorded_checks(platform, patch_id, stages))
    ungated = [p for p in pending if not reached(p.stage, "surface_ok")]
    # Nobody waits for a sealed entry: once revealed, it takes its fingerprint back.
    waiting = [p for p in ungated if p.id == patch.id or not (p.sealed_hash or is_damaged(p.id, faults))]
    received = Received(patch.name, patch.patch_hash, patch.size, platform.objects.unchecked(patch.patch_hash))
    gates = Gates(platform, campaign, received, patch, only_reads="applied" not in stages)
    for stage in stages:
        if stage not in GATES or not _is_next(patch, stage):
            continue
        if stage == "surface_ok" and waiting[0].id != patch.id:
            raise Refused(f"{waiting[0].id} was committed before {patch.id}, and must pass the gates first.")
        # The bytes are read anew for each step, so their hash is checked anew.
        if damage := next((c for c in gates.run(["fetched"]) if c.name == "hash" and not c.passed), None):
            raise DamagedPatch(damage)
        checks, values = gates.run([stage]), {}
        evidence, reason = evidence_of(checks), checks[-1].reason
        if reason:
            evidence["gates_version"] = rejection.GATES_VERSION
            evidence["seal"] = rejection.seal(campaign.manifest_hash, patch, stage, reason, evidence)
        elif stage == "surface_ok":
            values = {"fingerprint": gates.fingerprint, "patched_files": platform.objects.save(gates.patched)}
        patch = _advance(platform, patch_id, stage, evidence, reason, **values)
    return Gated(patch, reached(patch.stage, stages[-1]), recorded_checks(platform, patch_id, stages))


def _advance(
    platform: Platform, patch_id: str, stage: str, evidence: dict[str, Any], reason: str | None = None, **values: Any
) -> Patch:
    with platform.ledger.write() as db:
        patch = patches.get(db, patch_id)
        if not _is_next(patch, stage):
            return patch
        if "fingerprint" in values and (owner := patches.owner_of(db, patch.campaign, values["fingerprint"])):
            if not overtook(db, owner, patch):
                if not owner.was_withdrawn_by(patch.submitter):
                    raise PlatformFault(f"{owner.id} took the fingerprint of {patch_id} while that was being gated.")
                evidence = {**evidence, "replaces": owner.id}
            elif patch.sealed_hash:
                displace(db, owner, patch)
            patches.update(db, owner.id, fingerprint=None)
        patches.update(db, patch_id, **values)
        patch = record(db, patch, stage, evidence, status="rejected" if reason else None, reason=reason)
    if reason:
        log.info("%s is rejected: %s", patch_id, reason)
    elif stage == "round_queued":
        log.info("%s passed the gates, and its image is built", patch_id)
    return patch


def _is_next(patch: Patch, stage: str) -> bool:
    follows = STAGES.index(stage) == STAGES.index(patch.stage) + 1
    return follows and patch.status == "pending" and not patch.awaits_reveal


def recorded_checks(platform: Platform, patch_id: str, stages: Sequence[str]) -> list[Check]:
    with platform.ledger.read() as db:
        events = [event for event in submissions.events(db, patch_id) if event.stage in stages]
    checks = []
    for event in events:
        for name in (name for name in _CHECKS[event.stage] if name in event.evidence):
            evidence = dict(event.evidence[name])
            passed = evidence.pop("passed")
            checks.append(Check(name=name, passed=passed, reason=None if passed else event.reason, evidence=evidence))
    return checks
