"""All that is decided before an engine starts, or after. test_on_vllm.py has the engines."""

import itertools

import pytest

from dagster_project.direct import work_off
from paddock import query
from paddock.adapters.ledger import arenas, monitoring
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.scheduling.plan import Work
from paddock.services.arena import battles
from paddock.services.arena.arenas import read_settings
from paddock.services.arena.deployment import deploy_engine
from paddock.services.arena.life_cycle import apply_rules, request_status
from paddock.services.arena.progress import get_model, learn, set_status
from paddock.services.arena.ratings import fit_ratings
from paddock.services.arena.standings import model_status
from paddock.services.arena.submissions import resubmit, submit_model
from paddock.services.arena.weights import fetch_weights
from paddock.services.scheduling import work
from paddock.services.warehouse.publish import refresh_ratings
from tests.sample_models import CHAT_MODEL, GPT2, RERANKER, deployed, enter, open_arena, says
from tests.sample_votes import board, cast


def stages(platform, model_id):
    return [event.stage for event in model_status(platform, model_id).stages]


def test_a_resubmission_is_the_next_version_and_transfers_nothing(platform):
    open_arena(platform)
    first = fetch_weights(platform, enter(platform, GPT2))
    second = fetch_weights(platform, resubmit(platform, first.id).id)
    assert (first.id, second.id) == ("distilbert-distilgpt2_v1", "distilbert-distilgpt2_v2")
    status = model_status(platform, second.id)
    assert status.stages[-1].evidence["transferred_bytes"] == 0
    assert (status.model_num_parameters, status.submission_type, len(status.revision)) == (81_912_576, "basic", 40)
    assert (status.family_friendly_score, status.celo_rating) == (None, None)


@pytest.mark.parametrize(
    ("repo", "more", "cause"),
    [
        ("/no/such/folder", {}, "/no/such/folder"),
        (GPT2, {"params": {"max_output_tokens": 600}}, "over half of the model's context"),
        (GPT2, {"params": {"best_of": 2}, "reward_model": GPT2}, "must be a sequence-classification model"),
    ],
)
def test_a_model_that_cannot_work_fails_early_in_a_run_that_succeeds(platform, repo, more, cause):
    open_arena(platform)
    model_id = enter(platform, repo, **more)
    assert Work("deploy", model_id) in work_off(platform)
    assert stages(platform, model_id) == ["pending", "failed"] and cause in get_model(platform, model_id).reason


def test_a_model_too_large_for_the_device_fails_with_the_cause(platform):
    open_arena(platform)
    (platform.home.root / "paddock.toml").write_text("arena_memory_gib = 2.5")
    model_id = fetch_weights(platform, enter(platform, CHAT_MODEL)).id
    assert stages(platform, model_id) == ["pending", "failed"]
    assert "too large for the device: it needs 3.0 GiB of 2.5" in get_model(platform, model_id).reason


def test_a_model_waits_while_the_device_is_full_and_says_so_once(platform):
    open_arena(platform)
    (platform.home.root / "paddock.toml").write_text("arena_memory_gib = 4")
    first, second = (fetch_weights(platform, enter(platform, repo)).id for repo in (CHAT_MODEL, GPT2))
    with platform.ledger.write() as db:
        learn(db, first, admitted=True)
    assert deploy_engine(platform, second) is None and deploy_engine(platform, second) is None
    assert "The device is full" in model_status(platform, second).reason
    assert stages(platform, second) == ["pending", "weights_stored", "waiting"]
    assert Work("deploy", second) not in work.planned(platform)
    request_status(platform, first, "cancelled", "It was withdrawn.")
    assert Work("deploy", second) in work.planned(platform)


@pytest.mark.engine
def test_a_quantised_model_is_stored_and_the_cpu_says_that_it_cannot_serve_it(platform):
    open_arena(platform)
    model_id = enter(platform, CHAT_MODEL, quantization="w4a16")
    work_off(platform)
    status = model_status(platform, model_id)
    assert (status.quantization, status.model_num_parameters) == ("w4a16", 134_515_008)
    assert stages(platform, model_id) == ["pending", "weights_stored", "failed"] and "w4a16" in status.reason.lower()


def test_the_arenas_own_missing_model_fails_no_submitter(platform):
    arena = open_arena(platform)
    broken = arena.settings.model_copy(
        update={"reward_model": arena.settings.reward_model.model_copy(update={"repo": "/gone"})}
    )
    with platform.ledger.write() as db:
        arenas.save(db, arena.model_copy(update={"settings": broken}))
    with pytest.raises(PlatformFault, match="cannot get its reward_model"):
        fetch_weights(platform, model_id := enter(platform, GPT2, {"best_of": 2}))
    assert get_model(platform, model_id).status == "pending"


def test_only_the_operator_can_submit_a_folder(platform):
    with pytest.raises(Refused, match="Only the operator"):
        submit_model(platform, ModelSubmission(model_repo="/etc"), "default", "ada")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[cut]\nratng = 1", "Did you mean rating"),
        (f'[judge]\nrepo = "{RERANKER}"\n[reward_model]\nrepo = "{RERANKER}"', "vote for its own picks"),
        ('prompts = "missing.jsonl"', "missing.jsonl cannot be read"),
    ],
)
def test_wrong_settings_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "arena.toml").write_text(f'name = "small"\n{text}')
    with pytest.raises(Refused, match=cause):
        read_settings(tmp_path / "arena.toml")


