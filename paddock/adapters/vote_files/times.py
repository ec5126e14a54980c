"""Dates and times as people write them."""

from typing import Literal

from paddock.adapters.table_files.table import Table
from paddock.domain.errors import Refused
from paddock.domain.text import fold, quoted

DateOrder = Literal["dmy", "mdy"]

_ISO = r"(19|20|21)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]00(:00)?)?)?"
_NUMERIC_DAY = r"^(?:[a-z]{3,9}\.?,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)(?:$|[ ,t])"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_PARTS = (
    r"^(.+?)(?:(?:t|,? |,? at )(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?| ?([ap])\.?m\.?)"
    r" ?(?:(?:utc|gmt)?([+-])([01]?\d)(?::?([0-5]\d))?(?: utc| \(.*\)|\[.*\])?|([a-z][a-z_/]*))?)?$"
)
_PART_NAMES = ["day", "hour", "minute", "second", "half", "bare_half", "sign", "zone_hour", "zone_minute", "zone"]
# CST, IST and BST are left out, because each names several zones.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_NAMED_MONTHS = [form.replace("M", month) for form in ("%d M %Y", "M %d %Y", "%Y M %d") for month in ("%b", "%B")]
# A spreadsheet's day count, a date without marks, then seconds since 1970 and their thousandths. No ranges overlap.
_COUNTED = """
    CREATE MACRO counted(n) AS CASE
        WHEN n BETWEEN 36526 AND 73050 THEN make_timestamp(round((n - 25569) * 86400)::BIGINT * 1000000)
        WHEN n BETWEEN 19700101 AND 21000101 THEN try_strptime(n::BIGINT::VARCHAR, '%Y%m%d')
        WHEN n BETWEEN 19700101e6 AND 21000101e6 THEN try_strptime(n::BIGINT::VARCHAR, '%Y%m%d%H%M%S')
        WHEN n BETWEEN 1e8 AND 5e9 THEN make_timestamp((n * 1e6)::BIGINT)
        WHEN n BETWEEN 1e11 AND 5e12 THEN make_timestamp((n * 1e3)::BIGINT)
        WHEN n BETWEEN 1e14 AND 5e15 THEN make_timestamp(n::BIGINT)
        WHEN n BETWEEN 1e17 AND 5e18 THEN make_timestamp((n / 1e3)::BIGINT)
    END;
"""


def define_instant(table: Table, order: DateOrder | None) -> None:
    """Defines `instant(text)`: the time in UTC, or null if the text is not one."""
    table.db.execute(_COUNTED)
    _leave_out_durations(table)
    # Most files hold only plain times, and planning the query for the other spellings takes longer than reading them.
    if spelled := table.has(rf"staged WHERE NOT regexp_full_match(voted_at, '|{_ISO}|\d+(\.\d+)?')"):
        _define_spelled(table, order or _settle_order(table))
    table.db.execute(f"""
        CREATE MACRO instant(text) AS CASE
            WHEN text = '' THEN NULL
            WHEN regexp_full_match(text, '{_ISO}') THEN try_cast(text AS TIMESTAMP)
            WHEN try_cast(text AS DOUBLE) IS NOT NULL THEN counted(try_cast(text AS DOUBLE))
            ELSE {"spelled(text)" if spelled else "NULL"}
        END
    """)


def _leave_out_durations(table: Table) -> None:
    """A column `time` of small numbers holds the time spent. A spreadsheet's day counts have fractions there."""
    if fold(table.chosen.get("voted_at", "")) != "time" or "voted_at" in table.columns.named:
        return
    number = "try_cast(replace(tidy(voted_at), ',', '.') AS DOUBLE)"
    is_large, has_days_only = f"{number} >= 19700101", f"bool_and({number} BETWEEN 36526 AND 73050)"
    query = f"""SELECT count({number}) > count(*) / 2 AND NOT bool_or({is_large})
        AND NOT ({has_days_only} AND bool_or({number} % 1 <> 0)) FROM staged WHERE voted_at <> ''"""
    if table.db.execute(query).fetchall()[0][0]:
        table.leave_out("voted_at")


