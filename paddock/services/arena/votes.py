"""Votes: importing them, recording one, and voiding some."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.files import file_sha256, open_given
from paddock.adapters.ledger import arenas, boards, publication, votes
from paddock.domain.arena.board import MOST_COMPETITORS
from paddock.domain.arena.records import Arena, Import, Void, Vote
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.errors import NotFound, Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import printable
from paddock.services.platform import Platform

# These are published by the job that rates, in this order.
RATED_TABLES = ("voids", "imports", "battles", "arena_leaderboard", "rating_history", "category_leaderboard", "voters")
_AS_A_SUSPECT = "Marked by screening: "


@dataclass(frozen=True)
class Reading:
    """How to read a file of votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    outcomes: Mapping[str, str] = field(default_factory=dict)
    skip_bad: bool = False
    date_order: Literal["dmy", "mdy"] | None = None
    model_judged: bool = False
    encoding: str | None = None


@dataclass(frozen=True)
class Imported:
    """An import's result. For a repeated file, `import_id` and `already_imported` describe the earlier import."""

    arena: str
    import_id: int | None
    imported: int = 0
    skipped: int = 0
    already_imported: int = 0
    problems: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    same_name_as: int | None = None


def import_votes(platform: Platform, file: Path, arena: str, reading: Reading) -> Imported:
    """Imports all of a file's votes, or none. The arena is created if it is new."""
    from paddock.adapters.vote_files import read_votes

    settings = validate(ArenaSettings, {"name": arena}, "The arena")
    if not file.is_fifo():
        open_given(file).close()
    file_hash = file_sha256(file) if file.is_file() else None
    with tempfile.TemporaryDirectory(prefix=".import-", dir=platform.home.root) as folder:
        options = {name: value for name, value in vars(reading).items() if name != "model_judged"}
        read = read_votes(file, Path(folder, "votes.parquet"), **options)
        _check_room(platform, arena, Path(folder, "votes.parquet"), printable(file.name))
        stored = platform.objects.put_file(Path(folder, "votes.parquet")) if read.imported else None
    with platform.ledger.write() as db:
        if earlier := _earlier(db, arena, file_hash, read.digest, reading.model_judged):
            if (earlier.digest, earlier.model_judged) != (read.digest, reading.model_judged):
                raise Refused(
                    f"This file is import {earlier.id} already, and was read in another way then. "
                    f"To replace that, first run: paddock battles void --import {earlier.id} --arena {arena}"
                )
            return Imported(arena, earlier.id, already_imported=earlier.battles, columns=read.columns)
        if arenas.find(db, arena) is None:
            arenas.save(db, Arena(name=arena, settings=settings, created_at=now()))
        if stored is None:
            return Imported(arena, None, 0, read.skipped, 0, read.problems, read.columns)
        name = printable(file.name)
        namesake = next((entry.id for entry in _counted_imports(db, arena) if entry.name == name), None)
        entry = Import(
            id=votes.next_import_id(db),
            arena=arena,
            name=name,
            file_hash=file_hash,
            digest=read.digest,
            votes=stored,
            first_battle=arenas.reserve_battle_ids(db, arena, read.imported),
            battles=read.imported,
            model_judged=reading.model_judged,
            imported_at=now(),
        )
        votes.add_import(db, entry)
    return Imported(arena, entry.id, read.imported, read.skipped, 0, read.problems, read.columns, namesake)


def record_votes(db: sa.Connection, cast: Sequence[Vote]) -> list[int]:
    """Returns the battles' ids."""
    ids = {}
    for arena, count in Counter(vote.arena for vote in cast).items():
        ids[arena] = itertools.count(arenas.reserve_battle_ids(db, arena, count))
    numbered = {next(ids[vote.arena]): vote for vote in cast}
    votes.add(db, numbered)
    return list(numbered)


def awaits_publishing(db: sa.Connection) -> bool:
    """Whether a table is stale that the job `publish` writes, and not the job that rates."""
    return bool(publication.stale_tables(db).difference(RATED_TABLES))


