import dagster as dg

from dagster_project.definitions import defs
from dagster_project.direct import open_instance, work_off
from dagster_project.sensors import planned_work
from paddock import query
from paddock.domain.scheduling.plan import Work
from tests.sample_votes import cast

STANDING = dg.AssetKey(["arena", "standing"])


def reported(platform):
    with open_instance(platform) as instance:
        return [record.partition_key for record in instance.fetch_materializations(STANDING, limit=100).records]


def test_votes_cause_one_run_and_a_standing_is_reported_only_when_it_really_changes(platform):
    for name in ("a|b...", "y", "z"):
        cast(platform, "x", name, "tie", times=200)
    assert work_off(platform) == [Work("rate")]
    assert query("SELECT count(*) FROM arena_leaderboard").item() == len(reported(platform)) == 4

    cast(platform, "x", "y")
    assert work_off(platform) == [Work("rate")] and len(reported(platform)) == 4
    cast(platform, "z", "x", times=6)
    work_off(platform)
    assert reported(platform)[0] == "default:z" and len(reported(platform)) == 5

    odd = next(key for key in reported(platform) if "%" in key)
    with open_instance(platform) as instance:
        again = defs.resolve_job_def("standing").execute_in_process(instance=instance, partition_key=odd)
    assert again.get_asset_materialization_events()[0].materialization.metadata["submission_id"].value == "a|b..."


def test_the_sensor_asks_for_a_refresh_when_a_vote_arrives(platform):
    with open_instance(platform) as instance:
        assert not planned_work(dg.build_sensor_context(instance=instance)).run_requests
        cast(platform, "x", "y")
        assert [run.job_name for run in planned_work(dg.build_sensor_context(instance=instance)).run_requests] == [
            "rate"
        ]
