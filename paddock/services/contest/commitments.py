"""The one place where commitments and payments enter. `submit --key` and a chain's watcher both come through it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from paddock.adapters.files import read_given
from paddock.adapters.ledger import patches, payments
from paddock.domain.contest.commitment import Commitment, check_payment, check_signature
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


def signer(campaign: Campaign, patch_hash: str, commitment: Commitment | None) -> str | None:
    """The hotkey that has signed this patch for this campaign."""
    if commitment:
        check_signature(commitment, campaign, patch_hash)
        return commitment.hotkey
    if campaign.manifest.admission.needs_signature:
        raise Refused(
            f"The campaign {campaign.name} takes signed patches only. Sign it, as `submit --key` does.", "signature"
        )
    return None


def paid_fields(db: sa.Connection, campaign: Campaign, commitment: Commitment) -> dict[str, Any]:
    """The signature and payment that a submission records. Adding it, in the same transaction, spends the payment."""
    tx = commitment.payment_tx
    payment, spent_on = (payments.find(db, tx), patches.paid_with(db, tx)) if tx else (None, None)
    check_payment(commitment, campaign, payment, spent_on)
    signed = commitment.model_dump(include={"hotkey", "signature", "commit_block", "payment_tx"})
    return {**signed, "payment_block": payment.block if payment else None}


def read_payments_file(file: Path, encoding: str | None = None) -> list[Payment]:
    from paddock.adapters.payment_files import read_payments

    return read_payments(read_given(file, MAX_PAYMENTS_BYTES), str(file), encoding)


def import_payments(platform: Platform, found: Sequence[Payment]) -> int:
    """Stores payments, and returns how many were new. If one contradicts an earlier record, none is stored."""
    new = 0
    with platform.ledger.write() as db:
        for payment in found:
            if (known := payments.find(db, payment.tx)) is None:
                payments.add(db, payment)
                new += 1
            elif known != payment:
                raise Refused(
                    f"The payment {payment.tx} is recorded already, as {known.amount:f} in block {known.block} "
                    f"for {known.hotkey}. Nothing was imported: correct or remove its line."
                )
    return new
