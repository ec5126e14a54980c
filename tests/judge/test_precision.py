"""A change of precision, whether the engine logs it or not."""

import pytest

from paddock.adapters.vllm.server import facts_in
from paddock.judge.checks import check_precision, check_reported_logprobs
from paddock.judge.evidence import Forcing
from paddock.judge.rules import Bars
from tests.sample_launches import RIGHT, reply, saving


def straying(own, theirs=0.0, dtypes=("float32", "float32")):
    logs = (f"Initializing a V1 LLM engine (v1) with config: model='m', dtype=torch.{each}, x=1" for each in dtypes)
    return saving(0).but(
        with_logprobs=reply(1, logprobs=(-1 - own, -1 + own)),
        baseline_with_logprobs=reply(1, logprobs=(-1 - theirs, -1 + theirs)),
        forcing=Forcing(with_logprobs=RIGHT, baseline_with_logprobs=RIGHT),
        resolved=dict(zip(("baseline", "candidate"), (facts_in(log).resolved for log in logs), strict=True)),
    )


@pytest.mark.parametrize(
    ("launch", "said"),
    [
        (straying(1e-5), None),
        (straying(0.002), "stray from the referee's by 0.002"),
        (straying(0.02, dtypes=("bfloat16", "bfloat16")), None),
        (straying(0, dtypes=("float32", "float16")), "its dtype is float16, not float32"),
    ],
)
def test_a_change_is_shown_and_the_rules_can_forbid_it(launch, said):
    shown, forbidden = (check_precision([launch], Bars(same_precision=is_so)) for is_so in (False, True))
    assert shown.passed and forbidden.passed == (not said)
    assert said in shown.evidence["warning"] if said else "warning" not in shown.evidence


def test_the_bar_on_reported_logprobs_is_relative_to_the_baseline():
    assert [check_reported_logprobs([straying(0.25, theirs)], Bars()).passed for theirs in (0, 0.2)] == [False, True]


def test_a_fine_bar_on_reported_logprobs_is_not_rounded():
    bars = Bars(max_logprob_error=0.0004)
    assert [check_reported_logprobs([straying(error)], bars).passed for error in (0.0003, 0.0005)] == [True, False]
