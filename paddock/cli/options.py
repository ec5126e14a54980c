"""Options that several commands share."""

import getpass
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print the rows as CSV that a spreadsheet opens safely.")]
CampaignName = Annotated[
    str | None, typer.Option("--campaign", metavar="NAME", help="May be left out while only one campaign is open.")
]
Workload = Annotated[Path | None, typer.Option(metavar="FILE", help="Prompts, chats or a trace, to use instead.")]
TimeUnit = Annotated[
    Literal["s", "ms", "us", "ns"] | None, typer.Option(help="Of a workload's times, if the file does not show it.")
]
Column = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=NAME", help="A workload's column, as in prompt=request.text.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as cp1251. UTF-8, UTF-16 and Windows-1252 need no naming.")
]
Flags = Annotated[str | None, typer.Option(metavar="TEXT", help='The engine\'s settings, as in "NAME=1 --dtype half".')]
Profile = Annotated[bool, typer.Option("--profile", help="Also show where each side's time goes.")]
ArenaName = Annotated[str, typer.Option("--arena", metavar="NAME")]
NewName = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Replaces the name in the file.")]
Id = Annotated[str, typer.Argument(metavar="ID")]


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("It must be a number above 0.")
    return value


def amount(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, callback=positive, help=text)


MaxTtft = Annotated[float | None, amount("MS", "A limit on the time to the first token.")]
MaxItl = Annotated[float | None, amount("MS", "A limit on a reply's mean gap between tokens.")]
MaxE2e = Annotated[float | None, amount("MS", "A limit on the time to the last token.")]
Price = Annotated[float | None, amount("X", "The price of an hour of the machine, for the cost of tokens.")]
Model = Annotated[str | None, typer.Option(metavar="REPO", help="On the hub, or a folder. Default: the demo's.")]
Trust = Annotated[bool, typer.Option("--trust", help="Let a patch or a checkout run code outside the sandbox.")]
Concurrency = Annotated[str | None, typer.Option(metavar="N,N", help="Numbers of clients. Default: 1,32.")]
Rules = Annotated[Path | None, typer.Option(metavar="FILE", help="A campaign's manifest, for all else.")]
ReportFile = Annotated[Path | None, typer.Option("--report", metavar="FILE", help="A .md or an .html.")]


def clients_in(concurrency: str | None) -> list[int]:
    if concurrency is not None and not re.fullmatch(r" *[0-9]{1,9} *(, *[0-9]{1,9} *)*", concurrency):
        raise typer.BadParameter("--concurrency takes whole numbers, as in 1,4,16.")
    return [*map(int, concurrency.split(","))] if concurrency else []


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "anonymous"


def one_form(csv: bool, json: bool) -> None:
    if csv and json:
        raise typer.BadParameter("Give --csv or --json, not both.")
