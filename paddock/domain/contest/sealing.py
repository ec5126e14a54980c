"""Sealed entries: a hash is committed first, and the file that has it is revealed later."""

import re
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from paddock.domain.contest.stages import MAX_PATCH_BYTES
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.text import quoted

REVEAL = "reveal"
MAX_URL = 2000
MAX_REVEAL_BYTES = MAX_PATCH_BYTES + 200
SALT_LINE = re.compile(rb"paddock-salt: ([0-9a-f]{32,128})\n")
_HOST = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[1-9][0-9]{0,4})?"
_SOONEST_RETRY, _LATEST_RETRY = timedelta(seconds=10), timedelta(minutes=10)


def _host(given: str) -> str:
    if not re.fullmatch(_HOST, host := given.lower().removesuffix(":443")):
        raise ValueError("Give a host's whole name, with or without a port, as in files.example.org")
    return host


class RevealRules(Frozen):
    """The section [reveal]. `hosts` are the only ones from which a file is fetched."""

    within_hours: float = Field(default=24, gt=0, le=24 * 365)
    hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()

    def check_url(self, url: str) -> None:
        """The host must stand alone between `https://` and a slash, where no two parsers can differ about it."""
        found = re.fullmatch(rf"https://({_HOST})(/[!-\[\]-~]*)?", url, re.IGNORECASE | re.ASCII)
        if not found or len(url) > MAX_URL:
            form = f"Write it as in https://HOST/PATH, with no spaces or password, in up to {MAX_URL} characters."
            raise Refused(f"The URL is {quoted(url)}. {form}", "url")
        if (host := _host(found[1])) not in self.hosts:
            allowed = f"only from {', '.join(self.hosts)}" if self.hosts else "from no host. Upload the file instead"
            raise Refused(f"The URL's host is {host}, and the campaign fetches {allowed}.", "url")


def reveal_file(patch: bytes, salt: str) -> bytes:
    """What is revealed: a line of salt, without which a small patch could be guessed from its hash, and the patch."""
    return f"paddock-salt: {salt}\n".encode() + patch


def hash_header(campaign: str, author: str) -> str:
    return f"paddock-sealed-v1:{campaign}:{author}"


def sealed_hash(campaign: str, author: str, file: bytes) -> str:
    """The hash that is committed. It covers the author, so it is of no use to anyone else."""
    return sha256(f"{hash_header(campaign, author)}\n".encode() + file)


def next_fetch(committed_at: datetime, now: datetime) -> datetime:
    """When to try a URL again. Each wait is as long as all before it."""
    return now + min(max(now - committed_at, _SOONEST_RETRY), _LATEST_RETRY)
