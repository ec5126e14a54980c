"""What each store promises, whichever kind it is. The registry's and the launcher's have files of their own."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from paddock import query
from paddock.adapters.inbox import BucketInbox
from paddock.adapters.ledger import arenas, counters, publication, votes
from paddock.adapters.ledger.database import upgrade
from paddock.adapters.ledger.schema import metadata
from paddock.adapters.locks import Taken
from paddock.domain.arena.records import Void
from paddock.domain.errors import Busy, NotFound, PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.services.arena.ratings import fit_ratings
from paddock.services.contest import inbox
from paddock.services.tables.schema import TABLES, warehouse_of
from paddock.services.warehouse.publish import publish, refresh_ratings
from tests.sample_models import enter, open_arena
from tests.sample_votes import cast


def overwrite(platform, name, data):
    """As someone with access to the store could. None deletes."""
    if platform.bucket:
        platform.bucket.delete(name) if data is None else platform.bucket.put(name, data)
        return
    (file := platform.home.root / name).parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    if data is not None:
        file.write_bytes(data)


def test_the_migrations_give_the_schema_and_a_newer_one_is_left_alone(either):
    with (ledger := either().ledger).write() as db:
        new = [
            index["dialect_options"].keys() for index in sa.inspect(db).get_indexes("offers") if "held" in index["name"]
        ]
        assert any(name.endswith("_where") for name in new[0])
        metadata.drop_all(db)
        db.exec_driver_sql("DROP TABLE alembic_version")
        released = Path(__file__).parents[1] / "stored_homes/released_format"
        upgrade(db, "0005", version_locations=str(released), path_separator="newline")
    ledger.migrate()
    with ledger.write() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refused, match="newer Paddock"):
        ledger.migrate()


def test_writers_take_turns_and_a_failed_write_leaves_nothing(either):
    def count(ledger):
        for _ in range(25):
            with ledger.write() as db:
                counters.save(db, "count", (counters.find(db, "count") or 0) + 1)
        with pytest.raises(ZeroDivisionError), ledger.write() as db:
            counters.save(db, "count", -1)
            raise ZeroDivisionError

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [either().ledger for _ in range(4)]))
    with either().ledger.glance() as db:
        assert counters.find(db, "count") == 100


def test_a_reader_keeps_its_view_and_holds_up_no_writer(either):
    with either().ledger.read() as reading:
        assert counters.find(reading, "new") is None
        with either().ledger.write() as db:
            counters.save(db, "new", 1)
        assert counters.find(reading, "new") is None


def test_text_and_times_come_back_as_they_were_and_events_cannot_be_changed(either):
    open_arena(platform := either())
    enter(platform, "someone/model")
    void = Void(arena="small", kind="voter", value="Zoë's 100% \\ :x", voided_at=datetime(2030, 1, 2, 3, 4, 5, 6, UTC))
    with platform.ledger.write() as db:
        votes.add_void(db, void)
        assert votes.voids_of(db, "small") == [void]
        with pytest.raises(NotFound):
            arenas.get(db, "small\0")
    for change in ("UPDATE stage_events SET stage = 'x'", "DELETE FROM stage_events"):
        with pytest.raises(sa.exc.IntegrityError, match="append-only"), platform.ledger.write() as db:
            db.exec_driver_sql(change)


def test_a_lock_is_shared_or_held_alone_and_a_measurement_turns_others_away(either):
    one, other = either(), either()
    first, second = one.locks.held("a/b", shared=True), other.locks.held("a/b", shared=True, wait=False)
    with first, second, pytest.raises(Taken), other.locks.held("a/b", wait=False):
        pass
    with other.locks.held("a/b", wait=False), one.device.exclusive(), pytest.raises(Busy), other.device.shared():
        pass
    with other.device.shared():
        pass


def test_an_object_is_read_by_its_hash_and_damage_is_noticed_and_mended(either, tmp_path):
    one, other, data = either(), either(), bytes(range(256)) * 40_000
    (file := tmp_path / "large").write_bytes(data)
    key = one.objects.put_file(file)
    assert (key, other.objects.get(key), other.objects.verified_path(key).read_bytes()) == (sha256(data), data, data)
    for wrong in (b"rot", None):
        overwrite(one, f"objects/sha256/{key[:2]}/{key}", wrong)
        assert (other.objects.unchecked(key), other.objects.is_intact(key)) == (wrong, False)
        with pytest.raises(PlatformFault, match=f"{key} is missing or damaged"):
            other.objects.get(key)
        one.objects.put(data) if wrong else one.objects.adopt(file, key)
        assert other.objects.get(key) == data


def test_the_inbox_sets_a_refused_file_aside_with_its_cause(either, monkeypatch):
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 0)
    platform = either()
    for name in ("nowhere/é.patch", "b.patch.part"):
        overwrite(platform, f"objects/inbox/{name}", b"text")
    assert [[file.name for file in files] for files in inbox.waiting_files(platform)] == [["nowhere/é.patch"]]
    assert inbox.take_files(platform)[0] == [] and [file.name for file in platform.inbox.listing()] == ["b.patch.part"]
    if isinstance(platform.inbox, BucketInbox):
        kept = [platform.bucket.get(each.name) for each in platform.bucket.listing("objects/inbox-refused/")]
    else:
        kept = [f.read_bytes() for f in sorted((platform.objects.root / "inbox-refused").rglob("*.*"))]
    assert kept[0] == b"text" and b'No campaign is named "nowhere"' in kept[1]


def test_the_warehouse_grows_is_compacted_and_is_rebuilt_where_a_file_is_lost(either):
    for _ in range(9):
        cast(either(), "a", "b", times=2)
        cast(either(), "b", "a")
        [board] = fit_ratings(either(), "default")
    refresh_ratings(platform := either(), "default")
    with platform.ledger.read() as db:
        live = publication.live_files(db, "battles", "default")
    assert (board.battles, len(live)) == (27, 2)
    either()
    assert query("SELECT submission_id, num_wins FROM arena_leaderboard").rows() == [("a", 18), ("b", 9)]

    overwrite(platform, f"warehouse/{live[0].path}", None)
    assert warehouse_of(either()).cursor(TABLES["battles"], "default") == 0
    publish(either(), "battles")
    assert query("SELECT count(DISTINCT battle_id), count(*) FROM battles").rows() == [(27, 27)]
