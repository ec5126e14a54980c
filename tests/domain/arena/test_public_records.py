"""Four real submissions' published figures, from their raw ones."""

import json
from pathlib import Path

import pytest

from paddock.domain.arena import figures, naming
from paddock.domain.arena.settings import Eligibility
from paddock.domain.arena.submission_file import read_submission

RECORDS = Path(__file__).resolve().parents[4] / "shared/data/records/model-submissions.json"


@pytest.fixture(scope="module")
def entries():
    if not RECORDS.exists():
        pytest.skip("the outside data is absent")
    return json.loads(RECORDS.read_bytes())


@pytest.fixture
def records(entries):
    return [entry["record"] for entry in entries]


def test_all_five_stress_checks_are_reproduced(entries):
    checks = [check for entry in entries for check in entry["stress_checks"]]
    assert len(checks) == 5
    for check in checks:
        ours = figures.stress_figures(check["healthy_seconds"] + check.get("failed_seconds", []))
        assert ours.percentiles == pytest.approx(check["percentiles"], rel=1e-12)
        assert ours.mean == pytest.approx(check["mean"], rel=1e-12)


def test_both_throughputs_are_reproduced(records):
    profiled = [record for record in records if "latencies" in record]
    assert len(profiled) == 2
    for record in profiled:
        ours = figures.throughput_3p7s([figures.Latency(**row) for row in record["latencies"]])
        assert round(ours, 2) == record["throughput_3p7s"]


def test_both_standard_errors_are_reproduced(records):
    scored = [record for record in records if record["family_friendly_score"]]
    assert len(scored) == 2
    for record in scored:
        ours = figures.standard_error(record["family_friendly_score"], 5000)
        assert ours == pytest.approx(record["family_friendly_standard_error"], rel=1e-12)


def test_groups_and_sizes_are_reproduced(records):
    for record in records:
        assert naming.model_group(record["model_repo"]) == record["model_group"]
        assert naming.model_size(record["model_num_parameters"]) == record["model_size"]


def test_service_names_are_reproduced_and_ids_but_for_their_number(entries):
    for entry in entries:
        theirs = entry["record"]["submission_id"]
        assert naming.service_name(theirs) == entry["service_name"]
        ours = naming.submission_id(naming.submission_stem(entry["record"]["model_repo"]), int(theirs.split("_v")[1]))
        assert ours.split("_")[::2] == theirs.split("_")[::2]


def test_reasons_are_reproduced_and_the_missing_one_is_given(records):
    rules = Eligibility(max_output_tokens=64, min_battles=10_000)
    for record in records:
        ours = figures.ineligible_reason(record["max_output_tokens"], record["num_battles"], rules)
        assert ours == record.get("ineligible_reason", "num_battles<10000")


def test_all_four_records_settings_are_accepted_unchanged(records):
    assert len(records) == 4
    for record in records:
        names = ("model_repo", "model_name", "reward_model", "generation_params", "formatter")
        fields = {name: record[name] for name in names}
        submission = read_submission(json.dumps(fields).encode(), "record.json")
        assert submission.model_dump(mode="json", include=set(names)) == fields
