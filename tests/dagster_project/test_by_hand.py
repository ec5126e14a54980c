"""What an operator does in the UI, and sees there."""

from functools import partial
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest

from dagster_project.assets.partitions import patches
from dagster_project.assets.step import Report, step
from dagster_project.definitions import defs
from dagster_project.direct import work_off
from dagster_project.resources.stores import stores_of
from paddock.adapters.ledger import claims, monitoring
from paddock.domain.checks import Check
from paddock.domain.frozen import sha256
from paddock.judge.measuring.rig import Rig
from paddock.services.contest import rounds
from paddock.services.contest.seats import Seating
from tests.sample_patches import DENIED, FASTER, new_file, send, send_and_build
from tests.sample_votes import cast, import_rows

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


@pytest.mark.parametrize(
    ("data", "made", "failed"),
    [(b"Dear operator", [], "format"), (new_file("vllm/_new.py", "x = (\n"), ["patch_artifact"], "syntax")],
)
def test_a_backfill_makes_no_step_that_a_rejected_patch_never_reached(contest, instance, data, made, failed):
    instance.add_dynamic_partitions("patches", [rejected := send_and_build(contest, data)])
    results = [
        defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=instance,
            asset_selection=[dg.AssetKey(["contest", name]) for name in names],
            partition_key=rejected,
            tags={"dagster/backfill": "abc"},
        )
        for names in (OF_A_PATCH, OF_A_PATCH[2:3], OF_A_PATCH[3:], OF_A_PATCH[5:])
    ]
    assert [event.asset_key.path[1] for each in results for event in each.get_asset_materialization_events()] == made
    assert [each.check_name for each in results[0].get_asset_check_evaluations() if not each.passed] == [failed]


def test_a_patch_whose_intake_failed_is_no_longer_shown_as_failed_once_it_is_rejected(contest, instance):
    def failed():
        # This is what the UI's list of partitions reads.
        keys = [dg.AssetKey(["contest", name]) for name in OF_A_PATCH[:3]]
        return [instance.get_status_by_partition(key, [patch_id], patches)[patch_id] for key in keys]

    instance.add_dynamic_partitions("patches", [patch_id := send(contest, DENIED)])
    intake = partial(defs.resolve_job_def("intake").execute_in_process, instance=instance, partition_key=patch_id)
    contest.objects.path(sha256(DENIED)).unlink()
    assert not intake(raise_on_error=False).success and all(each.name == "FAILED" for each in failed())
    contest.objects.put(DENIED)
    assert intake().success and failed() == [None] * 3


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
        running.setattr(Rig, "start_referee", lambda *_: engine)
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


def test_after_rounds_a_rejection_and_imports_nothing_is_shown_as_unsynced(script, instance, by_hand):
    platform = script.platform
    send_and_build(platform, DENIED), import_rows(platform, "a,b,model_a,code", header="model_a,model_b,winner,tags")
    for speed, rounds_held in ((0.2, ("demo-r1", "demo-r2")), (0, ("demo-r3",))):
        patch_id = script.enter(speed)
        script.play(*rounds_held), work_off(platform)
        for name in OF_A_PATCH:
            by_hand(f"contest/{name}", patch_id)
        for round_id in rounds_held:
            by_hand("contest/round_draw", round_id), by_hand("contest/round_result", round_id)
    import_rows(platform, "c,d,tie", arena="other"), cast(platform, "a", "b"), work_off(platform)
    by_hand("arena/life_cycle"), by_hand("arena/battles", "default")

    graph = defs.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    made = [(node.key, key) for node in graph.asset_nodes for key in instance.get_materialized_partitions(node.key)]
    assert len(made) > 40 and [each for each in made if resolver.get_stale_causes(*each)] == []


def test_a_table_shows_its_total_rows_and_the_categories_leaderboard_its_first(platform, instance):
    import_rows(platform, "a,b,model_a,code", "a,b,tie,", header="model_a,model_b,winner,tags"), work_off(platform)
    import_rows(platform, "c,d,tie", arena="other"), work_off(platform)
    counts = latest(instance, "arena/battles")
    assert (counts["dagster/row_count"].value, counts["dagster/partition_row_count"].value) == (3, 1)
    top = latest(instance, "arena/category_leaderboard", "default")["top"].records
    assert {(row.data["category"], row.data["submission_id"]) for row in top} == {("code", "a"), ("code", "b")}


def test_the_inbox_tells_a_repeat_from_a_new_patch_and_reports_nothing_when_empty(contest, by_hand, monkeypatch):
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 0)
    for name, expected in (("a", {"submitted": "demo-p1"}), ("b", {"submitted_before": "b.patch is demo-p1"})):
        (contest.inbox.folder / f"{name}.patch").write_bytes(FASTER)
        assert shown(by_hand("contest/inbox"))[0] == expected
    assert by_hand("contest/inbox").get_asset_materialization_events() == []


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
    @step("test/asset", None, uses=["home"], checks={"bar": ""})
    def asset(*_):
        return Report({}, [Check(name="bar", passed=passed, evidence=evidence)])

    [found] = dg.materialize([asset], resources={"home": platform}).get_asset_check_evaluations()
    assert (found.passed, found.severity.value, found.description) == expected


def test_resources_show_the_settings_and_no_secret_and_a_run_cannot_change_them(platform, by_hand, monkeypatch):
    with pytest.raises(dg.DagsterResourceFunctionError) as failure:
        by_hand("arena/life_cycle", run_config={"resources": {"ledger": {"config": {"location": "elsewhere"}}}})
    assert "A run cannot change a store" in str(failure.value.user_exception)

    monkeypatch.setenv("PGPASSWORD", "hunter2")
    stores = '[ledger]\nurl = "postgresql://ada@db/x"\n[s3]\nbucket = "abc"\n[registry]\nrepository = "r.example/x"\n'
    platform.home.settings_file.write_text(stores)
    settings = {name: store.config_field.default_value for name, store in stores_of(platform.home).items()}
    assert settings["ledger"] == {"location": "postgresql://ada@db/x", "secrets_from": "PGPASSWORD"}
    assert settings["warehouse"]["location"] == "s3://abc/paddock/warehouse" and "hunter2" not in str(settings)
