"""The operator's records of payments."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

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


def place_of(tx: str) -> tuple[int, int] | None:
    """The block and the index of a payment that is named as BLOCK-INDEX."""
    found = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", tx)
    return (int(found[1]), int(found[2])) if found else None


class Payment(Frozen):
    """`hotkey` is the submitter that it pays for. With no hash, `tx` is its block and its index there: 8974192-4."""

    tx: Transaction
    block: Block
    amount: Decimal = Field(gt=0, max_digits=38, decimal_places=18)
    hotkey: Address
    index: Block | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_by_its_place(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if values.get("index") is not None:
            return {**values, "tx": values.get("tx") or f"{values.get('block')}-{values['index']}"}
        place = place_of(str(values.get("tx")))
        return {**values, "index": place[1]} if place and str(place[0]) == str(values.get("block")) else values

    @property
    def has_hash(self) -> bool:
        return place_of(self.tx) != (self.block, self.index)

    def is_the_same_as(self, other: "Payment") -> bool:
        """Whether two records that share a hash or a place agree in all that both state."""
        hashes = {each.tx for each in (self, other) if each.has_hash}
        indexes = {self.index, other.index} - {None}
        agree = (self.block, self.amount, self.hotkey) == (other.block, other.amount, other.hotkey)
        return agree and len(hashes) < 2 and len(indexes) < 2
