"""Votes: importing them, recording one, and voiding some."""

import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import sqlalchemy as sa

from paddock.adapters.clock import now
from paddock.adapters.files import file_sha256, open_given
from paddock.adapters.ledger import arenas, boards, publication, votes
from paddock.adapters.locks import Taken
from paddock.domain.arena.board import MOST_COMPETITORS
from paddock.domain.arena.records import Arena, Import, Void, Vote
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.errors import NotFound, Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import printable
from paddock.services.platform import Platform

if TYPE_CHECKING:
    from paddock.adapters.vote_files.repeats import Repeats

# These are published by the job that rates, in this order.
RATED_TABLES = ("voids", "imports", "battles", "arena_leaderboard", "rating_history", "category_leaderboard", "voters")
_AS_A_SUSPECT = "Marked by screening: "
# Every import shares the first lock while it has a folder. One at a time has the second, to compare and to store.
_READING, _STORING = "reading-votes", "storing-votes"
_FOLDER = ".import-"


@dataclass(frozen=True)
class Reading:
    """How to read a file of votes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    outcomes: Mapping[str, str] = field(default_factory=dict)
    skip_bad: bool = False
    date_order: Literal["dmy", "mdy"] | None = None
    model_judged: bool = False
    encoding: str | None = None
    count_repeats: bool = False


@dataclass(frozen=True)
class Imported:
    """An import's result. If the file had no new vote, `import_id` is an earlier import that holds them."""

    arena: str
    import_id: int | None
    imported: int = 0
    skipped: int = 0
    already_imported: int = 0
    problems: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    same_name_as: int | None = None
    left_out: int = 0


def import_votes(platform: Platform, file: Path, arena: str, reading: Reading) -> Imported:
    """Imports all of a file's votes that the arena lacks, or none. The arena is created if it is new."""
    from paddock.adapters.vote_files import read_votes

    settings, name = validate(ArenaSettings, {"name": arena}, "The arena"), printable(file.name)
    if not file.is_fifo():
        open_given(file).close()
    file_hash = file_sha256(file) if file.is_file() else None
    with _folder(platform) as folder, ExitStack() as storing:
        options = {key: value for key, value in vars(reading).items() if key not in ("model_judged", "count_repeats")}
        read = read_votes(file, whole := folder / "votes.parquet", **options)
        done = Imported(arena, None, 0, read.skipped, 0, read.problems, read.columns, None, read.left_out)
        storing.enter_context(platform.locks.held(_STORING))
        with platform.ledger.read() as db:
            counted = _counted_imports(db, arena)
        repeats = _repeats(platform, arena, whole, reading.model_judged, folder)
        for twin in counted:
            is_same = (twin.digest, twin.model_judged) == (read.digest, reading.model_judged)
            has_other_ids = "vote_id" in read.columns and twin.id not in {*repeats.known, *repeats.doubts}
            if is_same and twin.battles == read.imported and not has_other_ids:
                return replace(done, import_id=twin.id, already_imported=twin.battles)
            if file_hash and twin.file_hash == file_hash and not is_same:
                raise Refused(
                    f"This file is import {twin.id} already, and was read in another way then. "
                    f"To replace that, first run: paddock battles void --import {twin.id} --arena {arena}"
                )
        if repeats.own and not reading.count_repeats:
            raise Refused(
                f"{name} holds a stretch of {repeats.own:,} votes twice, with the same times or ids. Nothing was "
                "imported.\nIf it joins several exports, import each by itself. Otherwise pass --count-repeats."
            )
        for earlier, doubt in () if reading.count_repeats else repeats.doubts.items():
            raise Refused(
                f"{name} may overlap import {earlier}: it {doubt}. Nothing was imported.\n"
                f"If it replaces that import, first run: paddock battles void --import {earlier} --arena {arena}\n"
                "If these are other votes that only look alike, pass --count-repeats."
            )
        known, new = sum(repeats.known.values()), folder / "new.parquet" if repeats.known else whole
        done = replace(done, imported=read.imported - known, already_imported=known)
        _check_room(platform, arena, new, name)
        stored = platform.objects.put_file(new) if done.imported else None
        with platform.ledger.write() as db:
            if arenas.find(db, arena) is None:
                arenas.save(db, Arena(name=arena, settings=settings, created_at=now()))
            if stored is None:
                return replace(done, import_id=max(repeats.known, default=None) or None)
            entry = Import(
                id=votes.next_import_id(db),
                arena=arena,
                name=name,
                file_hash=file_hash,
                digest=read.digest,
                votes=stored,
                first_battle=arenas.reserve_battle_ids(db, arena, done.imported),
                battles=done.imported,
                model_judged=reading.model_judged,
                imported_at=now(),
            )
            votes.add_import(db, entry)
    namesake = next((each.id for each in counted if each.name == name and not known), None)
    return replace(done, import_id=entry.id, same_name_as=namesake)


