"""What is read from a Bittensor chain, and the form in which Pareton's miners commit there."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

from pydantic import Field, StringConstraints

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, Sha256
from paddock.domain.settings_file import validate

FORM = "v2|CAMPAIGN|BASELINE_COMMIT|sha256:HEX|URL|PAYMENT_BLOCK|PAYMENT_INDEX"

GitCommit = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[0-9a-fA-F]{40}$")]


class ChainRules(Frozen):
    """The section [chain]: what a commitment on the chain calls this campaign, and its baseline."""

    campaign_id: UUID
    baseline_commit: GitCommit


class ChainEntry(ChainRules):
    """A commitment's parts. `patch_hash` is plain: it covers neither an author nor a salt."""

    patch_hash: Sha256
    url: str
    payment_tx: str | None = None


class Transfer(Frozen):
    """TAO that reached the fee's address. `index` is that of its extrinsic in the block."""

    index: int
    payer: str
    amount: Decimal


class Published(Frozen):
    """The text that a hotkey committed. `owner` is the hotkey's coldkey."""

    hotkey: str
    owner: str | None
    text: str


class ChainBlock(Frozen):
    """What a finalised block holds for one subnet, in the chain's order."""

    number: int
    at: datetime
    transfers: tuple[Transfer, ...]
    commitments: tuple[Published, ...]


class ChainRecord(Frozen):
    """One row for each commitment that was read from the chain, and for each fee that could not be recorded."""

    netuid: int = Field(description="The subnet.")
    block: int = Field(description="The finalised block that holds it.")
    position: int = Field(description="Its order among that block's rows, from 1.")
    hotkey: str = Field(description="Who committed it, or paid.")
    text: str = Field(description="What was committed, with control characters spelled out.")
    submission_id: str | None = Field(default=None, description="The entry that it became.")
    reason: str | None = Field(default=None, description="Why it became none.")


def read_entry(text: str) -> ChainEntry:
    """The last two parts are left out where there is no fee."""
    parts = [part.strip() for part in text.split("|")]
    if parts[0] != "v2" or len(parts) not in (5, 7):
        raise Refused(f"It is not of the form {FORM}.")
    _, campaign_id, baseline_commit, digest, url, *payment = parts
    if not (found := re.fullmatch(r"sha256:([0-9a-f]{64})", digest.lower())):
        raise Refused("Its hash must be sha256: and 64 hexadecimal digits.")
    if not all(re.fullmatch(r"[0-9]{1,10}", number) for number in payment):
        raise Refused("Its payment must be two whole numbers: a block, and an index within it.")
    values = {"campaign_id": campaign_id, "baseline_commit": baseline_commit, "patch_hash": found[1], "url": url}
    return validate(ChainEntry, {**values, "payment_tx": "-".join(payment) or None}, "The commitment")
