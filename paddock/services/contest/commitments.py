"""The one place where commitments and payments enter. `submit`, `commit` and the chain's watcher come through it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from paddock.adapters.files import read_given
from paddock.adapters.ledger import patches, payments
from paddock.domain.contest.commitment import Commitment, Payer, check_signature, payment_problem
from paddock.domain.contest.payments import MAX_PAYMENTS_BYTES, Payment
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import decode
from paddock.services.platform import Platform

MAX_COMMITMENT_BYTES = 10_000


def read_commitment(file: Path) -> Commitment:
    try:
        values = json.loads(decode(read_given(file, MAX_COMMITMENT_BYTES), file.name))
    except (ValueError, RecursionError) as error:
        raise Refused(f"{file.name} is not JSON: {error}.") from None
    if not isinstance(values, dict):
        raise Refused(f"{file.name} must hold one object, with {', '.join(Commitment.model_fields)}.")
    return validate(Commitment, values, file.name)


def signer(campaign: Campaign, patch_hash: str, commitment: Commitment | None, sealed: bool = False) -> str | None:
    """The hotkey that has signed this patch for this campaign."""
    if commitment:
        check_signature(commitment, campaign, patch_hash, sealed)
        return commitment.hotkey
    if campaign.manifest.admission.needs_signature and not campaign.manifest.chain:
        raise Refused(
            f"The campaign {campaign.name} takes signed patches only. Sign it, as `submit --key` does.", "signature"
        )
    return None


def paid_fields(db: sa.Connection, campaign: Campaign, payer: Payer) -> dict[str, Any]:
    """The hotkey and payment that a submission records. Adding it, in the same transaction, spends the payment."""
    payment = payments.find(db, payer.payment_tx) if payer.payment_tx else None
    if problem := payment_problem(payer, campaign, payment, patches.paid_with(db, payment.tx) if payment else None):
        raise Refused(problem, "payment_tx")
    paid = {"payment_tx": payment.tx, "payment_block": payment.block, "payment_index": payment.index} if payment else {}
    return {"hotkey": payer.hotkey, "commit_block": payer.commit_block, **paid}


def signed_fields(db: sa.Connection, campaign: Campaign, commitment: Commitment | None) -> dict[str, Any]:
    if commitment is None:
        return {}
    payer = Payer(**commitment.model_dump(include={*Payer.model_fields}))
    return {**paid_fields(db, campaign, payer), "signature": commitment.signature}


def read_payments_file(file: Path, encoding: str | None = None) -> list[Payment]:
    from paddock.adapters.payment_files import read_payments

    return read_payments(read_given(file, MAX_PAYMENTS_BYTES), str(file), encoding)


def import_payments(platform: Platform, found: Sequence[Payment]) -> int:
    """Stores payments, and returns how many were new. If one contradicts an earlier record, none is stored."""
    with platform.ledger.write() as db:
        try:
            return sum(record_payment(db, payment) for payment in found)
        except Refused as refusal:
            raise Refused(f"{refusal} Nothing was imported: correct or remove its line.") from None


def record_payment(db: sa.Connection, payment: Payment) -> bool:
    """Whether it is new. One payment has one record, whether it is named by its hash or by its place."""
    beside = payments.in_block(db, payment.block)
    at_its_place = [each for each in beside if payment.index is not None and each.index == payment.index]
    known = {each.tx: each for each in (payments.find(db, payment.tx), *at_its_place) if each}
    for each in known.values():
        if len(known) > 1 or not each.is_the_same_as(payment):
            hint = " If that number is an index within a block, name its column index." * payment.tx.isdecimal()
            raise Refused(
                f"The payment {payment.tx} is recorded already, as {each.amount:f} in block {each.block} "
                f"for {each.hotkey}.{hint}"
            )
        if each.index is None and payment.index is not None:
            payments.set_index(db, each.tx, payment.index)
    if known:
        return False
    if twin := next((each for each in beside if each.is_the_same_as(payment)), None):
        raise Refused(
            f"The payment {payment.tx} may be {twin.tx} under another name, and would then pay twice. "
            "Give the one that has a hash with both tx and extrinsic_index."
        )
    payments.add(db, payment)
    return True
