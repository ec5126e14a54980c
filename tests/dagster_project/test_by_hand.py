"""What an operator does in the UI, and sees there."""

from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest

from assets.partitions import patches
from assets.step import Report, step
from dagster_project.definitions import defs
from dagster_project.direct import work_off
from paddock.adapters.ledger import claims, monitoring
from paddock.domain.checks import Check
from paddock.services.contest import rounds
from paddock.services.contest.seats import Seating
from resources.stores import STORES
from tests.sample_patches import DENIED, FASTER, send, send_and_build
from tests.sample_votes import cast

OF_A_PATCH = ("patch_artifact", "patched_source", "engine_image", "deployed_engine", "stress_metrics", "verdict")


def shown(result):
    [event] = result.get_asset_materialization_events()
    return {name: value.value for name, value in event.materialization.metadata.items()}, event.materialization.tags


def latest(instance, name, partition=None):
    wanted = dg.AssetRecordsFilter(dg.AssetKey(name.split("/")), asset_partitions=partition and [partition])
    return instance.fetch_materializations(wanted, limit=1).records[0].asset_materialization.metadata


def faults(platform):
    with platform.ledger.read() as db:
        return claims.faults(db), monitoring.failures_by_job(db)


def test_a_run_with_nothing_to_do_succeeds_and_is_no_fault(contest, by_hand):
    rejected, waiting = send_and_build(contest, DENIED), send(contest, FASTER)
    for name, key in (("verdict", rejected), ("deployed_engine", waiting), ("round_draw", "demo-r7")):
        assert by_hand(f"contest/{name}", key).get_asset_materialization_events() == []
    assert faults(contest) == ({}, {})


def test_a_backfill_gets_each_partition_of_a_rejected_patch_with_the_cause(contest, instance):
    instance.add_dynamic_partitions("patches", [rejected := send_and_build(contest, DENIED)])
    result = defs.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance,
        asset_selection=[dg.AssetKey(["contest", name]) for name in OF_A_PATCH],
        partition_key=rejected,
        tags={"dagster/backfill": "abc"},
    )
    causes = [event.materialization.metadata["not_made"].value for event in result.get_asset_materialization_events()]
    assert len(causes) == len(OF_A_PATCH) and all("is rejected" in c and "denied path" in c for c in causes)


def test_execute_all_checks_needs_no_partition_and_checks_each(contest, instance):
    instance.add_dynamic_partitions("patches", [send_and_build(contest, data) for data in (FASTER, DENIED)])
    checks = dg.AssetSelection.checks_for_assets(["contest", "patch_artifact"], ["contest", "verdict"])
    selected = checks.resolve_checks(defs.resolve_asset_graph())
    job = defs.resolve_implicit_global_asset_job_def().get_subset(asset_selection=set(), asset_check_selection=selected)

    result = job.execute_in_process(instance=instance)

    paths = {each.partition: each.passed for each in result.get_asset_check_evaluations() if each.check_name == "paths"}
    assert paths == {"demo-p1": True, "demo-p2": False} and not result.get_asset_materialization_events()


def test_materialising_again_keeps_the_metadata_and_the_data_version(script, by_hand, monkeypatch):
    patch_id = script.enter(0.2)
    script.open("demo-r1")
    steps = {"baseline_engine": "demo-r1", "deployed_engine": patch_id}
    with monkeypatch.context() as running:
        engine = SimpleNamespace(lease=SimpleNamespace(image_digest="sha256:abc", start_seconds=21.5))
        running.setattr(rounds, "start_referee", lambda *_: engine)
        running.setattr(Seating, "deploy", lambda _: engine)
        first = {name: shown(by_hand(f"contest/{name}", key)) for name, key in steps.items()}
    script.seat(patch_id), rounds.close_round(script.platform, "demo-r1"), script.play("demo-r2")
    steps |= {"verdict": patch_id, "contest_leaderboard": "demo"}
    first |= {name: shown(by_hand(f"contest/{name}", key)) for name, key in steps.items() if name not in first}

    for name, key in steps.items():
        metadata, tags = shown(by_hand(f"contest/{name}", key))
        assert (metadata, tags["dagster/data_version"]) == (first[name][0], first[name][1]["dagster/data_version"])
    assert first["baseline_engine"][0]["start_seconds"] == first["deployed_engine"][0]["start_seconds"] == 21.5