def test_settings_are_checked_against_the_models_and_freeze_with_the_first_submission(platform):
    with pytest.raises(Refused, match="fail_labels has toxic"):
        open_arena(platform, classifier={"repo": RERANKER, "fail_labels": ["toxic"]})
    open_arena(platform, keep_conversations=True)
    open_arena(platform)
    enter(platform, GPT2)
    with pytest.raises(Refused, match="frozen"):
        open_arena(platform, keep_conversations=True)


def test_each_change_has_one_event_however_often_it_is_asked_for(platform):
    open_arena(platform)
    model_id, other = deployed(platform), deployed(platform)
    for status in ("inactive", "inactive", "torndown", "torndown", "pending", "pending"):
        request_status(platform, model_id, status, f"To {status}.")
    log = [(event.stage, event.reason) for event in model_status(platform, model_id).stages[2:]]
    assert log == [("inactive", "To inactive."), ("torndown", "To torndown."), ("pending", "To pending.")]
    assert stages(platform, other) == ["pending", "deployed"]
    with pytest.raises(Refused, match="only a model that is deployed"):
        request_status(platform, model_id, "inactive", "")


def test_the_cut_needs_enough_battles_by_the_right_judge_and_a_redeployed_model_gets_as_many_again(platform):
    open_arena(platform, cut={"min_battles": 100})
    good, bad = deployed(platform), deployed(platform)

    def fight(times, **options):
        cast(platform, good, bad, times=9 * times, arena="small", **options)
        cast(platform, bad, good, times=times, arena="small", **options)
        fit_ratings(platform, "small")
        return [(model.id, model.status) for model in apply_rules(platform)]

    assert fight(20, source="model_judged") == fight(9) == []
    assert fight(1) == [(bad, "inactive")] and "below the cut of 950" in get_model(platform, bad).reason
    request_status(platform, bad, "pending", "One more chance.")
    with platform.ledger.write() as db:
        set_status(db, bad, "deployed", "By the test.")
    assert (fight(9), fight(1)) == ([], [(bad, "inactive")])


def test_a_cut_that_depends_on_suspect_voters_is_held_and_the_operator_is_told_once(platform):
    open_arena(platform, cut={"min_battles": 100, "rating": 1070})
    good, victim, poor = (deployed(platform) for _ in range(3))
    for voter in range(60):
        for a, b in itertools.permutations((good, victim, poor), 2):
            cast(platform, a, b, "model_b" if a == poor and voter % 10 else "model_a", arena="small", voter=f"u{voter}")
    cast(platform, good, "other", "tie", times=500, arena="small")
    for winner in (good, "other"):
        cast(platform, winner, victim, times=60, arena="small", voter="rival")
        cast(platform, victim, winner, "model_b", times=60, arena="small", voter="rival")
    fit_ratings(platform, "small")

    assert [model.id for model in (*apply_rules(platform), *apply_rules(platform))] == [poor]
    assert get_model(platform, victim).status == "deployed"
    with platform.ledger.read() as db:
        [notice] = (row for row in monitoring.after(db, "verdict", 0, 100) if row["stage"] == "cut_held")
    assert notice["submission_id"] == victim and "battles voters --arena small" in notice["reason"]

    for voter in range(300):
        cast(platform, good, victim, times=4, arena="small", voter=f"late{voter}")
    fit_ratings(platform, "small")
    assert [model.id for model in apply_rules(platform)] == [victim]


@pytest.mark.parametrize("keep", [True, False])
def test_a_battle_takes_one_vote_and_keeps_its_conversation_only_if_the_arena_does(platform, keep):
    arena = open_arena(platform, keep_conversations=keep)
    pair = [get_model(platform, deployed(platform)) for _ in range(2)]
    said = battles.Conversation(request=says("a secret"), reply_a="short", reply_b="much longer")
    battle = battles.open_battle(platform, arena, "people", pair, said)
    assert "someone" not in battle.model_dump_json()

    assert battles.vote(platform, battle.id, "model_b", "grace").model_b == pair[1].id

    with pytest.raises(Refused, match="has its vote already"):
        battles.vote(platform, battle.id, "model_a")
    refresh_ratings(platform, "small")
    assert board(platform, "small")[pair[1].id].num_wins == 1
    [(source, voter, length, stored)] = query("SELECT source, voter, length_b, conversation FROM battles").rows()
    assert (source, voter, length) == ("human", "grace", 11)
    assert (stored and platform.objects.load(battles.Conversation, stored)) == (said if keep else None)


def test_an_unanswered_battle_expires(platform):
    arena = open_arena(platform, battle_expiry_s=1e-6)
    pair = [get_model(platform, deployed(platform)) for _ in range(2)]
    battle = battles.open_battle(
        platform, arena, "people", pair, battles.Conversation(request=says("Hi"), reply_a="", reply_b="")
    )
    with pytest.raises(Refused, match="expired"):
        battles.vote(platform, battle.id, "tie")
