from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from paddock.adapters.ledger import campaigns, rounds
from paddock.adapters.ledger.database import MIGRATIONS, Ledger
from paddock.adapters.ledger.schema import metadata
from paddock.domain.errors import PlatformFault, Refused
from tests.sample_patches import FASTER, send


def test_the_migrations_give_the_schema(platform):
    with platform.ledger.read() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_a_ledger_of_the_format_before_keeps_its_leader_and_gets_a_seed(tmp_path):
    ledger, config = Ledger(tmp_path / "ledger.sqlite"), Config()
    config.set_main_option("script_location", str(MIGRATIONS))
    with ledger.write() as db:
        config.attributes["connection"] = db
        command.upgrade(config, "0002")
        db.exec_driver_sql("INSERT INTO campaigns VALUES ('cup', '{}', '', '', '2030-01-01', NULL, 'cup-p1')")
        for number, leader in enumerate([None, "cup-p1", "cup-p1"], start=1):
            row = (f"cup-r{number}", number, leader)
            db.exec_driver_sql("INSERT INTO rounds VALUES (?, 'cup', ?, date(), date(), '', '', ?, 'why')", row)
    ledger.migrate()
    with ledger.read() as db:
        [change] = campaigns.leader_history(db, "cup")
        assert (change.submission_id, change.round_id, len(campaigns.seed(db, "cup", 4))) == ("cup-p1", "cup-r2", 64)
        assert not rounds.get(db, "cup-r3").void


def test_several_can_open_a_new_ledger_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Ledger(tmp_path / "ledger.sqlite").migrate(), range(4)))
    with Ledger(tmp_path / "ledger.sqlite").read() as db:
        assert db.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar() == 1


@pytest.mark.parametrize("change", ["UPDATE stage_events SET passed = 0", "DELETE FROM stage_events"])
def test_stage_events_are_append_only(contest, change):
    send(contest, FASTER)
    with pytest.raises(sa.exc.IntegrityError, match="append-only"), contest.ledger.write() as db:
        db.exec_driver_sql(change)


def test_a_ledger_from_a_newer_release_is_left_alone(platform):
    with platform.ledger.write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refused, match="newer Paddock"):
        platform.ledger.migrate()


def test_a_damaged_ledger_is_named_and_kept(tmp_path):
    (file := tmp_path / "ledger.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(PlatformFault, match=r"ledger\.sqlite cannot be used"):
        Ledger(file).migrate()
    assert file.read_bytes() == b"not a database" * 100