def test_waiting_rejected_and_finished_patches_differ_and_a_leaderboard_shows_its_rows(script, instance):
    platform, scored = script.platform, script.enter(0.2)
    script.play("demo-r1", "demo-r2")
    rejected, waiting = send_and_build(platform, DENIED), send(platform, FASTER)

    result = defs.resolve_job_def("publish").execute_in_process(instance=instance)

    assert {each.partition: each.passed for each in result.get_asset_check_evaluations()} == {
        scored: True,
        rejected: False,
    }
    # This is what the UI's list of partitions reads.
    accepted = dg.AssetCheckKey(dg.AssetKey(["contest", "standing"]), "accepted")
    with partition_loading_context(dynamic_partitions_store=instance):
        [state] = instance.event_log_storage.get_asset_check_state([(accepted, patches)]).values()
        shown = {status.name: [*subset.subset_value.get_partition_keys()] for status, subset in state.subsets.items()}
    assert (shown["SUCCEEDED"], shown["FAILED"]) == ([scored], [rejected])
    assert waiting in instance.get_dynamic_partitions("patches")
    assert instance.get_materialized_partitions(dg.AssetKey(["contest", "standing"])) == {scored, rejected}
    assert latest(instance, "contest/standing", scored)["leader"].value is True
    top = [record.data for record in latest(instance, "contest/contest_leaderboard", "demo")["top"].records]
    assert [(row["submission_id"], row["status"], row["score"]) for row in top] == [
        (scored, "scored", "0.2"),
        (rejected, "rejected", ""),
        (waiting, "pending", ""),
    ]


def test_a_table_is_shown_as_unsynced_only_once_an_input_has_changed(contest, instance, by_hand):
    def unsynced():
        resolver = CachingStaleStatusResolver(instance, defs.resolve_asset_graph(), LoadingContextForTest(instance))
        shown = {"arena/battles": "default", "arena/ratings": "default", "contest/contest_leaderboard": "demo"}
        return [name for name, key in shown.items() if resolver.get_stale_causes(dg.AssetKey(name.split("/")), key)]

    send(contest, DENIED), cast(contest, "x", "y"), work_off(contest)
    assert unsynced() == []
    by_hand("arena/battles", "default")
    assert unsynced() == []
    cast(contest, "x", "y"), by_hand("arena/battles", "default")
    assert unsynced() == ["arena/ratings"]


def test_a_refused_inbox_file_is_a_failed_check_with_the_cause(contest, instance, monkeypatch):
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 0)
    (contest.inbox.folder / "nowhere").mkdir()
    (contest.inbox.folder / "nowhere/a.patch").write_bytes(FASTER)
    assert {each.job for each in work_off(contest)} <= {"publish"}
    assert 'nowhere/a.patch: No campaign is named "nowhere"' in latest(instance, "contest/inbox")["refused"].value
    [record] = instance.get_records_for_run(
        instance.get_run_ids(dg.RunsFilter(job_name="inbox"))[0], of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION
    ).records
    assert not record.event_log_entry.dagster_event.event_specific_data.passed


def test_battles_that_were_materialised_alone_are_still_rated(platform, by_hand):
    cast(platform, "x", "y")
    work_off(platform)
    cast(platform, "x", "y")
    by_hand("arena/battles", "default")
    work_off(platform)
    assert shown(by_hand("arena/arena_leaderboard", "default"))[0]["top"].records[0].data["num_battles"] == "2"


@pytest.mark.parametrize(
    ("passed", "evidence", "expected"),
    [
        (True, {"tested": True}, (True, "ERROR", None)),
        (True, {"tested": False}, (False, "WARN", "It could not be tested.")),
        (True, {"warning": "Near the bar."}, (False, "WARN", "Near the bar.")),
        (False, {"warning": "Near the bar."}, (False, "ERROR", None)),
    ],
)
def test_a_check_that_was_not_tested_or_has_a_warning_is_no_plain_pass(platform, passed, evidence, expected):
    @step("test/asset", None, uses=(), checks={"bar": ""})
    def asset(*_):
        return Report({}, [Check(name="bar", passed=passed, evidence=evidence)])

    [found] = dg.materialize([asset]).get_asset_check_evaluations()
    assert (found.passed, found.severity.value, found.description) == expected


def test_resources_show_the_settings_and_no_secret_and_a_run_cannot_change_them(platform, by_hand, monkeypatch):
    with pytest.raises(dg.DagsterResourceFunctionError) as failure:
        by_hand("arena/life_cycle", run_config={"resources": {"ledger": {"config": {"location": "elsewhere"}}}})
    assert "A run cannot change LedgerResource" in str(failure.value.user_exception)

    monkeypatch.setenv("PGPASSWORD", "hunter2")
    stores = '[ledger]\nurl = "postgresql://ada@db/x"\n[s3]\nbucket = "abc"\n[registry]\nrepository = "r.example/x"\n'
    platform.home.settings_file.write_text(stores)
    settings = {name: store.of(platform.home).model_dump() for name, store in STORES.items()}
    assert settings["ledger"] == {"location": "postgresql://ada@db/x", "secrets_from": "PGPASSWORD"}
    assert settings["warehouse"]["location"] == "s3://abc/paddock/warehouse" and "hunter2" not in str(settings)
