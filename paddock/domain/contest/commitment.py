"""A submitter's signed claim on a patch, and the payment that it may need."""

from typing import Annotated

from pydantic import Field

from paddock.domain.contest.hotkey import Address, Hotkey, is_signed_by
from paddock.domain.contest.payments import Block, Payment, Transaction
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, Sha256
from paddock.domain.settings_file import validate


class Payer(Frozen):
    """Who enters, and with which payment. `owner` is the hotkey's coldkey on a chain, which may pay for it."""

    hotkey: str
    owner: str | None = None
    commit_block: int | None = None
    payment_block: int | None = None
    payment_tx: str | None = None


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


def message(campaign: str, baseline: str, patch_hash: str, sealed: bool = False) -> bytes:
    """What is signed. It says whether the hash is sealed, so that a signature cannot be used for the other kind."""
    return f"paddock-commitment-v1:{campaign}:{baseline}:{'sealed:' * sealed}{patch_hash}".encode()


def commit(
    key: Hotkey,
    campaign: Campaign,
    patch_hash: str,
    commit_block: int | None = None,
    payment_tx: str | None = None,
    *,
    sealed: bool = False,
) -> Commitment:
    values = {
        "campaign": campaign.name,
        "baseline": campaign.baseline_image,
        "patch_hash": patch_hash,
        "hotkey": key.address,
        "signature": key.sign(message(campaign.name, campaign.baseline_image, patch_hash, sealed)),
        "commit_block": commit_block,
        "payment_tx": payment_tx,
    }
    return validate(Commitment, values, "The commitment")


def check_signature(commitment: Commitment, campaign: Campaign, patch_hash: str, sealed: bool = False) -> None:
    for field, real in (("campaign", campaign.name), ("baseline", campaign.baseline_image), ("patch_hash", patch_hash)):
        if (claimed := getattr(commitment, field)) != real:
            raise Refused(f"The commitment's {field} is {claimed}, and not {real}. Sign the patch again.", field)
    hotkey, signed = commitment.hotkey, message(campaign.name, campaign.baseline_image, patch_hash, sealed)
    if not is_signed_by(hotkey, signed, commitment.signature):
        raise Refused(f"The commitment's signature is not that of {hotkey}. Sign the patch again.", "signature")


def payment_problem(payer: Payer, campaign: Campaign, payment: Payment | None, spent_on: str | None) -> str | None:
    """`payment` is the operator's record of the transaction that the payer names."""
    fee, tx, on_chain = campaign.manifest.admission.fee, payer.payment_tx, campaign.manifest.chain is not None
    if fee is None:
        return tx and f"The campaign {campaign.name} has no fee. Leave the payment out, and it stays unspent."
    if tx is None:
        how = "'s block and index" if on_chain else ", as `submit --payment-tx` does"
        return f"The campaign {campaign.name} has a fee of {fee:f}. Name your payment{how}."
    if payment is None:
        why = "No transfer to the fee's address was read there" if on_chain else "Submit again once it is imported"
        return f"The payment {tx} is not in the operator's records. {why}."
    if payment.hotkey not in (payer.hotkey, payer.owner):
        return f"The payment {tx} was made for another hotkey than {payer.hotkey}."
    if spent_on:
        return f"The payment {tx} has paid for {spent_on} already. Each submission needs its own."
    if payment.amount < fee:
        return f"The payment {tx} is {payment.amount:f}, and the fee is {fee:f}."
    if payer.payment_block not in (None, payment.block):
        return f"The payment {tx} is in block {payment.block}, and not in {payer.payment_block}."
    if payer.commit_block is not None and payment.block >= payer.commit_block:
        return f"The payment {tx}, in block {payment.block}, does not precede the commitment. Commit again."
    return None
