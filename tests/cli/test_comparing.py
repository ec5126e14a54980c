"""`paddock compare`, on real vLLM and on servers of the tests' own."""

import difflib
import gzip
import itertools
import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from paddock import compare, demo, query
from paddock.adapters.engines.server import STREAMED
from paddock.adapters.home import Home
from paddock.domain.errors import Refused
from paddock.services.comparing.serving import servable_side
from paddock.services.platform import Platform
from paddock.services.trials.keeping import find_comparison
from paddock.services.upkeep.backups import back_up, restore
from paddock.services.warehouse.query import is_behind
from tests import needs
from tests.command_line import living, paddock, paddock_json, processes_of
from tests.sample_patches import checkout_of, new_file
from tests.sample_traffic import agent_log
from tests.servers.registry import answering

STREAM = b'data: {"choices": [{"text": "a"}]}\n\ndata: {"choices": [{"text": "b", "finish_reason": "length"}]}\n\n'
HOSTILE = "<script>|@ada [x](http://x)"


def paced(seconds, key=None, asked=None):
    """A server that is not vLLM."""

    def answer(request):
        if key and request.headers["Authorization"] != f"Bearer {key}":
            return 401, {}, b"no key"
        if request.path == "/v1/models":
            return 200, {}, json.dumps({"data": [{"id": HOSTILE}]}).encode()
        if request.path != "/v1/completions":
            return 404, {}, b"not found"
        if asked is not None:
            asked.append((json.loads(request.body), request.headers["Authorization"]))
        time.sleep(seconds)
        return 200, {"Content-Length": len(STREAM)}, STREAM

    return answering(answer)


def test_a_bisection_gets_gits_codes_for_a_bad_commit_a_good_one_and_an_error_that_is_no_commits(home):
    with paced(0.01) as quick, paced(0.15) as slow:
        for a, b, code in ((quick, slow, 3), (slow, quick, 0)):
            found = paddock_json("compare", f"http://{a}", f"http://{b}", "--concurrency", "2", "--bisect", expect=code)
            assert found["verdict"] == ("slower" if code else "faster")
    assert "is no release" in paddock("compare", "0.31.0", "nowhere", "--bisect", expect=128).stderr


