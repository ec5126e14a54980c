"""A submitter's signed claim on a patch, and the payment that it may need."""

from typing import Annotated

from pydantic import Field

from paddock.domain.contest.hotkey import Address, Hotkey, is_signed_by
from paddock.domain.contest.payments import Block, Payment, Transaction
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, Sha256
from paddock.domain.settings_file import validate


class Commitment(Frozen):
    """`baseline` is the digest of the campaign's baseline image. The blocks are the chain's word, and are unsigned."""

    campaign: str = Field(max_length=40)
    baseline: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")
    patch_hash: Sha256
    hotkey: Address
    signature: Annotated[str, Field(pattern=r"^(0x)?[0-9a-fA-F]{128}$")]
    commit_block: Block | None = None
    payment_block: Block | None = None
    payment_tx: Transaction | None = None


def message(campaign: str, baseline: str, patch_hash: str) -> bytes:
    return f"paddock-commitment-v1:{campaign}:{baseline}:{patch_hash}".encode()


def commit(
    key: Hotkey, campaign: Campaign, patch_hash: str, commit_block: int | None = None, payment_tx: str | None = None
) -> Commitment:
    values = {
        "campaign": campaign.name,
        "baseline": campaign.baseline_image,
        "patch_hash": patch_hash,
        "hotkey": key.address,
        "signature": key.sign(message(campaign.name, campaign.baseline_image, patch_hash)),
        "commit_block": commit_block,
        "payment_tx": payment_tx,
    }
    return validate(Commitment, values, "The commitment")


def check_signature(commitment: Commitment, campaign: Campaign, patch_hash: str) -> None:
    for field, real in (("campaign", campaign.name), ("baseline", campaign.baseline_image), ("patch_hash", patch_hash)):
        if (claimed := getattr(commitment, field)) != real:
            raise Refused(f"The commitment's {field} is {claimed}, and not {real}. Sign the patch again.", field)
    if not is_signed_by(
        commitment.hotkey, message(campaign.name, campaign.baseline_image, patch_hash), commitment.signature
    ):
        raise Refused(
            f"The commitment's signature is not that of {commitment.hotkey}. Sign the patch again.", "signature"
        )


def check_payment(commitment: Commitment, campaign: Campaign, payment: Payment | None, spent_on: str | None) -> None:
    """`payment` is the operator's record of the commitment's transaction."""
    if problem := _payment_problem(commitment, campaign, payment, spent_on):
        raise Refused(problem, "payment_tx")


def _payment_problem(
    commitment: Commitment, campaign: Campaign, payment: Payment | None, spent_on: str | None
) -> str | None:
    fee, tx = campaign.manifest.admission.fee, commitment.payment_tx
    if fee is None:
        return tx and f"The campaign {campaign.name} has no fee. Leave the payment out, and it stays unspent."
    if tx is None:
        return f"The campaign {campaign.name} has a fee of {fee:f}. Name your payment, as `submit --payment-tx` does."
    if payment is None:
        return f"The payment {tx} is not in the operator's records. Submit again once it is imported."
    if payment.hotkey != commitment.hotkey:
        return f"The payment {tx} was made for another hotkey than {commitment.hotkey}."
    if spent_on:
        return f"The payment {tx} has paid for {spent_on} already. Each submission needs its own."
    if payment.amount < fee:
        return f"The payment {tx} is {payment.amount:f}, and the fee is {fee:f}."
    if commitment.payment_block not in (None, payment.block):
        return f"The payment {tx} is in block {payment.block}, and not in {commitment.payment_block}."
    if commitment.commit_block is not None and payment.block >= commitment.commit_block:
        return f"The payment {tx}, in block {payment.block}, does not precede the commitment. Commit again."
    return None