def _settle_order(table: Table) -> DateOrder:
    """The order that the file's own dates prove. If none of them depends on the order, either will do."""
    found = table.db.execute(
        rf"""
        SELECT CASE WHEN one > 12 THEN 'dmy' WHEN two > 12 THEN 'mdy' ELSE 'either' END,
            min(file_row_number), arg_min(voted_at, file_row_number)
        FROM (
            SELECT *, try_cast(day.one AS INT) AS one, try_cast(day.two AS INT) AS two
            FROM (
                SELECT file_row_number, voted_at,
                    regexp_extract(lower(tidy(voted_at)), '{_NUMERIC_DAY}', ['one', 'two', 'year']) AS day
                FROM staged WHERE NOT regexp_matches(voted_at, '^\d\d\d')
            )
        )
        WHERE one <> two AND try(make_date(2000, least(one, two), greatest(one, two))) IS NOT NULL
        GROUP BY ALL
        """
    ).fetchall()
    first = {order: (number, text) for order, number, text in found}
    if ("dmy" in first) != ("mdy" in first) or not first:
        return "mdy" if "mdy" in first else "dmy"
    places = table.locate([number for number, _ in first.values()])
    where = {order: places[number].label for order, (number, _) in first.items()}
    file, column = table.file, quoted(table.chosen["voted_at"])[1:-1]
    if "dmy" in first:
        raise Refused(
            f"{file} {where['dmy']}: {column} is {quoted(first['dmy'][1])}, with the day first, but {where['mdy']} has "
            f"{quoted(first['mdy'][1])}. Write all dates one way, or pass --date-order dmy|mdy with --skip-bad-rows."
        )
    raise Refused(
        f"{file} {where['either']}: {column} is {quoted(first['either'][1])}, and nothing in the file says whether "
        "the day or the month comes first. Pass --date-order dmy|mdy."
    )


def _define_spelled(table: Table, order: DateOrder) -> None:
    day_month = "%d %m" if order == "dmy" else "%m %d"
    zones = " ".join(f"WHEN '{name}' THEN {hours}" for name, hours in _ZONES.items())
    table.db.execute(rf"""
        SET VARIABLE places = (SELECT list(lower(name)) FROM pg_timezone_names());
        CREATE MACRO spaced(day) AS
            trim(regexp_replace(regexp_replace(replace(day, 'sept ', 'sep '), '(\d)(st|nd|rd|th)( of)?\b', '\1'),
                '[-/., ]+', ' ', 'g'));
        -- With a short year, 24-01-15 is as likely to start with the year as to end with it.
        CREATE MACRO midnight(day) AS CASE
            WHEN regexp_full_match(day, '\d{{4}}[-/. ]+\d\d?[-/. ]+\d\d?\.?') THEN try_strptime(spaced(day), '%Y %m %d')
            WHEN regexp_full_match(day, '\d\d?[-/. ]+\d\d?[-/. ]+\d{{4}}')
                THEN try_strptime(spaced(day), '{day_month} %Y')
            WHEN regexp_full_match(day, '\d\d?[/.]\d\d?[/.]\d\d') THEN try_strptime(spaced(day), '{day_month} %y')
            WHEN regexp_matches(day, '\d{{4}}') THEN try_strptime(spaced(day), {_NAMED_MONTHS})
            ELSE try_strptime(spaced(day), ['%d %b %y', '%b %d %y'])
        END;
        CREATE MACRO amount(digits) AS coalesce(try_cast(replace(digits, ',', '.') AS DOUBLE), 0);
        CREATE MACRO clock(hour, minute, second, half) AS CASE
            WHEN hour < if(half = '', 24, 13) AND minute < 60 AND second < 61 THEN to_microseconds((1e6 * (
                3600 * if(half = '', hour, hour % 12 + if(half = 'p', 12, 0)) + 60 * minute + second))::BIGINT)
        END;
        CREATE MACRO place(zone) AS getvariable('places')[list_position(getvariable('places'), zone)];
        CREATE MACRO in_utc(wall, p) AS CASE
            WHEN contains(p.zone, '/') THEN timezone(place(p.zone), wall)::TIMESTAMP
            ELSE wall - to_minutes((60 * CASE p.zone {zones} END
                + if(p.sign = '-', -1, 1) * (60 * amount(p.zone_hour) + amount(p.zone_minute)))::BIGINT)
        END;
        -- The list of one binds the parts to a name, so that the expression is matched only once.
        CREATE MACRO written(text) AS [
            in_utc(
                midnight(p.day) + clock(amount(p.hour), amount(p.minute), amount(p.second), p.half || p.bare_half), p)
            FOR p IN [regexp_extract(regexp_replace(lower(tidy(text)), '{_WEEKDAY}', ''), '{_PARTS}', {_PART_NAMES})]
        ][1];
        CREATE MACRO spelled(text) AS CASE
            WHEN regexp_full_match(tidy(text), '\d+([.,]\d+)?') THEN counted(amount(tidy(text)))
            WHEN regexp_full_match(tidy(text), '\d{{1,3}}([., ]\d{{3}}){{3,}}') THEN counted(amount(fold(text)))
            ELSE [CASE WHEN year(t) BETWEEN 1900 AND 2200 THEN t END FOR t IN [written(text)]][1]
        END;
    """)
