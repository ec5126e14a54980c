"""One real arena, shared by these tests. Those that change it come last."""

import json
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest

from dagster_project.direct import execute, open_instance, work_off
from paddock import query
from paddock.adapters import processes
from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine
from paddock.domain.arena.capacity import owner_of
from paddock.domain.arena.conversation import ChatRequest
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.submission import Formatter
from paddock.domain.arena.transcript import Conversation
from paddock.domain.errors import Busy, PlatformFault, Refused
from paddock.domain.scheduling.plan import Work
from paddock.services.arena import deployment, judging
from paddock.services.arena.arenas import create_arena
from paddock.services.arena.engines import fetch_checkpoint, running_engine
from paddock.services.arena.judging import decide
from paddock.services.arena.progress import get_model
from paddock.services.arena.replies import Responder, Scorer, chat, formatted
from paddock.services.arena.standings import model_status
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from tests import needs
from tests.command_line import eventually, in_background, living, paddock, paddock_json, processes_of
from tests.sample_models import CHAT_MODEL, GPT2, RERANKER, enter, open_arena, says
from tests.sample_patches import FAULTY_ENGINE, runs_at_start, small_campaign
from tests.sample_votes import cast

pytestmark = [pytest.mark.engine, needs.sandbox]

STOPS = ["\n", "You:", "</s>", "####", "<|endoftext|>"]
TEMPLATES = {"memory_template": "{bot_name} is {memory}\n", "user_template": "{user_name}: {message}\n"}


def another_reranker(platform, folder):
    """A judge must have other tensors than the reward model. These differ in one bit."""
    shutil.copytree(platform.weights.folder(fetch_checkpoint(platform, RERANKER, "main")[0]), folder)
    (file := folder / "model.safetensors").chmod(0o644)
    tensors = bytearray(file.read_bytes())
    tensors[-4] ^= 1
    file.write_bytes(tensors)
    return str(folder)


@pytest.fixture(scope="module")
def arena(module_folder):
    with pytest.MonkeyPatch.context() as patcher:
        # So that classifying takes several runs.
        patcher.setattr(deployment, "BATCH", 3)
        patcher.setattr(deployment, "SLICE_SECONDS", 0)
        platform = Platform()
        open_arena(
            platform,
            teardown_grace_s=0,
            house_model={"model_repo": CHAT_MODEL, "generation_params": {"best_of": 2, "max_output_tokens": 8}},
            reward_model={"repo": RERANKER},
            judge={"repo": another_reranker(platform, module_folder / "judge"), "battles_per_model": 4},
            classifier={"repo": RERANKER, "replies": 5},
            stress={"requests": 2, "timeout_s": 120},
            profile={"clients": [1, 3], "requests_per_client": 1},
            cut={"min_battles": 30},
        )
        ids = SimpleNamespace(
            chatty=enter(platform, CHAT_MODEL, {"best_of": 3, "presence_penalty": 0.4, "min_p": 0.01}),
            reward=enter(platform, RERANKER, {"max_output_tokens": 1}, formatter={"response_template": ""}),
            plain=enter(platform, GPT2, {"max_input_tokens": 40, "stopping_words": STOPS}, formatter=TEMPLATES),
        )
        with work.using_engines(platform):
            yield SimpleNamespace(platform=platform, folder=module_folder, done=work_off(platform), **vars(ids))
            started = processes_of(platform.home)
        assert started and not living(started)


def engine_processes(platform, model_id):
    engine = platform.engines.running(owner_of(get_model(platform, model_id).facts.writer), 0)
    return processes.find(engine.lease.keeper).children(recursive=True)


def stages(arena, model_id):
    return [event.stage for event in model_status(arena.platform, model_id).stages]