def void(platform: Platform, entry: Void, *, undo: bool = False) -> None:
    """The battles stay, and are no longer counted. A voter's later votes are not counted either."""
    if undo and entry.kind == "import":
        with platform.ledger.read() as db:
            found = [each for each in votes.imports_of(db, entry.arena) if str(each.id) == entry.value]
        for each in found:
            _check_room(platform, entry.arena, platform.objects.verified_path(each.votes), f"import {each.id}")
    with platform.ledger.write() as db:
        arenas.get(db, entry.arena)
        imports = {str(each.id): each for each in votes.imports_of(db, entry.arena)}
        if entry.kind == "import" and entry.value not in imports:
            raise NotFound(f'The arena {entry.arena} has no import {entry.value}. See `paddock sql "from imports"`.')
        if undo and entry.kind == "import":
            old = imports[entry.value]
            if (twin := _earlier(db, entry.arena, old.file_hash, old.digest, old.model_judged)) and twin != old:
                raise Refused(
                    f"Import {twin.id} holds the same votes, and they would count twice. Void that one first."
                )
        is_void = any((void.kind, void.value) == (entry.kind, entry.value) for void in votes.voids_of(db, entry.arena))
        if undo and not is_void:
            raise NotFound(f'The {entry.kind} "{entry.value}" is not voided in {entry.arena}.')
        if undo:
            votes.remove_void(db, entry)
        elif not is_void:
            votes.add_void(db, entry)


def void_suspects(platform: Platform, arena: str, reasons: Mapping[str, str]) -> list[str]:
    """Voids these voters together, each with a reason, and returns those who counted until now."""
    with platform.ledger.write() as db:
        voided = {void.value for void in votes.voids_of(db, arena) if void.kind == "voter"}
        for voter in (names := [voter for voter in reasons if voter not in voided]):
            reason = _AS_A_SUSPECT + reasons[voter]
            votes.add_void(db, Void(arena=arena, kind="voter", value=voter, voided_at=now(), reason=reason))
    return names


def restore_suspects(platform: Platform, arena: str) -> list[str]:
    """Undoes every `void_suspects`, and returns the voters. Those who were voided one by one stay so."""
    with platform.ledger.write() as db:
        found = votes.voids_of(db, arenas.get(db, arena).name)
        for void in (restored := [void for void in found if (void.reason or "").startswith(_AS_A_SUSPECT)]):
            votes.remove_void(db, void)
    return [void.value for void in restored]


def _check_room(platform: Platform, arena: str, file: Path, what: str) -> None:
    """Refuses votes that would take the arena past the most competitors that are rated."""
    from paddock.adapters.warehouse.counting import count_competitors

    with platform.ledger.read() as db:
        fits = boards.of_arena(db, arena).values()
        rated_to = max((board.counted_to for board in fits), default=0)
        unrated = [entry.votes for entry in _counted_imports(db, arena) if entry.first_battle > rated_to]
    files = [file, *map(platform.objects.verified_path, unrated)]
    if (count := count_competitors(files, [row.name for board in fits for row in board.rows])) > MOST_COMPETITORS:
        raise Refused(
            f"With {what}, the arena {arena} would have {count:,} competitors, and the limit is {MOST_COMPETITORS:,}. "
            "Nothing was changed. Check that model_a and model_b hold models' names, or use another arena."
        )


def _counted_imports(db: sa.Connection, arena: str) -> list[Import]:
    voided = {void.value for void in votes.voids_of(db, arena) if void.kind == "import"}
    return [entry for entry in votes.imports_of(db, arena) if str(entry.id) not in voided]


def _earlier(db: sa.Connection, arena: str, file_hash: str | None, digest: str, model_judged: bool) -> Import | None:
    """The import of the same bytes, or of the same votes."""
    for entry in _counted_imports(db, arena):
        if (entry.digest, entry.model_judged) == (digest, model_judged) or (file_hash and entry.file_hash == file_hash):
            return entry
    return None
