"""Turns a chain's finalised blocks into payments and sealed entries, each block once and in order."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from paddock.adapters.bittensor_chain import connected
from paddock.adapters.ledger import campaigns, chain_records, patches
from paddock.adapters.settings import ChainSettings
from paddock.domain.contest.chain import ChainBlock, ChainEntry, ChainRecord, Published, Transfer, read_entry
from paddock.domain.contest.commitment import Payer
from paddock.domain.contest.payments import Payment
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import printable
from paddock.services.contest.commitments import paid_fields, record_payment
from paddock.services.contest.reveals import sealed_fields
from paddock.services.contest.submissions import add_patch, check_room
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

LOOK_SECONDS = 15
BLOCKS_A_RUN = 200


@dataclass(frozen=True)
class Gap:
    """Blocks after `recorded`, up to `through`, that were seen to hold nothing.

    It counts only while `recorded` is the ledger's last block, so a stale or lost cursor costs time and nothing else.
    """

    netuid: int = 0
    recorded: int = 0
    through: int = 0


def look_ahead(platform: Platform, settings: ChainSettings, known: Gap) -> tuple[Gap, bool]:
    """Widens the gap, and says whether the block after it holds something. It stores nothing."""
    gap, deadline = _from_the_ledger(platform, settings, known), time.monotonic() + LOOK_SECONDS
    with connected(settings) as chain:
        for number in range(gap.through + 1, chain.finalised() + 1):
            if chain.block(number):
                return gap, True
            gap = Gap(gap.netuid, gap.recorded, number)
            if time.monotonic() > deadline:
                break
    return gap, False


def read_chain(platform: Platform, known: Gap | None = None, most_blocks: int | None = None) -> int:
    """Records the finalised blocks that follow the last one recorded, and returns their number."""
    if (settings := platform.home.settings().chain) is None:
        return 0
    gap = _from_the_ledger(platform, settings, known or Gap())
    with connected(settings) as chain:
        numbers = range(gap.through + 1, chain.finalised() + 1)[:most_blocks]
        last = gap.recorded
        for done, number in enumerate(numbers):
            block = chain.block(number)
            # A block's records and the count of blocks are one transaction.
            with platform.ledger.write() as db:
                if _last_block(db, settings) != last:
                    return done
                if block:
                    _record(db, settings.netuid, block)
                chain_records.set_last_block(db, settings.netuid, last := number)
    return len(numbers)


def latest_refusals(platform: Platform) -> list[ChainRecord]:
    with platform.ledger.read() as db:
        return chain_records.refused(db, limit=20)


def _from_the_ledger(platform: Platform, settings: ChainSettings, known: Gap) -> Gap:
    with platform.ledger.read() as db:
        last = _last_block(db, settings)
    holds = (known.netuid, known.recorded) == (settings.netuid, last)
    return Gap(settings.netuid, last, max(known.through, last) if holds else last)


def _last_block(db: sa.Connection, settings: ChainSettings) -> int:
    return max(chain_records.last_block(db, settings.netuid) or 0, settings.start_block - 1)


def _record(db: sa.Connection, netuid: int, block: ChainBlock) -> None:
    """What is refused gets a record with its cause, and stops nothing."""
    steps: list[tuple[str, str, Callable[[], str | None]]] = [
        *((t.payer, f"{t.amount:f} TAO at index {t.index}", partial(_pay, db, block, t)) for t in block.transfers),
        *((c.hotkey, printable(c.text), partial(_enter, db, block, c)) for c in block.commitments),
    ]
    position = 0
    for hotkey, text, step in steps:
        try:
            submission_id, reason = step(), None
        except Refused as refusal:
            submission_id, reason = None, printable(str(refusal))
            log.info("Block %d, from %s: %s", block.number, hotkey, reason)
        if submission_id or reason:
            place = {"netuid": netuid, "block": block.number, "position": (position := position + 1)}
            outcome = {"submission_id": submission_id, "reason": reason}
            chain_records.add(db, ChainRecord(**place, hotkey=hotkey, text=text, **outcome))


def _pay(db: sa.Connection, block: ChainBlock, transfer: Transfer) -> None:
    values = {"block": block.number, "index": transfer.index, "amount": transfer.amount, "hotkey": transfer.payer}
    record_payment(db, validate(Payment, values, "The payment"))


def _enter(db: sa.Connection, block: ChainBlock, published: Published) -> str:
    entry, hotkey = read_entry(published.text), published.hotkey
    campaign = _campaign_of(db, entry, block)
    sealed = sealed_fields(campaign, entry.patch_hash, entry.url)
    for earlier in patches.same_seal(db, campaign.name, hotkey, hotkey, entry.patch_hash):
        if earlier.status != "cancelled" and (earlier.awaits_reveal or earlier.patch_hash):
            raise Refused(f"This hotkey has committed that hash already, as {earlier.id}. Nothing more was spent.")
    check_room(db, campaign, hotkey, hotkey, on_chain_at=block.at)
    payer = Payer(hotkey=hotkey, owner=published.owner, commit_block=block.number, payment_tx=entry.payment_tx)
    paid = paid_fields(db, campaign, payer)
    return add_patch(db, campaign, hotkey, f"block {block.number}", **sealed, **paid).id


def _campaign_of(db: sa.Connection, entry: ChainEntry, block: ChainBlock) -> Campaign:
    """Of several with the id, as after a promotion, the last that had opened."""
    named = [
        (campaign, rules)
        for campaign in campaigns.every(db)
        if (rules := campaign.manifest.chain) and rules.campaign_id == entry.campaign_id
        if campaign.opened_at <= block.at
    ]
    if not named:
        raise Refused(f"No campaign with the id {entry.campaign_id} had opened by then.")
    campaign, rules = named[-1]
    if entry.baseline_commit != rules.baseline_commit:
        raise Refused(
            f"Its baseline is {entry.baseline_commit}, and that of {campaign.name} is {rules.baseline_commit}."
        )
    return campaign