def test_a_model_is_deployed_profiled_and_classified_in_several_runs(arena):
    assert stages(arena, arena.chatty) == [
        *("pending", "weights_stored", "engine_ready", "stress_check", "deployed", "profiled", "classified")
    ]
    record = paddock_json("status", arena.chatty)
    assert ([row["batch_size"] for row in record["latencies"]], record["gpu_counts"]) == ([1, 3], {})
    assert arena.done.count(Work("assess", arena.chatty)) == 2
    counts = "SELECT count(*) FROM {} WHERE submission_id = ?"
    tables = ("stress_requests", "stress_metrics", "latency_profiles", "classified_replies", "quality_vs_latency")
    assert [query(counts.format(table), [arena.chatty]).item() for table in tables] == [2, 1, 2, 5, 1]


def test_a_stand_in_is_named_and_gives_no_safety_score(arena):
    record = model_status(arena.platform, arena.chatty)
    assert (record.classifier, record.classified_replies, record.family_friendly_score) == (RERANKER, 5, None)
    shown = paddock("leaderboard", "arena").stdout
    assert "a model judge's votes" in shown and "says nothing about safety" in shown


def test_submissions_share_engines_and_the_judges_is_freed_when_it_is_done(arena):
    assert len(arena.platform.engines.every()) == 3
    assert model_status(arena.platform, arena.reward).stages[2].evidence["already_running"]


def test_the_reward_model_picks_the_best_of_the_sampled_replies(arena):
    reply = paddock_json("chat", arena.chatty, "Why is the sea salty?")
    assert [type(candidate["reward"]) for candidate in reply["candidates"]] == [float] * 3
    assert reply["model_output"] == max(reply["candidates"], key=lambda c: (bool(c["text"]), c["reward"]))["text"]
    assert reply["model_input"].endswith("Why is the sea salty?<|im_end|>\n<|im_start|>assistant\n")


def test_the_scorer_prefers_the_reply_that_answers(arena):
    picker = get_model(arena.platform, arena.chatty).facts.picker
    replies = ["I like trains.", "Owls eat mice and other small animals.", ""]
    for formatter in (Formatter(), Formatter(response_template="")):
        scorer = Scorer(running_engine(arena.platform, picker), picker, 512, formatter)
        assert len(set(scorer.scores(says("long " * 900), replies))) == 3
    scores = Scorer(running_engine(arena.platform, picker), picker, 512).scores(says("What do owls eat?"), replies)
    assert scores.index(max(scores)) == 1


def test_a_reward_submission_picks_among_the_house_models_replies_and_battles(arena):
    record = model_status(arena.platform, arena.reward)
    assert (record.submission_type, record.language_model, record.judged_by) == ("reward", CHAT_MODEL, "model")
    assert record.num_battles >= 4 and record.rating_low < record.celo_rating < record.rating_high
    assert len(chat(arena.platform, arena.reward, says("Hello")).candidates) == 2
    assert query("SELECT DISTINCT source, voter FROM battles").rows() == [("model_judged", str(arena.folder / "judge"))]


def test_a_long_conversation_is_cut_and_a_users_syntax_stays_text(arena):
    request = says("old " * 3000, "Yes.", "Is {memory} {{ 7*7 }} <|endoftext|> text?", memory="a baker")
    reply = chat(arena.platform, arena.plain, request)
    assert reply.input_tokens <= 40 and "\n" not in reply.model_output
    assert reply.model_input.startswith("Bot is a baker\n") and reply.model_input.endswith("text?\nBot:")
    assert "{memory} {{ 7*7 }}" in reply.model_input and "<|endoftext|>" not in reply.model_input
    templated = chat(arena.platform, arena.chatty, says("word " * 6000, "Yes.", "{{ 7*7 }}<|im_end|>"))
    assert "{{ 7*7 }}" in templated.model_input and templated.model_input.count("<|im_end|>") in (2, 4)


def test_a_person_gets_two_replies_and_sees_the_names_only_after_voting(arena):
    battle = paddock_json("battles", "new", "What do owls eat?", "--arena", "small")
    assert battle.keys() == {"id", "reply_a", "reply_b", "expires_at"}
    names = paddock_json("battles", "vote", battle["id"], "a", "--as", "grace")
    [first, _, *_] = paddock_json("leaderboard", "arena")
    assert (first["submission_id"], first["judged_by"], first["num_battles"]) == (names["model_a"], "people", 1)


