import pytest

from paddock.domain.arena.figures import ineligible_reason, latency_of, stress_figures, throughput_3p7s
from paddock.domain.arena.settings import Eligibility


def test_one_request_is_every_percentile():
    assert set(stress_figures([2.0]).percentiles.values()) == {2.0}


def test_a_latency_row_has_throughput_mean_and_percentiles():
    assert latency_of(3, [6, 1, 2], 4).model_dump() == pytest.approx(
        {"batch_size": 3, "throughput": 0.75, "latency_mean": 3, "latency_p50": 2, "latency_p90": 5.2}
    )


@pytest.mark.parametrize(
    ("means", "clients"),
    [
        ({3: 4.7, 1: 2.7}, 2),
        ({1: 2.7, 3: 4.7, 5: 3.0, 6: 9.0}, 2),
        ({1: 2.0, 3: 3.7}, 3),
        ({1: 3.7, 3: 3.7}, 1),
        ({1: 1.0, 10: 3.6}, None),
        ({1: 3.8, 10: 9.0}, None),
        ({}, None),
    ],
)
def test_throughput_is_read_at_the_first_crossing_and_never_extrapolated(means, clients):
    latencies = [latency_of(size, [mean], 1) for size, mean in means.items()]
    assert throughput_3p7s(latencies) == (clients and pytest.approx(clients / 3.7))


@pytest.mark.parametrize(
    ("tokens", "required", "battles", "reason"),
    [
        (80, 64, 0, "max_output_tokens!=64"),
        (64, 64, 99, "num_battles<100"),
        (64, 64, 100, None),
    ],
)
def test_the_first_broken_rule_is_the_reason(tokens, required, battles, reason):
    assert ineligible_reason(tokens, battles, Eligibility(max_output_tokens=required, min_battles=100)) == reason
