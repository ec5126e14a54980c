"""A judge at a URL, on a server that answers as each test says. test_on_vllm.py has one on a real engine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from paddock import query
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.transcript import Conversation
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.settings_file import validate
from paddock.services.arena import battles, judging
from paddock.services.arena.judging import decide
from paddock.services.arena.progress import get_model
from tests.command_line import paddock, paddock_json
from tests.sample_models import deployed, open_arena, says
from tests.sample_votes import import_rows


def prefers_good(shown):
    return "A" if "good" in shown["A"] else "B"


@pytest.fixture
def server(platform, monkeypatch):
    state = SimpleNamespace(asked=[], answer=prefers_good, status=200, refuses=None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.asked.append((self.path, self.headers["Authorization"], body))
            lines = body["messages"][1]["content"].split("\n")[:-2]
            answer = state.answer({key: text for line in lines for key, text in json.loads(line).items()})
            if state.refuses in body:
                self.send_response(400)
                self.end_headers()
                self.wfile.write(f"Unsupported value: {state.refuses}".encode())
                return
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": answer}}]}).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("JUDGE_KEY", "secret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        judge = {"repo": "big", "url": f"http://127.0.0.1:{running.server_port}", "key_env": "JUDGE_KEY"}
        judge |= {"rubric": "Prefer wit.", "battles_per_model": 3}
        state.arena = open_arena(platform, judge=judge, keep_conversations=True)
        yield state
        running.shutdown()


def said(reply_a, reply_b, message="Hi"):
    return Conversation(request=says(message), reply_a=reply_a, reply_b=reply_b)


def test_a_side_wins_only_if_it_is_chosen_in_both_orders(platform, server):
    outcomes = [decide(platform, server.arena, said(*pair)) for pair in (("good", "x"), ("x", "good"), ("x", "y"))]
    assert outcomes == ["model_a", "model_b", "tie"] and len(server.asked) == 6
    path, key, body = server.asked[0]
    assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer secret", "big")
    assert "Prefer wit." in body["messages"][0]["content"]


def test_a_model_that_refuses_a_temperature_is_asked_without_one(platform, server):
    server.refuses = "temperature"
    assert decide(platform, server.arena, said("good", "x")) == "model_a"


def test_it_judges_new_models_and_an_unreadable_verdict_is_no_vote(platform, server, monkeypatch):
    good, _ = deployed(platform, "someone/good"), deployed(platform, "someone/poor")
    writer = lambda _, model: SimpleNamespace(reply=lambda _: SimpleNamespace(model_output=model.id))  # noqa: E731
    monkeypatch.setattr(judging, "Responder", writer)
    monkeypatch.setattr(judging, "BATCH", 4)
    server.answer = lambda _: "Both have merit"
    with pytest.raises(PlatformFault, match=r"no vote on any of 4 battles.*Both have merit"):
        judging.judge_battles(platform)
    server.asked, server.answer = [], lambda shown: None if len(server.asked) == 1 else prefers_good(shown)
    assert judging.judge_battles(platform) == {"small": 3} and judging.judge_battles(platform) == {}
    paddock("battles", "judge", "--arena", "small", "--battles", 0)
    winners = "SELECT voter, if(outcome = 'model_a', model_a, model_b) FROM battles"
    assert query(winners).rows() == [("big", good)] * 3


def test_a_failing_server_or_a_missing_key_is_a_fault_that_shows_no_key(platform, server, monkeypatch):
    server.status, server.answer = 401, lambda _: "secret is wrong"
    with pytest.raises(PlatformFault, match=r"answered 401.*\[key\] is wrong"):
        decide(platform, server.arena, said("x", "y"))
    monkeypatch.delenv("JUDGE_KEY")
    with pytest.raises(PlatformFault, match="JUDGE_KEY holds no key"):
        decide(platform, server.arena, said("x", "y"))


@pytest.mark.parametrize("judge", [{"url": "ftp://host"}, {"url": "http://me:pw@host"}, {"key_env": "KEY"}])
def test_a_judge_that_cannot_be_asked_is_refused(judge):
    with pytest.raises(Refused, match="url"):
        validate(ArenaSettings, {"name": "x", "judge": {"repo": "big", **judge}}, "arena.toml")


def test_it_votes_once_on_peoples_battles_and_its_agreement_is_reported(platform, server):
    pair = [get_model(platform, deployed(platform)) for _ in range(2)]
    for number, outcome in enumerate(["model_a", "model_a", "model_a", "model_b"]):
        battle = battles.open_battle(platform, server.arena, "people", pair, said("good", "x", str(number)))
        battles.vote(platform, battle.id, outcome, "ada")
    done = paddock_json("battles", "judge", "--arena", "small")
    assert (done["judged"], done["agreement"][0]["agreement"], done["agreement"][0]["people_agreement"]) == (
        4,
        0.75,
        None,
    )
    assert judging.unjudged_votes(platform, server.arena, 9) == []


def test_any_judges_agreement_stands_beside_peoples_with_each_other(platform):
    header = "model_a,model_b,winner,question_id,judge"
    people = ["x,y,a,1,p", "y,x,b,1,q", "x,y,tie,1,r", "x,y,b,2,p", "x,y,a,2,q", "x,z,a,1,p", "x,y,a,3,p"]
    import_rows(platform, *people, header=header)
    import_rows(platform, "y,x,b,1,gpt", "x,y,tie,2,gpt", "x,y,a,4,gpt", header=header, model_judged=True)
    [row] = query("FROM judge_agreement").to_dicts()
    assert row.pop("agreement_low") < row["agreement"] < row.pop("agreement_high")
    shares = {"agreement": 1 / 3, "people_agreement": 1 / 6, "judge_ties": 0.5}
    shares |= {"agreement_without_ties": 1, "people_agreement_without_ties": 0.5}
    assert row == pytest.approx({"arena": "default", "judge": "gpt", "comparisons": 2, **shares})
