import pytest

from paddock.domain.contest.manifest import Manifest
from paddock.domain.errors import Refused
from paddock.domain.settings_file import read_toml, validate


@pytest.fixture
def read(manifest):
    def read(toml):
        values = manifest.model_dump(exclude_unset=True) | read_toml(toml.encode(), "c.toml")
        return validate(Manifest, values, "c.toml")

    return read


@pytest.mark.parametrize("written", ["2030-01-31", '"2030-01-31"', "2030-02-01T00:59:59+01:00"])
def test_a_deadline_is_in_utc_and_a_date_includes_its_day(read, written):
    assert read(f"deadline = {written}").deadline.isoformat() == "2030-01-31T23:59:59+00:00"


def test_a_default_that_is_written_out_gives_the_same_bytes(read):
    assert read("engine.memory_gib = 8.0\nceilings.p99_itl_ratio = 2.0").canonical() == read("").canonical()


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("name = ", "c.toml is not valid TOML"),
        ('name = "My Cup"', "name is 'My Cup'. Use up to 40 lower-case"),
        ("scoring.margn = 0.1", r"scoring.margn is unknown. Did you mean margin\?"),
        ("[model]", "model.repo is missing"),
        ("ceilings.p99_itl_ms = inf", "p99_itl_ms is inf"),
        ("deadline = 2030-01-31T18:00:00", "time zone"),
        ("deadline = 20300131", "Write it as in 2030-01-31"),
        ('deadline = "01/02/2030"', "Write it as in 2030-01-31"),
        ("deadline = 9999-12-31T23:00:00-05:00", "out of range"),
        ("timing.concurrency = [0]", "timing.concurrency.0 is 0"),
        ("admission.fee = -1", "admission.fee is -1"),
        ('paths.denied = ["./vllm/api/**"]', "can match no path"),
        (r"paths.denied = ['vllm\api']", "can match no path"),
        ('paths.denied = ["!"]', "can match no path"),
        ('engine.flags = ["--trust_remote_code=1"]', "by the setting remote_code"),
        ('engine.flags = ["--dtype float32"]', "as two items"),
        (f'workload = {{sha256 = "{"0" * 64}", max_tokens = 1000}}', "to hold a prompt"),
    ],
)
def test_a_wrong_setting_is_named(read, toml, cause):
    with pytest.raises(Refused, match=cause):
        read(toml)
