"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print the rows as CSV that a spreadsheet opens safely.")]
CampaignName = Annotated[
    str | None, typer.Option("--campaign", metavar="NAME", help="May be left out while only one campaign is open.")
]
Workload = Annotated[
    Path | None, typer.Option(metavar="FILE", help="JSON Lines of prompt, messages or turns, to use instead.")
]
