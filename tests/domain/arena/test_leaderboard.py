from datetime import UTC, datetime

import pytest

from paddock.domain.arena.leaderboard import public_record
from paddock.domain.arena.records import Facts, Model
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.submission import ModelSubmission

AT = datetime(2030, 1, 1, 3, tzinfo=UTC)


def record(classified, passed, **classifier):
    times = dict.fromkeys(("committed_at", "updated_at", "status_since"), AT)
    names = dict.fromkeys(("id", "arena", "stem", "submitter", "name", "stage"), "a")
    facts, spec = Facts(classified=classified, passed=passed), ModelSubmission(model_repo="a/b")
    model = Model(**times, **names, version=1, status="deployed", spec=spec, facts=facts)
    return public_record(model, ArenaSettings(name="a", internal_developers=["a"], classifier=classifier))


def test_a_safety_score_is_null_until_all_replies_are_classified():
    assert "family_friendly_score" not in record(0, 0) and "family_friendly_score" not in record(4999, 4000)
    done = record(5000, 4000)
    assert (done["family_friendly_score"], done["classifier"]) == (0.8, "unitary/toxic-bert")
    assert done["family_friendly_standard_error"] == pytest.approx(0.00565685)
    assert (done["us_pacific_date"], done["is_internal_developer"]) == ("2029-12-31", True)


@pytest.mark.parametrize("classifier", [{"repo": "x/finetuned-sst-2"}, {"repo": "x/y", "stand_in": True}])
def test_a_stand_in_never_gives_one(classifier):
    done = record(5000, 4000, **classifier)
    assert "family_friendly_score" not in done and done["classifier_pass_rate"] == 0.8
