"""Dates and times as people write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import cache, lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from paddock.adapters.table_files.cells import is_unknown, number, text_in, tidy
from paddock.domain.errors import Refused
from paddock.domain.text import quoted

DateOrder = Literal["dmy", "mdy"]

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_ISO = re.compile(r"(19|20|21)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:\d\d)?)?)?")
_NUMERIC_DAY = re.compile(r"\s*(?:[a-z]{3,9}\.?,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+(?:\d{4}|\d\d)(?:$|[\s,t])", re.I)
_SPELLED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>.+?)(?:(?:t|,? |,? at )(?P<hour>\d\d?)(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?)? ?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?:(?:utc|gmt)?(?P<sign>[+-])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?(?: utc| \(.*\)|\[.*\])?"
    r"|(?P<zone>[a-z][a-z_/]*))?)?"
)
# CST, IST and BST are left out, because each names several zones.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_NAMED_MONTHS = [form.replace("M", month) for form in ("%d M %Y", "M %d %Y", "%Y M %d") for month in ("%b", "%B")]
# The years 2000 to 2099, as a spreadsheet counts them.
_DAYS = 36526, 73050


def instant(cell: Any, order: DateOrder = "dmy") -> int | None:
    """Microseconds since 1970, or None if the cell is not a time. It is in UTC unless it names a zone."""
    try:
        if _ISO.fullmatch(text := cell if type(cell) is str else text_in(cell)):
            moment = datetime.fromisoformat(text)
        elif text.replace(".", "", 1).isdecimal():
            return _counted(float(text))
        elif (count := number(text)) is not None:
            return _counted(float(count))
        else:
            moment = _spelled(tidy(text).lower(), order)
    except (ValueError, KeyError):
        return None
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return since // _MICROSECOND if 1900 <= moment.year <= 2200 else None


def date_order(cells: Iterable[tuple[int, str]], file: str, unit: str, column: str) -> DateOrder:
    """The order that a column's own dates prove, from each row's number and text. If none needs one, either will do."""
    first: dict[str, str] = {}
    for at, text in cells:
        if day := _NUMERIC_DAY.match(text):
            one, two = map(int, day.groups())
            if one != two and _midnight(f"2000-{min(one, two)}-{max(one, two)}", "dmy"):
                found = "dmy" if one > 12 else "mdy" if two > 12 else "either"
                first.setdefault(found, f"{unit} {at}: {column} is {quoted(text)}")
    if first.keys() >= {"dmy", "mdy"}:
        raise Refused(
            f"{file} {first['dmy']}, with the day first, but at {first['mdy']}. "
            "Write all dates one way, or pass --date-order dmy|mdy with --skip-bad-rows."
        )
    if first.keys() == {"either"}:
        raise Refused(
            f"{file} {first['either']}, and nothing in the file says whether the day or the month comes first. "
            "Pass --date-order dmy|mdy."
        )
    return "mdy" if "mdy" in first else "dmy"


def are_durations(cells: Iterable[tuple[int, str]]) -> bool:
    """Whether a column holds small numbers, such as the time spent. A spreadsheet's day counts have fractions."""
    numbers_ahead, all_days, has_fraction = 0, True, False
    for _, text in cells:
        if (value := number(text.replace(",", "."))) is None:
            numbers_ahead -= not is_unknown(text)
        elif value >= 19700101:
            return False
        else:
            numbers_ahead, all_days = numbers_ahead + 1, all_days and _DAYS[0] <= value <= _DAYS[1]
            has_fraction |= value != value.to_integral_value()
    return numbers_ahead > 0 and not (all_days and has_fraction)


def _counted(count: float) -> int | None:
    """Seconds since 1970 and their thousandths, a spreadsheet's days, or a date without marks. No ranges overlap."""
    if 19700101 <= count <= 21000101 or 19700101e6 <= count <= 21000101e6:
        moment = datetime.strptime(str(round(count)).ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        return (moment - _EPOCH) // _MICROSECOND
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= count / per_second <= 5e9:
            return round(count * (1e6 / per_second) if per_second < 1e9 else count / 1e3)
    return round((count - 25569) * 86400) * 10**6 if _DAYS[0] <= count <= _DAYS[1] else None


def _spelled(text: str, order: DateOrder) -> datetime:
    if len(text) > 200 or not (parts := _SPELLED.fullmatch(text)) or not (day := _midnight(parts["day"], order)):
        raise ValueError
    hour, minute, second, zone_hour, zone_minute = (
        float((parts[name] or "0").replace(",", "."))
        for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    if hour > (12 if parts["half"] else 23):
        raise ValueError
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "p")
    offset = timedelta(hours=zone_hour, minutes=zone_minute) * (-1 if parts["sign"] == "-" else 1)
    name = parts["zone"] or ""
    zone = ZoneInfo(_places()[name]) if "/" in name else timezone(offset or timedelta(hours=_ZONES[name]))
    return day.replace(tzinfo=zone) + timedelta(hours=hour, minutes=minute, seconds=second)


@lru_cache(4096)
def _midnight(day: str, order: DateOrder) -> datetime | None:
    numeric = "%d %m" if order == "dmy" else "%m %d"
    forms = ["%Y %m %d", f"{numeric} %Y", *_NAMED_MONTHS, "%d %b %y", "%b %d %y"]
    # With hyphens and a short year, 24-01-15 is as likely to start with the year as to end with it.
    forms += [f"{numeric} %y"] * bool(re.fullmatch(r"\d+[/.]\d+[/.]\d\d", day))
    words = re.sub(r"(?<=\d)(st|nd|rd|th)( of)?\b|(?<=\bsep)t\b", "", day)
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/., ]+", " ", words).strip(), form).replace(tzinfo=UTC)
    return None


@cache
def _places() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
