"""The names that a release gave its users are still there, and its home opens with its Dagster history."""

import tarfile
from pathlib import Path

import dagster as dg
import pytest

from dagster_project.definitions import defs
from dagster_project.direct import open_instance, work_off
from paddock import query
from paddock.domain.scheduling.plan import Work
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from tests.compatibility.interface import interface

HERE = Path(__file__).parent


def key(name):
    return dg.AssetKey(name.split("/"))


def test_each_released_flag_route_field_column_setting_asset_check_job_and_sensor_is_there():
    # A schema's own name is in no request or reply.
    released = (HERE / "released_interface.txt").read_text().replace("field Kit ", "field CampaignBundle ")
    assert set(released.splitlines()) - interface() == set()


@pytest.mark.parametrize("job", ["rate", "publish", "judge"])
def test_a_job_that_took_no_key_still_takes_none(platform, job):
    with open_instance(platform) as instance:
        assert defs.resolve_job_def(job).execute_in_process(instance=instance).success


def test_a_released_home_keeps_its_history_and_gains_the_new_partitions(home):
    with tarfile.open(HERE / "released_home.tar.xz") as archive:
        archive.extractall(home.root.parent, filter="data")
    platform, everything = Platform(home), "FROM contest_leaderboard, arena_leaderboard ORDER BY ALL"
    with open_instance(platform) as instance:
        runs, rows = set(instance.get_run_ids()), query(everything)
        assert len(runs) == 7 and "default:GPT%204" in instance.get_dynamic_partitions("models")

    assert set(work_off(platform)) == {Work("rate"), Work("publish")} and work_off(platform) == []

    assert query(everything).equals(rows) and verify(platform, "demo-p1").ok
    with open_instance(platform) as instance:
        assert runs < set(instance.get_run_ids()) and all(instance.all_logs(run) for run in runs)
        assert instance.get_dynamic_partitions("models") == []
        expected = {
            "contest/verdict": {"demo-p1"},
            "contest/standing": {"demo-p1", "demo-p2"},
            "contest/contest_leaderboard": {"demo"},
            "warehouse/round_entries": {"demo-r1", "demo-r2"},
            "arena/ratings": {"default"},
            "arena/standing": {"default:GPT%204", "default:b"},
            "arena/imported_standing": {"default:GPT 4", "default:b"},
        }
        assert {name: instance.get_materialized_partitions(key(name)) for name in expected} == expected
