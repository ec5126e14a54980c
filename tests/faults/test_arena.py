"""Faults in a model's life, on real vLLM."""

import pytest

from paddock.services.arena.progress import get_model
from tests import needs
from tests.faults.audit import records, stages
from tests.sample_models import GPT2, RERANKER, enter, open_arena
from tests.sample_votes import board

pytestmark = [pytest.mark.engine, pytest.mark.benchmark, needs.sandbox]

LIFE = ["pending", "weights_stored", "engine_ready", "stress_check", "deployed", "profiled", "classified"]


def test_a_run_is_killed_at_each_stage_of_a_models_life(platform, faults):
    open_arena(
        platform,
        judge={"repo": RERANKER, "battles_per_model": 4},
        classifier={"repo": RERANKER, "replies": 2},
        stress={"requests": 2, "timeout_s": 120},
        profile={"clients": [1, 2], "requests_per_client": 1},
    )
    models = [enter(platform, GPT2, {"max_input_tokens": 40, "temperature": heat}) for heat in (0.5, 1)]
    faults.seen |= records(platform.home)

    report = faults.strike("--fault=kill")

    # `deployed` is committed with the stress check.
    assert {*LIFE[1:], "engine spawned"} - {"deployed"} < set(report.struck)
    assert all(any(table in kind for kind in report.struck) for table in ("offers", "votes", "boards"))
    faults.audit(platform)
    for model_id in models:
        assert [stage for stage in stages(platform, model_id) if stage != "restarted"] == LIFE
        assert (get_model(platform, model_id).status, get_model(platform, model_id).facts.classified) == ("deployed", 2)
    with platform.ledger.read() as db:
        votes = db.exec_driver_sql("SELECT count(*) FROM votes").scalar()
    assert [row.num_battles for row in board(platform, "small", "model").values()] == [votes, votes]
