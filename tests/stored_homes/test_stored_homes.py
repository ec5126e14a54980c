"""What a release stored opens whole in every later one."""

import json
import tarfile
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from paddock import query
from paddock.adapters.ledger.database import VERSIONS
from paddock.domain.scheduling.plan import Work
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from paddock.services.upkeep.backups import restore
from paddock.services.warehouse.publish import publish, refresh_ratings
from paddock.web.serving.app import create_app
from tests.sample_votes import board, cast

STORED = sorted(Path(__file__).parent.glob("*.tar.xz"))


def test_there_is_a_home_of_the_newest_format():
    assert STORED[-1].name == f"{VERSIONS[-1]}.tar.xz", "Run `python -m tests.stored_homes.make`."


@pytest.mark.parametrize("archive", STORED, ids=lambda file: file.name)
def test_its_tables_verdicts_pages_keys_and_pending_work_are_there(archive, home, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    restore(tmp_path / "backup", home)
    platform, stored = Platform(home), json.loads(archive.with_name(archive.name.replace("tar.xz", "json")).read_text())

    assert {text: query(text).to_dicts() for text in stored["answers"]} == stored["answers"]
    assert all(verify(platform, f"demo-p{number}").ok for number in (1, 2, 3))
    assert {Work("intake", "demo-p4"), Work("deploy", "someone-good_v1")} <= set(work.planned(platform))
    for table in ("campaigns", "round_levels", "stress_requests", "rewards"):
        publish(platform, table)
    assert query("SELECT submitter, share FROM rewards").rows() == [("ada", 1)]
    joined = "FROM campaigns JOIN rounds USING (campaign) JOIN round_levels USING (round_id)"
    arrivals = query(f"{joined} JOIN stress_windows USING (submission_id, round_id)")["arrivals"].unique().item()
    assert arrivals == ("turns" if archive.name < "0010" else "clients")
    ada = TestClient(create_app(platform), "http://127.0.0.1", headers={"Authorization": f"Bearer {stored['key']}"})
    pages = ("campaigns/demo", "rounds/demo-r2", "submissions/demo-p2", "submissions/someone-good_v1", "arenas/small")
    for path in (*pages, "metrics"):
        assert ada.get(f"/{path}").status_code == 200, path

    cast(platform, "a", "b", voter="eve", tags=("code",), bold_a=1, bold_b=0)
    refresh_ratings(platform, "default")
    assert query("SELECT count(*), count(tags) FROM battles WHERE arena = 'default'").row(0) == (4, 1)
    assert query("SELECT count(*) FROM rating_history WHERE style_controlled_rating IS NULL").item() >= 2
    assert board(platform)["a"].style_controlled_rating and query("SELECT voter FROM voters").item() == "eve"
