"""Keeps a comparison, and makes one of a patch's seat."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from paddock.adapters.ledger import campaigns, comparisons, patches, rounds
from paddock.domain.checks import Check
from paddock.domain.comparison.answer import answer_of, sentence
from paddock.domain.comparison.record import Comparison, Evidence, Side, findings_of, latencies_of, warnings_of
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Patch
from paddock.domain.errors import Refused
from paddock.domain.overrides import Overrides
from paddock.judge.audit.findings import CRASHES
from paddock.judge.evidence import VERSION, Launch, completed
from paddock.judge.verdict import Verdict
from paddock.services.contest.engines import changes_of, settings_of
from paddock.services.contest.evidence import judge_of, stored_launches, stored_reference
from paddock.services.platform import Platform
from paddock.services.warehouse.comparison_tables import stored_comparison
from paddock.services.warehouse.publish import write_comparison


def keep(platform: Platform, result: Comparison) -> Comparison:
    """Stores it under the next id, and puts it in the warehouse."""
    with platform.ledger.write() as db:
        result = result.but(id=comparisons.next_id(db, result.kind))
        comparisons.add(db, result.id, platform.objects.save(result))
    write_comparison(platform, result.id)
    return result.with_files(platform.objects.locate)


def find_comparison(platform: Platform, name: str) -> Comparison:
    """A comparison that was kept, or a patch's latest verdict as one."""
    is_kept = name.rpartition("-")[2].isdigit()
    found = stored_comparison(platform, name) if is_kept else comparison_of_seat(platform, name)
    return found.with_files(platform.objects.locate)


def comparison_of_seat(platform: Platform, patch_id: str) -> Comparison:
    with platform.ledger.read() as db:
        patch, seat = patches.get(db, patch_id), rounds.latest_verdicts(db, [patch_id]).get(patch_id)
        if seat is None or seat.verdict is None:
            raise Refused(f"{patch_id} has not been timed: it is {patch.status}, at {patch.stage}.")
        campaign, round_ = campaigns.get(db, patch.campaign), rounds.get(db, seat.round_id)
        audits = [each.verdict.audit for each in rounds.seats_of_patch(db, patch_id) if each.verdict]
        keys = rounds.launch_evidence(db, seat)
    manifest, verdict, launches = campaign.manifest, seat.verdict, stored_launches(platform, seat)
    reference = stored_reference(platform, round_)
    found = findings(verdict, launches, keys, manifest, round_.seed, [*filter(None, audits)])
    found["notes"] += ["B has had no audit"] * (not any(audits))
    if verdict.score and not verdict.score.covers_launch_variation:
        found["notes"].append("the interval covers the variation between prompts, and not that between launches")
    return Comparison(
        id=patch.id,
        kind="verdict",
        at=seat.settled_at,
        **found | {"judge": judge_of(platform, round_)},
        a=side_of(platform, f"the baseline of {campaign.name}", manifest, campaign.baseline_image),
        b=side_of(platform, patch.name, manifest, str(patch.image_digest), patch).but(log=launches[-1].log),
        model=f"{manifest.model.repo} at {manifest.model.revision}",
        command=f"paddock try PATCH --campaign {campaign.name}, with the file whose SHA-256 is {patch.patch_hash}",
        hardware=reference.hardware,
        gpu_model=reference.placement.gpu_model,
    ).with_launches(launches)


def findings(
    verdict: Verdict,
    launches: Sequence[Launch],
    keys: Sequence[str],
    manifest: Manifest,
    seed: str | None,
    earlier: Sequence[Check] = (),
) -> dict[str, Any]:
    """The fields of a comparison that follow from a verdict. Its `launches` are stored under these `keys`."""
    checks, margin = [*earlier, *verdict.checks], manifest.scoring.margin
    if verdict.reason:
        reason = f"B {_failure(verdict)}: {verdict.reason}."
    else:
        reason = sentence(verdict, margin, manifest.scoring.rule) if verdict.score else "Nothing was timed."
    return {
        "verdict": "wrong" if verdict.reason else answer_of(verdict, margin),
        "reason": reason,
        **verdict.model_dump(include={"sent", "as_logged"}),
        "score": verdict.score,
        "margin": margin,
        "notes": [*warnings_of(checks), *(each for each in verdict.warnings if each not in reason)],
        "timed_on": manifest.summary,
        "levels": verdict.levels,
        "latencies": latencies_of(completed(launches)),
        **findings_of(checks),
        "paddock": version("paddock"),
        "launches": [
            Evidence(
                why=each.why or "no reason was kept", launch=key, lines=[p.question.line for p in each.pairs], seed=seed
            )
            for key, each in zip(keys, launches, strict=True)
        ],
        "rules": manifest,
        "judge": VERSION,
    }


def _failure(verdict: Verdict) -> str:
    failed = next(check.name for check in verdict.checks if not check.passed)
    if any(words in str(verdict.reason) for words in CRASHES):
        return "crashes"
    others = {"runs": "does not work", "status": "does not work", "ceilings": "breaks a ceiling"}
    return (others | {"precision": "breaks a rule"}).get(failed, "gives wrong answers")


def side_of(platform: Platform, name: str, manifest: Manifest, image: str, patch: Patch | None = None) -> Side:
    changes = [platform.edits_of(manifest), *changes_of(platform, manifest, patch)]
    return Side(
        name=name,
        **{manifest.baseline.server: manifest.baseline},
        changed_files=sorted({path for each in changes for path in each.files}),
        settings=str(Overrides().over(settings_of(platform, manifest, patch))),
        image_digest=image,
    )