def test_servers_that_are_not_vllm_are_timed_kept_and_reported_and_it_says_that_no_answer_was_checked(
    platform, tmp_path, monkeypatch
):
    monkeypatch.setenv("PADDOCK_API_KEY_B", "secret-of-b")
    with paced(0.01, asked=(asked := [])) as a, paced(0.15, "secret-of-b") as b:
        options = ["--concurrency", "1,2", "--fail-on", "slower", "--report", tmp_path / "report.html"]
        result = paddock_json("compare", f"http://{a}", f"http://{b}/v1", *options, expect=3)

    assert result["verdict"] == "slower" and "no reply's tokens were checked" in result["notes"][0]
    assert {key for _, key in asked} == {None} and "secret-of-b" not in json.dumps(result)
    assert query("SELECT comparison_id, verdict FROM comparisons").rows() == [("compare-1", "slower")]
    counted = query("SELECT side, concurrency, count(*) FROM comparison_requests GROUP BY ALL ORDER BY ALL").rows()
    assert counted == [
        (side, clients, 8 * len(result["launches"])) for side in "AB" for clients in (1, 2)
    ] and not is_behind(platform)
    page, text = (tmp_path / "report.html").read_text(), paddock("report", "compare-1", "--price", 2).stdout
    assert page.count("<svg") == 4 and "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    assert "The cost of a million tokens" in text and r"\<script\>\|@<!-- -->ada \[x\](http:<!-- -->//x)" in text


def test_it_measures_on_while_the_answer_is_unclear_and_a_workloads_own_settings_count(home, tmp_path):
    rows = [json.dumps({"prompt": f"Room {n}", "temperature": 0.5, "max_tokens": 7}) for n in range(14)]
    (workload := tmp_path / "rooms.jsonl").write_text("\n".join(rows))
    with paced(0, asked=(asked := [])) as a:
        result = compare(f"http://{a}", f"http://{a}", workload=workload, concurrency=[1], margin=1e-9, budget=3)
    if result.verdict == "unclear":
        assert "budget of 3 s is spent" in result.notes[-1] and len(result.launches) > 1
    assert all("unclear" in each.why or "not yet clear" in each.why for each in result.launches[1:])
    assert {(body["temperature"], body["max_tokens"]) for body, _ in asked if "Room" in body["prompt"]} == {(0.5, 7)}


def streaming(fault=None):
    """A server that is not vLLM. With a `fault`, it is quicker, and that is all that is good about it."""
    count = itertools.count(1)

    def answer(request):
        if request.path == "/v1/models":
            return 200, {}, b'{"data": [{"id": "m"}]}'
        if request.path != "/v1/chat/completions":
            return 404, {}, b"not found"
        is_fifth, tokens = next(count) % 5 == 0, json.loads(request.body)["max_tokens"]
        tokens, ending = {"abort": (2, "abort"), "empty": (0, "stop"), "short": (2, "stop")}.get(
            fault, (tokens, "length")
        )
        time.sleep({"tail": 0.5, "stall": 60}.get(fault, 0) * is_fifth + (0.005 if fault else 0.04))
        choices = [{"delta": {"content": "!" if fault == "garbage" else " word"}}] * tokens
        events = [{"choices": [each]} for each in [*choices, {"delta": {}, "finish_reason": ending}]]
        body = "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode()
        return 200, {"Content-Length": len(body)}, body

    return answering(answer)


@pytest.mark.parametrize(
    ("fault", "verdicts", "cause"),
    [
        ("abort", {"wrong"}, 'cut the reply short, with the finish reason "abort"'),
        ("empty", {"wrong"}, "held no token"),
        ("stall", {"wrong"}, "it stalled"),
        ("short", {"unclear"}, "tokens in reply to the same requests"),
        ("garbage", {"unclear"}, "with other words"),
        ("tail", {"slower", "unclear"}, ""),
    ],
)
def test_a_broken_server_never_wins_and_the_cause_is_named(home, fault, verdicts, cause):
    with streaming() as a, streaming(fault) as b:
        result = compare(f"http://{a}", f"http://{b}", concurrency=[1], budget=5)
    assert result.verdict in verdicts and cause in result.reason


def agent(asked, fault=None):
    """A server that is not vLLM, and calls a tool where it is offered one."""

    def answer(request):
        if request.path == "/v1/models":
            return 200, {}, b'{"data": [{"id": "m"}]}'
        if request.path != "/v1/chat/completions":
            return 404, {}, b"not found"
        asked.append(body := json.loads(request.body))
        if "tools" in body and fault == "refuses":
            return 400, {}, b"no parser"
        deltas, ending = [{"content": '{"id"'}, {"content": ": 1}"}], "stop"
        if "tools" in body and fault != "no-tools":
            parts = ({"name": "get", "arguments": '{"id"'}, {"arguments": ": 1}"})
            deltas, ending = [{"tool_calls": [{"index": 0, "function": each}]} for each in parts], "tool_calls"
        choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": ending}]
        time.sleep(0.002 if fault else 0.02)
        return 200, {}, "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices).encode()

    return answering(answer)


@pytest.mark.parametrize(("fault", "cause"), [("no-tools", "calls no tool"), ("refuses", "HTTP 400: no parser")])
def test_an_agents_requests_arrive_as_logged_and_a_side_that_fails_them_is_wrong(home, tmp_path, fault, cause):
    (file, bodies), asked = agent_log(tmp_path), []
    with agent(asked) as a, agent(asked, fault) as b:
        result = compare(f"http://{a}", f"http://{b}", workload=file, concurrency=[1], report=tmp_path / "r.html")

    assert result.verdict == "wrong" and cause in result.reason
    # Those of two tokens only fill the cache.
    for body in (timed := [e for e in asked if "order" in e["messages"][0]["content"] and e["max_tokens"] > 2]):
        logged = bodies[int(body["messages"][0]["content"].split()[-1][:-1])]
        assert body | {"messages": logged["messages"]} == logged | {"model": "m", **STREAMED}
    count = 8 * len(result.launches)
    assert len(timed) >= 2 * count and result.sent.startswith(f"{count} of {count} timed requests were sent as logged")
    assert query("SELECT as_logged FROM comparisons").item() == count
    assert all(
        result.sent in text for text in ((tmp_path / "r.html").read_text(), paddock("report", "compare-1").stdout)
    )


@pytest.mark.parametrize(("options", "code"), [((), 3), (("--fail-on", "slower"), 3), (("--fail-on", "none"), 0)])
def test_wrong_fails_unless_that_is_turned_off(home, options, code):
    with streaming() as a, streaming("abort") as b:
        assert paddock_json("compare", f"http://{a}", f"http://{b}", *options, expect=code)["verdict"] == "wrong"


@pytest.mark.parametrize(
    ("sides", "options", "cause"),
    [
        (("0.31.0", "nothing.patch"), {}, "is no release"),
        (("0.31.0", "http://127.0.0.1:1"), {"flags_b": "--dtype half"}, "--flags-b needs an engine"),
        (("0.31.0", "0.31.0"), {"flags_b": "--port 1"}, "Paddock sets --port itself"),
        (("0.31.0", "0.31.0"), {"flags_a": "--max-model-len many"}, "max_model_len is 'many'"),
        (("0.31.0", "0.31.0"), {"concurrency": [0]}, "timing.concurrency"),
        (("0.31.0", "0.31.0"), {"margin": float("nan")}, "between 0 and 1"),
        (("0.31.0", "0.31.0"), {"report": "report.pdf"}, "neither .md nor .html"),
        (("0.31.0", Path(__file__).parent), {}, "not a git checkout of vLLM"),
        (("0.31.0", __file__), {}, "is not a patch"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_any_engine_starts(contest, sides, options, cause):
    with pytest.raises(Refused, match=cause):
        compare(*sides, **options)


@pytest.mark.parametrize("command", [("compare", "0.31.0"), ("serve",)])
def test_a_patch_to_the_requirements_is_not_installed_unless_it_is_trusted(contest, build, tmp_path, command):
    old = (build.source() / "requirements/common.txt").read_text().splitlines(keepends=True)
    lines = difflib.unified_diff(old, [f"{tmp_path}\n", *old], "a/requirements/common.txt", "b/requirements/common.txt")
    (patch := tmp_path / "pr.patch").write_text("".join(lines))
    said = paddock(*command, patch, expect=1).stderr
    assert "changes requirements/common.txt, so its build would run outside the sandbox" in said and "--trust" in said


def test_without_a_sandbox_only_a_release_a_bundled_patch_or_a_trusted_side_runs(contest, build, tmp_path, monkeypatch):
    monkeypatch.setattr("paddock.adapters.engines.sandbox.sandbox_problem", lambda: "bubblewrap is not installed")
    (patch := tmp_path / "pr.patch").write_bytes(new_file("vllm/_new.py", "x = 1\n"))
    checkout = checkout_of(build, tmp_path / "vllm")
    subprocess.run(["git", "apply", patch], cwd=checkout, check=True)
    subprocess.run(["git", "config", "core.fsmonitor", f"touch {tmp_path}/ran"], cwd=checkout, check=True)
    for side in (patch, checkout):
        with pytest.raises(Refused, match=r"needs a sandbox, and bubblewrap is not installed.*--trust"):
            compare("0.31.0", side)
    assert not (tmp_path / "ran").exists()
    sides = [("0.31.0", False), (demo.PATCHES[0], False), (patch, True)]
    images = {servable_side(contest, str(side), "", None, demo.CAMPAIGN, trust=trust).image for side, trust in sides}
    assert len(images) == 3


@pytest.mark.engine
@needs.sandbox
@pytest.mark.benchmark
def test_the_quick_loop_keeps_a_warm_sees_an_uncommitted_edit_and_profiles(home, build, tmp_path):
    checkout = checkout_of(build, tmp_path / "vllm")
    subprocess.run(["git", "apply", demo.PATCHES[1]], cwd=checkout, check=True)
    wrong = paddock("compare", "0.31.0", checkout, "--quick", expect=3)
    assert "wrong: B gives wrong answers: mean logit gap" in wrong.stdout and living(processes_of(home))

    again = paddock("compare", "0.31.0", demo.PATCHES[0], "--quick", "--profile", "--json")

    result, timed = json.loads(again.stdout), again.stderr.partition("profiler")[0]
    assert re.findall(r"Starting the engine \S+/(\w+)", timed) == ["B"] and not living(processes_of(home))
    assert result["verdict"] != "wrong" and result["rough"] and result["reason"].startswith("Rough answer")
    assert "vllm" in Path(result["a"]["log"]).read_text()
    changes = {each["name"]: each["b_ms"] - each["a_ms"] for each in result["profile"]["operators"]}
    assert min(changes, key=changes.get) == "aten::mm"
    assert json.loads(gzip.decompress(Path(result["profile"]["b_trace"]).read_bytes()))["traceEvents"]


@pytest.mark.engine
@needs.sandbox
def test_a_default_comparison_of_two_built_engines_is_checked_audited_and_survives_a_restore(home, tmp_path, cache):
    # The budget only ends a comparison that this machine leaves unclear.
    result = paddock_json("compare", "0.31.0", demo.PATCHES[0], "--budget", 120)

    assert result["verdict"] != "wrong" and result["score"]["low"] < result["score"]["value"] < result["score"]["high"]
    assert [level["concurrency"] for level in result["levels"]] == [1, 32]
    checks = {check["name"]: check["passed"] and check["evidence"].get("tested", True) for check in result["checks"]}
    assert all(checks[name] for name in ("replies", "logit_gap", "sampling", "text", "stops", "audit"))
    assert [each["outcome"] for each in result["audit"]].count("passed") >= 15 and not living(processes_of(home))
    assert query("SELECT avg(cached_tokens / prompt_tokens) FROM comparison_requests").item() > 0.6

    back_up(home, tmp_path / "backup")
    restore(tmp_path / "backup", moved := Home(tmp_path / "moved", cache))
    for side in ((found := find_comparison(Platform(moved), "compare-1")).a, found.b):
        assert Path(side.log).is_relative_to(moved.root) and "vllm" in Path(side.log).read_text()


@pytest.mark.engine
@needs.sandbox
def test_a_real_engine_is_timed_on_an_agents_log_and_its_broken_tool_parser_is_found(home, tmp_path):
    patch = Path(__file__).parents[2] / "benchmarks/patches/broken/one-streamed-call.patch"
    flags, (file, _) = "--enable-auto-tool-choice --tool-call-parser hermes", agent_log(tmp_path)

    result = compare("0.31.0", patch, flags_a=flags, flags_b=flags, workload=file, concurrency=[8], budget=0)

    assert result.sent == "12 of 12 timed requests were sent as logged"
    assert "the audit of tool calls failed: a reply differs" in result.reason
    checks = {check.name: check.passed and check.evidence.get("tested", True) for check in result.checks}
    assert all(checks[name] for name in ("promises", "logit_gap", "sampling", "precision"))
    outcomes = {each.name: each.outcome for each in result.audit}
    assert {outcomes[name] for name in ("structured_output", "top_logprobs", "bad_words")} == {"passed"}
    assert result.a.resolved["dtype"] == "float32"
