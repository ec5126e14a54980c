import pytest

from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Pair
from paddock.domain.contest.score import Score
from paddock.domain.stream import Reply


@pytest.fixture
def manifest():
    return Manifest(
        name="cup", baseline={"vllm": "1.0", "torch": "2.0"}, model={"repo": "a/b"}, workload={"sha256": "0" * 64}
    )


@pytest.fixture
def pair():
    """Makes two replies with the same tokens, from the times at which each engine sent them."""

    def reply(times):
        return Reply(token_ids=range(len(times)), token_ms=times, text="hi", finish_reason="length", e2e_ms=times[-1])

    return lambda baseline, candidate: Pair(first="baseline", baseline=reply(baseline), candidate=reply(candidate))


@pytest.fixture
def scored():
    return lambda value, width=0.01, total=0.1: Score(
        value=value,
        low=value - width,
        high=value + width,
        total_speedup=total,
        prompts=6,
        covers_launch_variation=False,
    )
