"""The operator's records of payments."""

import csv
import re
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

from paddock.domain.contest.hotkey import Address
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.settings_file import validate
from paddock.domain.text import decode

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


def read_payments(data: bytes, source: str) -> list[Payment]:
    """CSV with the columns tx, block, amount and hotkey. Other columns, and lines above the header, are ignored."""
    lines = decode(data, source).split("\n")
    start = next(
        (at for at, line in enumerate(lines) if re.search(r"(?i)amount.*hotkey|hotkey.*amount", line[:10_000])), 0
    )
    reader = csv.reader(
        lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True, strict=True
    )
    try:
        rows = [(start + reader.line_num, [cell.strip("\x1a \t\xa0") for cell in row]) for row in reader]
    except csv.Error as error:
        raise Refused(f"{source} line {start + reader.line_num} is not valid CSV: {error}.") from None
    header = [name.lower().removeprefix("payment_") for name in rows[0][1]]
    if wrong := [name for name in Payment.model_fields if header.count(name) != 1]:
        raise Refused(f"{source} needs one column {wrong[0]}. Start it with the line tx,block,amount,hotkey.")
    payments = []
    for line, row in ((line, row) for line, row in rows[1:] if any(row)):
        if any(row[len(header) :]):
            raise Refused(f"{source} line {line} has {len(row)} values, for {len(header)} columns.")
        values = {name: cell for name, cell in zip(header, row, strict=False) if name in Payment.model_fields and cell}
        if "," in values.get("amount", ""):
            raise Refused(f"{source} line {line}: amount is {values['amount']!r}. Write it with a point, as in 1234.5.")
        payments.append(validate(Payment, values, f"{source} line {line}"))
    return payments
