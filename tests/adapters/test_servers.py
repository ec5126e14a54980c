"""What every kind of engine promises, on the real one."""

import re
from pathlib import Path

import pytest

from paddock import demo
from paddock.adapters.engines import control
from paddock.adapters.engines.profiler import read_trace, recording
from paddock.adapters.engines.server import CHAT
from paddock.adapters.home import Home
from paddock.adapters.servers import SERVERS
from paddock.domain.answer import parse_stream
from paddock.domain.comparison.profile import own_times
from paddock.domain.engine import SERVER_NAMES
from paddock.judge.audit.probe import ask
from paddock.judge.measuring import probing
from paddock.services.comparing.serving import servable_side
from paddock.services.contest.engines import Launched
from paddock.services.platform import Platform
from paddock.services.scheduling.work import renewing
from tests import needs

ROOT = Path(__file__).parents[2]
HELLO = ({"role": "user", "content": "What is the capital of France?"},)
# By Transformers, for SmolLM2-135M-Instruct.
PROMPT, NEXT = (504, 3575, 282, 4649, 314), 7042
real = pytest.mark.engine


@pytest.fixture(scope="module", params=[pytest.param(name, marks=needs.sandbox) for name in SERVERS])
def engine(request, tmp_path_factory, module_folder, cache):
    platform, server = Platform(Home(tmp_path_factory.mktemp(request.param), cache)), SERVERS[request.param]
    campaign = servable_side(platform, f"{server.name}:{server.releases.pinned}", "", None, demo.CAMPAIGN).campaign
    side = Launched(platform, "it", campaign, "contract/engine", campaign.baseline_image).profiled()
    try:
        with renewing(platform, None), (started := side.start()).thawed():
            yield started
    finally:
        side.stop()


def test_a_manifest_has_a_key_for_each_engine_and_no_module_branches_on_one():
    assert tuple(SERVERS) == SERVER_NAMES
    branch = re.compile(rf"""(==|!=| in) \(?["']({"|".join(SERVERS)})["']""")
    assert [file for file in (ROOT / "paddock").rglob("*.py") if branch.search(file.read_text())] == []


@real
def test_it_tokenises_spells_and_writes_the_models_own_tokens(engine):
    assert control.tokenize_text(engine, "The capital of France is") == PROMPT
    assert control.detokenize(engine, (1, NEXT)) == "<|im_start|> Paris"
    reply = engine.complete(PROMPT, 4, logprobs=0)
    assert (reply.token_ids[0], len(reply.token_ms), len(reply.logprobs), reply.usage) == (NEXT, 4, 4, (5, 4))


@real
def test_it_teacher_forces_with_the_logprobs_that_it_reports(engine):
    [rated], reply = control.rated_replies(engine, [PROMPT], 4, 20, 1), engine.complete(PROMPT, 4, logprobs=0)
    assert rated.tokens == reply.token_ids and [len(top) for top in rated.tops] == [20] * 4
    assert [top[token] for token, top in zip(rated.tokens, rated.tops, strict=True)] == pytest.approx(
        reply.logprobs, abs=1e-3
    )


@real
@pytest.mark.parametrize("begun", [(), ({"role": "assistant", "content": "It is"},)])
def test_a_timed_chat_is_the_tokens_that_it_says_and_names_those_of_its_reply(engine, begun):
    prompt = control.tokenize_chat(engine, HELLO + begun, continued=bool(begun))
    reply = parse_stream(*engine.send(*engine.server.timed_request((), HELLO + begun, 5, {}, "salt")))
    assert (reply.error, reply.usage, reply.token_ids) == (None, (len(prompt), 5), engine.complete(prompt, 5).token_ids)


@real
def test_a_prefix_is_cached_only_under_its_own_salt(engine):
    sent = (engine.server.timed_request([*range(300, 500)], (), 1, {}, salt) for salt in "aab")
    assert [bool(parse_stream(*engine.send(*each)).cached_tokens) for each in sent] == [False, True, False]


@real
def test_a_grammar_of_the_audit_holds_and_is_rated_under_its_mask(engine):
    request = ask(HELLO, 8, structured_outputs={"choice": ["zebra"]})
    [choice] = probing.send(engine, [request], 2**20)[0].choices
    ratings = probing.ratings_under(engine, engine.server.in_its_words(CHAT, request.body)[1], choice.token_ids)
    assert choice.text == "zebra" and tuple(each.best for each in ratings) == choice.token_ids


@real
def test_it_says_its_settings_its_environment_and_where_its_time_goes(engine):
    facts = engine.server.facts(engine)
    assert (facts.resolved["dtype"], facts.resolved["max_seq_len"]) == ("float32", "1024")
    # Both get the GiB of cache that the rules give.
    assert 23_000 < facts.cache_tokens < 23_400 and len(engine.runtime_facts["environment"]) == 16
    with recording(engine), engine.thawed():
        engine.complete(PROMPT, 2)
    assert any("mm" in name for name in own_times(read_trace(engine)[1]))
