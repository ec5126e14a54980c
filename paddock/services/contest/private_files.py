"""A patch's bytes and logs. Only its owner and the operator may have them, but for a patch that is published."""

from paddock.adapters.clock import now
from paddock.adapters.ledger import campaigns, patches, rounds, submissions
from paddock.domain.contest.records import public_at
from paddock.domain.contest.stages import COMPILES
from paddock.domain.errors import NotFound
from paddock.services.contest.evidence import stored_launches
from paddock.services.platform import Platform

WITHHELD = "The engine's log is left out, since it could hold the campaign's private prompts."


def is_public(platform: Platform, submission_id: str) -> bool:
    with platform.ledger.read() as db:
        if submissions.track_of(db, submission_id) != "contest":
            return False
        patch = patches.get(db, submission_id)
        since = public_at(campaigns.get(db, patch.campaign).manifest, patch, submissions.events(db, patch.id))
    return since is not None and since <= now()


def patch_bytes(platform: Platform, patch_id: str) -> bytes:
    with platform.ledger.read() as db:
        patch = patches.get(db, patch_id)
    if not patch.patch_hash or platform.objects.unchecked(patch.patch_hash) is None:
        raise NotFound(f"The file of {patch_id} is not stored.")
    return platform.objects.get(patch.patch_hash)


def patch_log(platform: Platform, patch_id: str, *, for_operator: bool) -> str:
    """A patch's stages, its build log, and the log of its engine's latest launch."""
    with platform.ledger.read() as db:
        private = campaigns.get(db, patches.get(db, patch_id).campaign).manifest.workload.private
        events = submissions.events(db, patch_id)
        seats = rounds.seats_of_patch(db, patch_id)
    evidence = {event.stage: event.evidence for event in events}
    lines = (f"{each.at:%Y-%m-%d %H:%M:%S} {each.stage}: {each.reason or 'passed'}\n" for each in events)
    build = evidence.get("built") or evidence.get("building", {}).get(COMPILES)
    parts = [f"== stages, in UTC ==\n{''.join(lines)}"]
    parts += [f"== build ==\n{platform.objects.get(build['log']).decode()}"] if build else []
    for seat in reversed(seats):
        if launches := stored_launches(platform, seat):
            said = WITHHELD if private and not for_operator else platform.objects.get(launches[-1].log).decode()
            parts.append(f"== {seat.round_id}, launch {launches[-1].attempt} ==\n{said}")
            break
    return "\n".join(parts)
