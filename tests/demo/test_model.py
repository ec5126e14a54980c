"""One real model, from its submission to a person's vote and its teardown."""

import pytest

from dagster_project.direct import work_off
from paddock import query
from paddock.services.scheduling import work
from tests import needs
from tests.command_line import living, paddock_json, processes_of
from tests.sample_models import CHAT_MODEL, RERANKER, enter, open_arena

pytestmark = [pytest.mark.engine, needs.sandbox]


def test_a_model_is_deployed_answers_is_rated_by_a_blind_vote_and_ends(platform):
    brief = {"stress": {"requests": 2, "timeout_s": 120}, "profile": {"clients": [1], "requests_per_client": 1}}
    open_arena(platform, teardown_grace_s=0, classifier={"repo": RERANKER, "replies": 2}, **brief)
    ids = [enter(platform, CHAT_MODEL, {"temperature": temperature}) for temperature in (0.2, 1.0)]
    with work.using_engines(platform):
        work_off(platform)
        started = processes_of(platform.home)
        assert paddock_json("chat", ids[0], "Why is the sea salty?")["model_output"]

        battle = paddock_json("battles", "new", "What do owls eat?", "--arena", "small")
        assert battle.keys() == {"id", "reply_a", "reply_b", "expires_at"}
        names = paddock_json("battles", "vote", battle["id"], "a", "--as", "grace")
        first, second = paddock_json("leaderboard", "arena")
        assert (first["submission_id"], second["submission_id"]) == (names["model_a"], names["model_b"])

        assert [paddock_json("teardown", model_id)["status"] for model_id in ids] == ["torndown"] * 2
        work_off(platform)
        assert started and not living(started)
    assert query("SELECT voter, outcome FROM battles").rows() == [("grace", "model_a")]
