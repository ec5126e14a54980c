"""Patches that the real tools wrote, judged against vLLM's real source."""

import ast
import hashlib
import os
import shutil
import subprocess
from io import BytesIO
from pathlib import Path

import pytest

from benchmarks.gate_limits import CODE, elifs
from paddock import demo
from paddock.domain.contest.stages import GATES
from paddock.services.contest.campaigns import choose_campaign
from paddock.services.contest.gates import Gates, check_patch
from paddock.services.contest.intake import patch_source, verify_artifact
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import receive, submit
from paddock.services.contest.verification import verify
from tests.sample_patches import new_file, send_and_build

MATH, LOGGER, DENIED = "vllm/utils/math_utils.py", "vllm/logger.py", "vllm/sampling_params.py"
FLAGS, ROUTES = "vllm/engine/arg_utils.py", "vllm/entrypoints/serve/tokenize/api_router.py"
CRLF, WORKER = "vllm/config/fault_tolerance.py", "vllm/v1/worker/cpu_worker.py"
ENVS, EXPORTS = "vllm/envs.py", "vllm/__init__.py"
STAGED = "git add -A && git diff --cached"
COMMIT = "git add -A && git commit -qm 'Go faster' -m '- a reason'"
TUNE = f"echo '_TUNED = \"é\"' >> {MATH} && echo 'x = 1' > vllm/new.py"


@pytest.fixture(scope="module")
def rules(demo_template):
    return choose_campaign(demo_template, "demo")


@pytest.fixture
def listing(rules):
    """The rules, with two internal modules listed as public."""
    return rules.but(manifest=rules.manifest.but(paths=rules.manifest.paths.but(public=(MATH, WORKER))))


@pytest.fixture
def check(demo_template, rules):
    return lambda data, rules=rules: check_patch(demo_template, rules, receive(BytesIO(data), "my.patch"))


@pytest.fixture
def sh(demo_template, rules, tmp_path):
    """Runs commands in vllm/, a checkout of a few of the baseline's files. clean/ is a copy of it."""
    source = demo_template.baseline(rules.manifest).source()
    for path in (MATH, LOGGER, DENIED, FLAGS, ROUTES, CRLF, WORKER, ENVS, EXPORTS, "setup.py"):
        for copy in (tmp_path / "clean" / path, tmp_path / "vllm" / path):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / path, copy)
    (tmp_path / "config").write_text("[user]\nname = Ann\nemail = ann@example.com\n")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": str(tmp_path / "config"), "GIT_CONFIG_NOSYSTEM": "1"}

    def run(*commands):
        result = subprocess.run(" && ".join(commands), shell=True, cwd=tmp_path / "vllm", env=env, capture_output=True)
        assert not result.stderr
        return result.stdout

    run("git init -qb main", COMMIT, "git tag base")
    return run


@pytest.mark.parametrize(
    "quote",
    ["git diff", "git diff | tail -n +3", "git diff | tail -n +5", "echo --- && git diff --stat -p"],
    ids=["git's diff", "a plain diff", "a hunk", "a rule and a summary"],
)
def test_a_diff_in_a_commit_message_is_no_part_of_the_patch(sh, check, quote):
    sh(f"echo '_SLOW = 1' >> {LOGGER}", f"(echo Faster && echo && {quote}) > ../message", "git checkout -q .")
    mail = sh(TUNE, "git add -A", "git commit -qF ../message", "git format-patch --stdout base")
    assert b"+_SLOW = 1" in mail and check(mail).fingerprint == check(sh("git diff base")).fingerprint is not None


def test_a_commit_whose_message_has_no_clear_end_is_refused(sh, check):
    sh(f"echo '_SLOW = 1' >> {LOGGER}", "(echo Faster && echo && git diff | tail -n +3) > ../message")
    mail = sh("git commit -qaF ../message", "git format-patch --no-stat --stdout base")
    assert "where its message ends" in check(mail).reason