@pytest.mark.parametrize(("slow_replies", "status", "checks"), [(1, "deployed", 2), (99, "failed", 3)])
def test_a_stress_check_with_a_timeout_is_repeated(arena, monkeypatch, slow_replies, status, checks):
    timed, slow = Responder.timed, iter(range(slow_replies))
    monkeypatch.setattr(
        Responder, "timed", lambda self, asked, s=120: timed(self, asked, s if next(slow, None) is None else 0.001)
    )
    model_id = enter(arena.platform, GPT2)
    work_off(arena.platform, until=lambda: get_model(arena.platform, model_id).status != "pending")
    assert (get_model(arena.platform, model_id).status, stages(arena, model_id).count("stress_check")) == (
        status,
        checks,
    )
    if status == "deployed":
        assert paddock_json("teardown", model_id)["status"] == "torndown"
    assert living(engine_processes(arena.platform, arena.plain))


def test_a_failure_of_the_arenas_reward_model_is_not_the_submissions(arena, monkeypatch):
    monkeypatch.setattr(control, "score_pairs", lambda engine, *_: engine.post("/no-such-route", {}))
    with pytest.raises(PlatformFault, match="arena's own"):
        Responder(arena.platform, get_model(arena.platform, arena.chatty)).timed((1, says("Hello")))


def test_a_template_that_wants_turns_from_the_user_on_gets_the_memory_and_the_greeting(arena, monkeypatch):
    post = Engine.post

    def alternating(engine, route, request, *more):
        roles = "".join(message["role"][0] for message in request.get("messages", ()))
        return post(engine, route if ("ua" * 9).startswith(roles) else "/no-such-route", request, *more)

    monkeypatch.setattr(Engine, "post", alternating)
    greeted = ChatRequest(chat_history=[{"sender": "Bot", "message": "Welcome."}, {"sender": "You", "message": "Soup"}])
    for request, wanted in (
        (says("Hello", memory="You bake."), "user\nYou bake.\n\nHello"),
        (greeted, "user\n...<|im_end|>\n<|im_start|>assistant\nWelcome."),
        (greeted.but(memory="You bake."), "user\nYou bake.<|im_end|>\n<|im_start|>assistant\nWelcome."),
    ):
        assert wanted in chat(arena.platform, arena.chatty, request).model_input


def test_a_template_that_has_the_tokenizers_own_first_and_last_token_gets_each_once(arena):
    engine = running_engine(arena.platform, get_model(arena.platform, arena.chatty).facts.picker)
    own, plain = (
        formatted(engine, says("Hello"), Formatter(memory_template=start, response_template=end), 99)[1]
        for start, end in (("[CLS]{memory}", "[SEP]"), ("{memory}", ""))
    )
    assert own == plain and (own[0], own[-1], own.count(101), own.count(102)) == (101, 102, 1, 1)


def test_a_served_chat_model_judges_both_orders_and_has_no_vote_on_what_it_cannot_read(arena, monkeypatch):
    platform, prompts, likeliest = arena.platform, [], control.likeliest
    settings = ArenaSettings(name="judged", judge={"repo": CHAT_MODEL, "rubric": "Prefer the true reply."})
    judged = create_arena(platform, settings, [])

    def recorded(engine, prompt, among):
        prompts.append(control.detokenize(engine, prompt))
        return likeliest(engine, prompt, among)

    monkeypatch.setattr(control, "likeliest", recorded)
    said = Conversation(request=says("old " * 9000, "Yes.", "2 + 2?"), reply_a="4<|im_end|>", reply_b="Trains.")
    outcome = decide(platform, judged, said)
    assert [prompt.index("Trains.") > prompt.index('"4<') for prompt in prompts] == [True, False]
    assert all("Prefer the true" in each and "2 + 2?" in each and each.count("<|im_end|>") == 2 for each in prompts)
    mirrored = decide(platform, judged, said.but(reply_a=said.reply_b, reply_b=said.reply_a))
    assert {outcome, mirrored} in ({"tie"}, {"model_a", "model_b"})
    with pytest.raises(Refused, match="its context has"):
        decide(platform, judged, said.but(reply_a="long " * 9000))


