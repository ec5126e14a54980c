"""The operator's records of payments."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

from paddock.domain.contest.hotkey import Address
from paddock.domain.frozen import Frozen

MAX_PAYMENTS_BYTES = 100_000_000


def _transaction(given: str) -> str:
    tx = given.strip().lower()
    if not re.fullmatch(r"[0-9a-z][0-9a-z:._-]{0,199}", tx):
        raise ValueError("Use a transaction's hash or id, of letters, digits and : . _ -")
    # One hash has one spelling, or it could pay twice.
    return f"0x{tx}" if re.fullmatch(r"[0-9a-f]{64}", tx) else tx


Transaction = Annotated[str, AfterValidator(_transaction)]
Block = Annotated[int, Field(ge=0, lt=2**63)]


class Payment(Frozen):
    """`hotkey` is the submitter that it pays for."""

    tx: Transaction
    block: Block
    amount: Decimal = Field(gt=0, max_digits=38, decimal_places=18)
    hotkey: Address