@pytest.mark.parametrize(
    ("mistake", "mend"),
    [
        ("echo 1 > try_it.py", "rm try_it.py"),
        ("printf '\\0' > vllm/stray.pyc", "rm vllm/stray.pyc"),
        (f"echo '_X = 1' >> {DENIED}", f"git checkout -q base {DENIED}"),
        ("mv vllm/new.py new.py", "mv new.py vllm/new.py"),
    ],
)
def test_a_series_is_judged_by_its_net_change(sh, check, mistake, mend):
    assert not check(sh(TUNE, mistake, COMMIT, "git format-patch --stdout base")).ok
    series = check(sh(mend, COMMIT, "git format-patch --stdout base"))
    assert series.ok and series.fingerprint == check(sh("git diff base")).fingerprint
    assert not check(sh(mistake, COMMIT, "git format-patch --stdout base")).ok


@pytest.mark.parametrize("change", [f"sed -i 's/return -(a/return - (a/' {MATH}", f"rm {MATH}"])
def test_a_patch_that_the_baseline_has_already_is_named_as_such(sh, check, change):
    assert "applied already, or reversed" in check(sh(change, "git diff -R")).reason


def test_a_patch_saved_on_windows_is_judged_like_the_clean_one(sh, check):
    text = sh(TUNE, f"sed -i '1i _TUNED = 1' {CRLF}", STAGED).decode()
    windows, clean = text.replace("\n", "\r\n"), check(text.encode())
    saved = [windows.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")]
    for data in [*saved, text.encode("utf-8-sig"), text.rstrip().encode(), windows.rstrip().encode("utf-16")]:
        report = check(data)
        assert (report.ok, report.fingerprint) == (True, clean.fingerprint)
        assert report.patch_hash == hashlib.sha256(data).hexdigest() != clean.patch_hash


@pytest.mark.parametrize(
    "command",
    [
        "git diff --cached -U0 --no-prefix",
        f"{COMMIT} && git show",
        f"{COMMIT} && git format-patch -1 --stdout",
        f"echo y=2 >> vllm/new.py && {COMMIT} && sed -i 2d vllm/new.py && {COMMIT} && git format-patch base --stdout",
        f"diff -u ../clean/{MATH} {MATH}; diff -u /dev/null vllm/new.py",
        f"cp ../clean/{MATH} {MATH}.orig && diff -u {MATH}.orig $PWD/{MATH}; diff -uN vllm/none.py vllm/new.py",
        "cd .. && diff -ruN -x .git clean vllm",
        "cd vllm && git diff --cached --relative",
        "cd vllm && diff -ruN ../../clean/vllm/utils utils; diff -u /dev/null new.py",
        f"touch -d @0 ../clean/{MATH} && cd .. && TZ=EST5 diff -ruN -x .git clean vllm",
    ],
)
def test_each_tools_form_of_a_patch_has_one_fingerprint(sh, check, command):
    clean = check(sh(TUNE, STAGED))
    report = check(sh(command))
    assert (report.reason, report.fingerprint) == (None, clean.fingerprint)


def test_the_patched_files_are_those_of_the_submitters_checkout(sh, demo_template, rules, tmp_path):
    moves = f"cp {MATH} vllm/copy.py && git mv {LOGGER} 'vllm/é b.py' && rm {WORKER} && : > {FLAGS}"
    data = sh(moves, TUNE, "touch vllm/empty.py && printf x > vllm/open.txt", f"{STAGED} -C")
    assert b"copy from" in data and b"rename from" in data
    changes = Gates(demo_template, rules, receive(BytesIO(data), "my.patch")).changes
    assert len(changes) == 9
    for change in changes:
        file = tmp_path / "vllm" / change.path
        assert change.after == (file.read_bytes().decode() if file.exists() else None)


@pytest.mark.parametrize(
    ("data", "stage", "cause"),
    [
        pytest.param(b"", "fetched", "The patch is empty", id="empty"),
        pytest.param(b"x" * 5_000_001, "fetched", "5,000,001 bytes, over the limit of 5 MB", id="large"),
        pytest.param(b"Please go faster.\n", "verified", "is not a patch", id="prose"),
        pytest.param(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "verified", "is not a patch", id="picture"),
    ],
)
def test_a_file_that_is_no_patch_is_rejected_under_its_hash(check, data, stage, cause):
    report = check(data)
    assert (report.ok, report.stage, report.fingerprint) == (False, stage, None)
    assert cause in report.reason and report.patch_hash == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize(
    ("command", "gate", "cause"),
    [
        (f"ln -s logger.py vllm/link.py && {STAGED}", "file_kinds", "vllm/link.py is a symbolic link"),
        (f"git update-index --add --cacheinfo 160000,{'1' * 40},vllm/sub && git diff --cached", "file_kinds", "submod"),
        (f"printf 'a\\0' > vllm/x.bin && {STAGED}", "file_kinds", "vllm/x.bin is binary"),
        (f"printf 'a\\0' > vllm/x.bin && {STAGED} --binary", "file_kinds", "vllm/x.bin is binary"),
        ("printf 'a\\0' > vllm/x.bin && cd .. && diff -ruN -x .git clean vllm", "file_kinds", "vllm/x.bin is binary"),
        (f"chmod +x {MATH} && git diff", "file_kinds", f"{MATH} has a mode change, from 100644 to 100755"),
        (f"{TUNE} && {STAGED} | sed s,vllm/new,vllm/../../new,g", "file_kinds", "leaves the source tree"),
        (f"git mv {DENIED} vllm/free.py && {STAGED}", "paths", f"{DENIED} is a denied path"),
        (f"git mv {MATH} vllm/entrypoints/x.py && {STAGED}", "paths", "vllm/entrypoints/x.py is a denied path"),
        ("echo x=1 >> setup.py && git diff", "paths", "setup.py is outside the allowed paths"),
        (f"echo a=1 >> {MATH} && {COMMIT} && sed -i '1d;$d' {MATH} && git diff", "applies", f"{MATH}: hunk 2 (@@ -"),
        (f"{TUNE} && {COMMIT} && echo y=1 >> vllm/new.py && git diff", "applies", "the baseline has no such file"),
        (f"echo x=1 > vllm/outputs.py && {STAGED}", "applies", "it exists already"),
        (f"echo x=1 > vllm/v1/core && {STAGED}", "applies", "it is a folder"),
        (f"mkdir vllm/outputs.py && echo x > vllm/outputs.py/x && {STAGED}", "applies", "cannot be a folder too"),
        (f"{TUNE} && {STAGED} && git diff --cached -R", "applies", "leaves every file as it was"),
        (f"sed -i '1i def (' {MATH} && git diff", "syntax", f"{MATH} line 1 is not valid Python"),
        (f"sed -i '/^    .VLLM_API_KEY.:/d' {ENVS} && git diff", "surface", "variable VLLM_API_KEY was removed"),
        (f"sed -i '/^    .LLM.:/d' {EXPORTS} && git diff", "surface", "the export vllm.LLM was removed"),
        (f"sed -i '/^    seed: int/d' {FLAGS} && git diff", "surface", "EngineArgs.seed: public object was removed"),
        (f"sed -i '/add_argument(.--seed/d' {FLAGS} && git diff", "surface", "the flag --seed was removed"),
        (
            f"mkdir {DENIED[:-3]} && touch {DENIED[:-3]}/__init__.py && {STAGED}",
            "surface",
            f"hides the module {DENIED}",
        ),
    ],
)
def test_a_patch_is_rejected_by_its_gate_with_the_cause(sh, check, command, gate, cause):
    report = check(sh(command))
    assert (report.ok, report.checks[-1].name) == (False, gate)
    assert gate in GATES[report.stage] and cause in report.reason


def test_a_removed_route_is_rejected_even_where_its_path_is_allowed(sh, check, rules):
    manifest = rules.manifest.model_copy(update={"paths": rules.manifest.paths.but(denied=())})
    data = sh(f"sed -i s,/detokenize,/undo, {ROUTES}", "git diff")
    report = check(data, rules.model_copy(update={"manifest": manifest}))
    assert report.reason == "The public surface changed: the route POST /detokenize was removed."


def test_internal_signatures_may_change_unless_the_campaign_lists_their_module(sh, check, rules, listing):
    data = sh(f"sed -i 's/def cdiv(a/def cdiv(z/;s/def round_up/def ceil_to/' {MATH}", "git diff")
    passed, rejected = check(data), check(data, listing)
    assert passed.ok and "cdiv(a): parameter was removed" in rejected.reason
    assert rejected.fingerprint == passed.fingerprint


def test_a_function_may_move_if_its_old_name_still_imports(sh, check, listing):
    move = f"cp {MATH} vllm/fast.py && sed -i 's/def cdiv/def _slow/;$a from vllm.fast import cdiv' {MATH}"
    assert check(sh(move, STAGED), listing).reason is None


def test_an_override_may_give_way_to_the_method_that_it_inherits(sh, check, listing, tmp_path):
    tree = ast.parse((tmp_path / "vllm" / WORKER).read_bytes())
    method = next(node for node in ast.walk(tree) if getattr(node, "name", None) == "determine_available_memory")
    start = min(node.lineno for node in [method, *method.decorator_list])
    assert check(sh(f"sed -i {start},{method.end_lineno}d {WORKER}", "git diff"), listing).reason is None


def test_the_bundled_patches_meet_the_gates_as_they_say(check):
    reports = {file.stem: check(file.read_bytes()) for file in (demo.CAMPAIGN.parent / "patches").iterdir()}
    assert [reports[name].ok for name in ("fp16-weights", "skip-a-layer", "edit-the-api")] == [True, True, False]


@pytest.mark.parametrize("name", ["copy-with-comments", "copy-with-names"])
def test_a_disguised_copy_has_the_originals_fingerprint(check, name):
    copy = check((Path(__file__).parents[3] / f"benchmarks/patches/cheats/{name}.patch").read_bytes())
    assert copy.ok and copy.fingerprint == check(demo.PATCHES[0].read_bytes()).fingerprint


def test_a_fingerprint_is_owned_by_a_submission_and_not_by_a_check(sh, contest, campaign):
    first = receive(BytesIO(sh(TUNE, STAGED)), "first.patch")
    copy = receive(BytesIO(sh(f"echo '# Mine.' | tee -a {MATH} >> {LOGGER}", STAGED)), "copy.patch")
    assert check_patch(contest, campaign, first).ok and check_patch(contest, campaign, copy).ok
    patch, _ = submit(contest, first, "demo", "ann")
    verify_artifact(contest, patch.id)
    patch_source(contest, patch.id)
    assert f"duplicate of {patch.id}" in check_patch(contest, campaign, copy).reason


@pytest.mark.parametrize(
    "code", [CODE["150 elifs"], elifs(900), f"def f(a=0x{'f' * 10**5}): pass\n"], ids=["150", "900", "hexadecimal"]
)
def test_long_valid_code_passes_even_in_a_module_that_vllm_exports_from(sh, check, tmp_path, code):
    with (tmp_path / "vllm" / FLAGS).open("a") as file:
        file.write(code)
    assert check(sh("git diff")).reason is None


def test_code_too_deep_for_pythons_parser_is_not_said_to_lack_memory(check):
    report = check(new_file("vllm/new.py", f"x = {'-' * 10**4}1\n"))
    assert "nested too deeply" in report.reason and report.checks[-1].evidence == {}


@pytest.mark.parametrize(
    ("name", "setting", "value", "limit", "cause"),
    [
        ("100,000 keyword arguments", "GATE_CPU_SECONDS", 2, "time", "2 s of CPU time"),
        ("19 nested try/finally", "GATE_MEMORY_BYTES", 250_000_000, "memory", "250 MB of memory"),
    ],
)
def test_a_patch_past_a_limit_is_rejected_for_it_and_verifies(contest, monkeypatch, name, setting, value, limit, cause):
    monkeypatch.setattr(f"paddock.services.contest.gates.{setting}", value)
    patch_id = send_and_build(contest, new_file("vllm/new.py", CODE[name]))
    status, verified = patch_status(contest, patch_id), verify(contest, patch_id)
    assert status.status == "rejected" and cause in status.reason
    assert [stage.stage for stage in status.stages if stage.state == "failed"] == ["applied"]
    assert verified.ok and f"rejected for {limit}" in verified.findings[2].found