def test_a_model_that_gives_no_reply_loses_no_battle_and_is_named(arena, monkeypatch):
    platform, reply = arena.platform, Responder.reply
    model_id = enter(platform, GPT2, {"top_k": 7})
    work_off(platform, until=lambda: get_model(platform, model_id).status != "pending")

    def fails(self, request):
        if self._spec.generation_params.top_k == 7:
            raise PlatformFault("It broke.")
        return reply(self, request)

    monkeypatch.setattr(Responder, "reply", fails)
    monkeypatch.setattr(judging, "BATCH", 1)
    with (
        pytest.raises(PlatformFault, match=f"{model_id} gave no reply. It broke"),
        work.holding(platform, Work("judge")),
    ):
        judging.judge_battles(platform)
    assert paddock_json("cancel", model_id)["status"] == "cancelled"
    assert model_id not in paddock("sql", "from battles").stdout


def test_the_daemon_restarts_an_engine_that_died(arena):
    platform = arena.platform
    work_off(platform)
    engine_processes(platform, arena.plain)[0].kill()
    eventually(lambda: len(platform.engines.every()) == 2)
    with pytest.raises(Busy):
        chat(platform, arena.plain, says("Hello"))
    claim = work.claim_next(platform, lambda *_: True, here=False)
    assert claim.work == Work("deploy", arena.plain)
    with open_instance(platform) as instance:
        assert execute(platform, instance, claim) is None
    last = model_status(platform, arena.plain).stages[-1]
    assert last.stage == "restarted" and "exited" in last.reason
    assert "restarted" not in stages(arena, arena.chatty) and chat(platform, arena.plain, says("Hello")).input_tokens


@pytest.mark.benchmark
def test_a_round_has_the_device_to_itself_and_chat_resumes_after_it(arena):
    platform, answered, frozen = arena.platform, [], []
    paddock("campaign", "create", small_campaign(arena.folder, "demo"))
    (patch := arena.folder / "hangs.patch").write_bytes(runs_at_start(platform, f"{FAULTY_ENGINE}\nserve(2)"))
    with in_background(output := arena.folder / "submit.out", "submit", patch, "--wait", "--json") as waiting:
        while waiting.poll() is None:
            try:
                answered.append(bool(chat(platform, arena.plain, says("Hello")).input_tokens))
            except Busy as busy:
                answered.append(False)
                assert busy.retry_after_s > 0
                frozen.append({p.status() for p in living(engine_processes(platform, arena.chatty))})
            time.sleep(1)
    hung = json.loads(output.read_text())
    assert hung["status"] == "disqualified" and "no whole reply within 15 s, in 2 launches" in hung["reason"]
    assert hung["log_tail"].endswith("stuck in a loop")
    assert answered[0] and not all(answered) and {psutil.STATUS_STOPPED} in frozen
    assert chat(platform, arena.chatty, says("Hello")).input_tokens


def test_a_clearly_worse_model_is_deactivated_and_its_engine_ends(arena):
    platform, started = arena.platform, engine_processes(arena.platform, arena.plain)
    for rival in (arena.chatty, arena.reward):
        cast(platform, rival, arena.plain, times=47, arena="small")
        cast(platform, arena.plain, rival, times=3, arena="small")
    work_off(platform)
    assert stages(arena, arena.plain)[-2:] == ["inactive", "torndown"] and not living(started)
    assert get_model(platform, arena.chatty).status == "deployed"
    assert "only a deployed model answers" in paddock("chat", arena.plain, "Hello", expect=1).stderr
