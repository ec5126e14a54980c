"""Keeps a comparison, and makes one of a patch's seat."""

from importlib.metadata import version

from paddock.adapters.ledger import campaigns, comparisons, patches, rounds
from paddock.domain.comparison.answer import Answer, answer_of, sentence
from paddock.domain.comparison.record import Comparison, Evidence, Side, findings_of, latencies_of, warnings_of
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Launch, Reference
from paddock.domain.contest.records import Patch
from paddock.domain.contest.verdict import counted, why_another_launch
from paddock.domain.errors import Refused
from paddock.domain.overrides import Overrides
from paddock.services.contest.engines import changes_of, settings_of
from paddock.services.platform import Platform
from paddock.services.warehouse.comparison_tables import stored_comparison
from paddock.services.warehouse.publish import write_comparison

FIRST_LAUNCH = "the first"


def keep(platform: Platform, result: Comparison) -> Comparison:
    """Stores it under the next id, and puts it in the warehouse."""
    with platform.ledger.write() as db:
        result = result.but(id=comparisons.next_id(db, result.kind))
        comparisons.add(db, result.id, platform.objects.save(result))
    write_comparison(platform, result.id)
    return result


def find_comparison(platform: Platform, name: str) -> Comparison:
    """A comparison that was kept, or a patch's latest verdict as one."""
    is_kept = name.rpartition("-")[2].isdigit()
    return stored_comparison(platform, name) if is_kept else comparison_of_seat(platform, name)


def comparison_of_seat(platform: Platform, patch_id: str) -> Comparison:
    with platform.ledger.read() as db:
        patch, seat = patches.get(db, patch_id), rounds.latest_verdicts(db, [patch_id]).get(patch_id)
        if seat is None or seat.verdict is None:
            raise Refused(f"{patch_id} has not been timed: it is {patch.status}, at {patch.stage}.")
        campaign, round_ = campaigns.get(db, patch.campaign), rounds.get(db, seat.round_id)
        audits = [each.verdict.audit for each in rounds.seats_of_patch(db, patch_id) if each.verdict]
        keys = rounds.launch_evidence(db, seat)
    manifest, verdict, launches = campaign.manifest, seat.verdict, [platform.objects.load(Launch, key) for key in keys]
    reference, margin = platform.objects.load(Reference, str(round_.reference)), manifest.scoring.margin
    checks = [*filter(None, audits), *verdict.checks]
    answer: Answer = answer_of(verdict.score, margin) if verdict.score and not verdict.reason else "wrong"
    if verdict.score and not verdict.reason:
        reason = sentence(answer, verdict.score, margin, manifest.scoring.rule)
    else:
        reason = f"B is disqualified: {verdict.reason}."
    notes = [*warnings_of(checks), *verdict.warnings, *["B has had no audit"] * (not any(audits))]
    if verdict.score and not verdict.score.covers_launch_variation:
        notes.append("the interval covers the variation between prompts, and not that between launches")
    return Comparison(
        id=patch.id,
        kind="verdict",
        at=seat.settled_at,
        verdict=answer,
        reason=reason,
        score=verdict.score,
        margin=margin,
        notes=notes,
        a=side_of(platform, f"the baseline of {campaign.name}", manifest, campaign.baseline_image),
        b=side_of(platform, patch.name, manifest, str(patch.image_digest), patch).but(
            log=platform.objects.locate(launches[-1].log)
        ),
        model=f"{manifest.model.repo} at {manifest.model.revision}",
        timed_on=manifest.summary,
        levels=verdict.levels,
        latencies=latencies_of(counted(launches)),
        **findings_of(checks),
        command=f"paddock try PATCH --campaign {campaign.name}, with the file whose SHA-256 is {patch.patch_hash}",
        paddock=version("paddock"),
        hardware=reference.hardware,
        gpu_model=reference.placement.gpu_model,
        launches=[
            Evidence(
                why=why_another_launch(launches[:at], launch.share) if at else FIRST_LAUNCH,
                launch=key,
                lines=[reference.questions[place].line for place in launch.share],
                seed=round_.seed,
                reference=round_.reference,
                forcing=seat.forcing,
            )
            for at, (key, launch) in enumerate(zip(keys, launches, strict=True))
        ],
        rules=manifest,
    )


def side_of(platform: Platform, name: str, manifest: Manifest, image: str, patch: Patch | None = None) -> Side:
    changes = [platform.edits_of(manifest), *changes_of(platform, manifest, patch)]
    return Side(
        name=name,
        vllm=manifest.baseline,
        changed_files=sorted({path for each in changes for path in each.files}),
        settings=str(Overrides().over(settings_of(platform, manifest, patch))),
        image_digest=image,
    )