def free_copies(platform: Platform, dry_run: bool) -> Iterator[int]:
    """Deletes what killed imports left, and yields their sizes. It leaves all alone while one is running."""
    with suppress(Taken), platform.locks.held(_READING, wait=False):
        for folder in platform.home.root.glob(f"{_FOLDER}*"):
            yield sum(file.lstat().st_size for file in folder.rglob("*") if not file.is_dir())
            if not dry_run:
                shutil.rmtree(folder)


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
    with ExitStack() as storing:
        if entry.kind == "import":
            storing.enter_context(platform.locks.held(_STORING))
            _check_import_void(platform, entry, undo)
        with platform.ledger.write() as db:
            voids = votes.voids_of(db, arenas.get(db, entry.arena).name)
            is_void = any((void.kind, void.value) == (entry.kind, entry.value) for void in voids)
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


def _check_import_void(platform: Platform, entry: Void, undo: bool) -> None:
    """Refuses a void that would lose another file's votes, and an undoing that would count some twice."""
    from paddock.adapters.vote_files.repeats import CAST_HERE, relies_on

    with platform.ledger.read() as db:
        imports = {str(each.id): each for each in votes.imports_of(db, arenas.get(db, entry.arena).name)}
        counted = _counted_imports(db, entry.arena)
    if (own := imports.get(entry.value)) is None:
        raise NotFound(f'The arena {entry.arena} has no import {entry.value}. See `paddock sql "from imports"`.')
    if not undo:
        later = (each for each in counted if each.id > own.id)
        if needing := [str(e.id) for e in later if own.id in relies_on(platform.objects.verified_path(e.votes))]:
            raise Refused(
                f"Import {own.id} also holds votes of import {' and '.join(needing)}, which would be lost. "
                "To keep only those, void the later ones first, then this one, and import their files again."
            )
    elif own not in counted:
        _check_room(platform, entry.arena, file := platform.objects.verified_path(own.votes), f"import {own.id}")
        if lacking := relies_on(file) - {CAST_HERE, *(each.id for each in counted)}:
            raise Refused(f"Some of these votes are in import {min(lacking)}. Restore that one first.")
        with _folder(platform) as folder:
            repeats = _repeats(platform, entry.arena, file, own.model_judged, folder)
        for twin in {*repeats.known, *repeats.doubts} - {CAST_HERE, *relies_on(file)}:
            raise Refused(
                f"Import {twin} holds some of the same votes, and they would count twice. "
                "Void that one first, or import this one's file again."
            )


def _repeats(platform: Platform, arena: str, file: Path, model_judged: bool, folder: Path) -> "Repeats":
    """The votes in a stored form that the arena counts already, whether they were imported or cast here."""
    from paddock.adapters.vote_files.repeats import CAST_HERE, Votes, find_repeats
    from paddock.services.tables.growing_tables import append_battles
    from paddock.services.tables.schema import TABLES, warehouse_of

    with platform.ledger.read() as db:
        counted, has_cast = _counted_imports(db, arena), votes.between(db, arena, 0, None, 1)
    earlier = {each.id: Votes([platform.objects.verified_path(each.votes)], each.model_judged) for each in counted}
    if has_cast:
        append_battles(platform, arena)
        earlier[CAST_HERE] = Votes(warehouse_of(platform).files(TABLES["battles"], arena), are_battles=True)
    return find_repeats(Votes([file], model_judged), earlier, folder)


@contextmanager
def _folder(platform: Platform) -> Iterator[Path]:
    with (
        platform.locks.held(_READING, shared=True),
        tempfile.TemporaryDirectory(prefix=_FOLDER, dir=platform.home.root) as folder,
    ):
        yield Path(folder)
