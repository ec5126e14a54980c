"""The operator's file of payments, and which of its columns means what."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

from paddock.adapters.table_files.reader import read_table
from paddock.adapters.table_files.table import Columns
from paddock.domain.contest.payments import Payment
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import fold


class _PaymentColumns(Columns):
    exact = True

    def __init__(self, file: str) -> None:
        self.file = file

    def likeness(self, names: Sequence[str]) -> float:
        return len(Payment.model_fields.keys() & map(_field, names)) / len(Payment.model_fields)

    def choose(self, names: Sequence[str]) -> dict[str, str]:
        fields = [_field(name) for name in names]
        if wrong := [field for field in Payment.model_fields if fields.count(field) != 1]:
            raise Refused(f"{self.file} needs one column {wrong[0]}. Start it with the line tx,block,amount,hotkey.")
        return {field: names[fields.index(field)] for field in Payment.model_fields}


def read_payments(data: bytes, source: str, encoding: str | None = None) -> list[Payment]:
    """The payments in a table with the columns tx, block, amount and hotkey. Other columns are ignored."""
    with NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(data)
        with read_table(Path(copy.name), source, _PaymentColumns(source), encoding=encoding) as table:
            return [_payment(cells, f"{source} {place}") for place, cells in table.rows()]


def _payment(cells: Mapping[str, str], where: str) -> Payment:
    values = {field: cell.strip() for field, cell in cells.items()}
    if "," in values.get("amount", ""):
        raise Refused(f"{where}: amount is {values['amount']!r}. Write it with a point, as in 1234.5.")
    return validate(Payment, values, where)


def _field(name: str) -> str:
    return fold(name).removeprefix("payment")
