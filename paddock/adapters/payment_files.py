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
        return len(_wanted(names) & {*map(_field, names)}) / len(_wanted(names))

    def choose(self, names: Sequence[str]) -> dict[str, str]:
        fields = [_field(name) for name in names]
        if wrong := sorted(field for field in _wanted(names) if fields.count(field) != 1):
            headers = "tx,block,amount,hotkey or block,index,amount,hotkey"
            raise Refused(f"{self.file} needs one column {wrong[-1]}. Start it with the line {headers}.")
        return {field.removeprefix("extrinsic"): names[fields.index(field)] for field in sorted(_wanted(names))}


def _wanted(names: Sequence[str]) -> set[str]:
    """Beside `tx`, a column named `index` may only count the rows, so there it must be `extrinsic_index`."""
    fields = {*map(_field, names)}
    naming = fields & {"tx", "extrinsicindex"} or fields & {"index"} or {"tx"}
    return {"block", "amount", "hotkey", *naming}


def read_payments(data: bytes, source: str, encoding: str | None = None) -> list[Payment]:
    """The payments in a table with the columns block, amount, hotkey, and tx or index. Other columns are ignored."""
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
