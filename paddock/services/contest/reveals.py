"""Takes a sealed entry's commitment, and later its file: by upload, or from its URL."""

import logging
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.ledger import campaigns, patches
from paddock.domain.contest import rejection, sealing
from paddock.domain.contest.commitment import Commitment
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.contest.sealing import MAX_REVEAL_BYTES, REVEAL, SALT_LINE, RevealRules
from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, Sha256, sha256
from paddock.domain.names import submitter_name
from paddock.domain.settings_file import validate
from paddock.domain.text import printable
from paddock.services.contest.commitments import signed_fields, signer
from paddock.services.contest.progress import record
from paddock.services.contest.submissions import add_patch, check_room
from paddock.services.platform import Platform

log = logging.getLogger("paddock")


class _Given(Frozen):
    sealed_hash: Sha256


def checked_hash(given: str) -> str:
    return validate(_Given, {"sealed_hash": given.strip().lower()}, "The commitment").sealed_hash


def commit_sealed(
    platform: Platform,
    campaign_name: str,
    submitter: str,
    sealed_hash: str,
    *,
    url: str | None = None,
    commitment: Commitment | None = None,
) -> tuple[Patch, bool]:
    """The entry, and whether it is new. The same hash from the same submitter gives the first one back."""
    submitter, sealed_hash = submitter_name(submitter), checked_hash(sealed_hash)
    with platform.ledger.write() as db:
        campaign = campaigns.get(db, campaign_name)
        hotkey = signer(campaign, sealed_hash, commitment, sealed=True)
        sealed = sealed_fields(campaign, sealed_hash, url)
        if earlier := patches.same_seal(db, campaign.name, submitter, hotkey, sealed_hash):
            return earlier[0], False
        check_room(db, campaign, submitter, hotkey)
        # It is not named after its file, which could give the idea away.
        paid = signed_fields(db, campaign, commitment)
        return add_patch(db, campaign, submitter, "sealed entry", **sealed, **paid), True


def sealed_fields(campaign: Campaign, sealed_hash: str, url: str | None) -> dict[str, Any]:
    """What a sealed entry starts with. Its time to reveal runs from now, however late a chain was read."""
    rules, at = rules_of(campaign), now()
    if url is not None:
        rules.check_url(url)
    times = {"reveal_by": at + timedelta(hours=rules.within_hours), "fetch_at": at if url else None}
    return {"patch_hash": "", "size": 0, "sealed_hash": sealed_hash, "url": url, **times}


def rules_of(campaign: Campaign) -> RevealRules:
    if campaign.manifest.reveal is None:
        raise Refused(f"The campaign {campaign.name} takes no sealed entries. Send the patch with `paddock submit`.")
    return campaign.manifest.reveal


def reveal(platform: Platform, patch_id: str, file: bytes) -> Patch:
    """Takes an uploaded file. One with another hash rejects the entry, and the right one again changes nothing."""
    with platform.ledger.write() as db:
        patch = patches.get(db, patch_id)
        campaign = campaigns.get(db, patch.campaign)
        if patch.sealed_hash is None:
            raise Refused(f"{patch_id} is not a sealed entry, so it has nothing to reveal.")
        if len(file) > MAX_REVEAL_BYTES:
            raise Refused(f"The file is over the limit of {MAX_PATCH_BYTES / 1e6:g} MB.", "file")
        if not (campaign.manifest.chain or SALT_LINE.match(file)):
            raise Refused("The file does not start with its salt. Give the one that `paddock commit` wrote.", "file")
        if patch.patch_hash and hash_of(campaign, patch, file) == patch.sealed_hash:
            platform.objects.put(_parts(campaign, file)[1])
            return patch
        if not patch.awaits_reveal:
            raise Refused(f"{patch_id} is {'revealed' if patch.patch_hash else patch.status} already.")
        if patch.reveal_by and now() > patch.reveal_by:
            raise Refused(f"The time to reveal {patch_id} ended at {patch.reveal_by:%Y-%m-%d %H:%M} UTC.")
        return _open(platform, db, campaign, patch, file, "uploaded")


def fetch_or_expire(platform: Platform, patch_id: str) -> None:
    """Tries a sealed entry's URL, a last time if its time is up, and rejects an entry that then has no file."""
    with platform.ledger.read() as db:
        if not (patch := patches.get(db, patch_id)).awaits_reveal:
            return
        campaign = campaigns.get(db, patch.campaign)
    file, error, started = None, None, now()
    if patch.url:
        from paddock.adapters.fetching import fetch

        try:
            file = fetch(patch.url, rules_of(campaign).check_url, MAX_REVEAL_BYTES)
        except Refused as refusal:
            error = printable(str(refusal))
    with platform.ledger.write() as db:
        if not (patch := patches.get(db, patch_id)).awaits_reveal:
            return
        if file is not None:
            _open(platform, db, campaign, patch, file, "fetched")
        elif patch.reveal_by and started >= patch.reveal_by:
            last_try = f" Its URL was tried to the end. {error}" if error else ""
            _reject(db, campaign, patch, f"It was not revealed by {patch.reveal_by:%Y-%m-%d %H:%M} UTC.{last_try}", {})
        elif error:
            patches.update(db, patch_id, fetch_error=error, fetch_at=sealing.next_fetch(patch.committed_at, now()))
            log.info("%s was not fetched, and will be tried again. %s", patch_id, error)


def hash_of(campaign: Campaign, patch: Patch, file: bytes) -> str:
    """The hash that this file gives for this entry. On a chain it is the plain one."""
    return sha256(file) if campaign.manifest.chain else sealing.sealed_hash(campaign.name, patch.author, file)


def _parts(campaign: Campaign, file: bytes) -> tuple[str | None, bytes]:
    """The salt and the patch."""
    found = None if campaign.manifest.chain else SALT_LINE.match(file)
    return (found[1].decode(), file[found.end() :]) if found else (None, file)


def _open(platform: Platform, db: sa.Connection, campaign: Campaign, patch: Patch, file: bytes, how: str) -> Patch:
    if (found := hash_of(campaign, patch, file)) != patch.sealed_hash:
        reason = f"The file that was {how} is not the one committed: it gives the hash {found}."
        return _reject(db, campaign, patch, reason, {"how": how, "found": found})
    salt, data = _parts(campaign, file)
    own = {"patch_hash": platform.objects.put(data), "size": len(data), "salt": salt}
    patches.update(db, patch.id, **own, fetch_at=None, fetch_error=None)
    return record(db, patches.get(db, patch.id), "picked_up", {REVEAL: {"passed": True, "how": how, **own}})


def _reject(db: sa.Connection, campaign: Campaign, patch: Patch, reason: str, found: dict[str, str]) -> Patch:
    patches.update(db, patch.id, fetch_at=None, fetch_error=None)
    evidence: dict[str, object] = {REVEAL: {"passed": False, **found}}
    evidence["seal"] = rejection.seal(campaign.manifest_hash, patch, "fetched", reason, evidence)
    log.info("%s is rejected: %s", patch.id, reason)
    return record(db, record(db, patch, "picked_up", {}), "fetched", evidence, status="rejected", reason=reason)
