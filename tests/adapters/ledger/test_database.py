from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from paddock.adapters.ledger.database import Ledger
from paddock.domain.errors import PlatformFault, Refused
from tests.sample_patches import FASTER, send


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
