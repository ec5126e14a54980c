"""Faults in a round, on real vLLM."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from paddock.adapters.engines import keeper
from paddock.adapters.home import Home
from paddock.adapters.ledger import leases, rounds
from paddock.services.platform import Platform
from paddock.services.scheduling import work
from tests import needs
from tests.command_line import eventually, in_background, living
from tests.faults.audit import check_patch, records, stages
from tests.sample_patches import new_file, send, send_and_build
from tests.servers.running import free_port

pytestmark = [pytest.mark.engine, pytest.mark.benchmark, needs.sandbox]

HARMLESS = new_file("vllm/_new.py", "x = 1\n")


@pytest.fixture
def rules(cup):
    """The least work that a round allows, and a margin that noise cannot clear."""
    return cup(workload={"prompts_per_round": 6, "max_tokens": 6}, scoring={"margin": 0.5, "checked_requests": 12})


@pytest.fixture
def queued(contest, rules):
    return send_and_build(contest, HARMLESS, campaign="cup")


def check_round(platform, faults, patch_id):
    faults.audit(platform)
    check_patch(platform, patch_id, "scored", "scored")
    with platform.ledger.read() as db:
        assert rounds.held(db, "cup") == 1 and rounds.get(db, "cup-r1").closed_at


def test_a_run_is_killed_at_each_stage_of_a_round(contest, queued, faults):
    report = faults.strike("--fault=kill")
    assert {"round_assigned", "engine spawned", "rounds", "candidate spawned", "scored"} < set(report.struck)
    assert any("launches" in kind for kind in report.struck)
    check_round(contest, faults, queued)


def test_the_disk_fills_up_as_a_candidate_starts(contest, queued, faults):
    assert faults.fill_the_disk(contest, 1500, "--at", "candidate spawned").codes == [1, 0]
    check_round(contest, faults, queued)


def test_two_runs_at_once_find_a_damaged_cache(contest, queued, rules, faults, cache, monkeypatch):
    with tempfile.TemporaryDirectory(dir=cache.parent) as folder:
        subprocess.run(["cp", "-al", cache, own := Path(folder, "cache")], check=True)
        mine, model = Platform(Home(contest.home.root, own)), rules.manifest.model
        build = mine.baseline(rules.manifest)
        damaged = [
            mine.hub.weights(model.repo, model.revision).folder / "model.safetensors",
            next(build.runtime().glob("lib/*/site-packages/torch/version.py")),
            next(build.bytecode().glob("vllm/__pycache__/version.*.pyc")),
        ]
        for file in map(Path.resolve, damaged):
            assert file.is_relative_to(own)
            file.unlink()
            file.write_text("damaged\n")
        monkeypatch.setenv("PADDOCK_CACHE", str(own))
        faults.tried(len(damaged) + 1)
        with ThreadPoolExecutor() as pool:
            assert [run.result() for run in [pool.submit(faults.strike) for _ in range(2)]]
        assert all(file.stat().st_size > 100 for file in damaged)
    check_round(contest, faults, queued)


def test_the_daemon_and_then_all_of_paddock_up_are_killed(contest, rules, faults, tmp_path):
    patch_id, everything = send(contest, HARMLESS, campaign="cup"), set()

    def has_a_frozen_engine():
        with contest.ledger.read() as db:
            return len(leases.every(db)) == 2

    def daemon(tree):
        return [process for process in tree if "dagster._daemon" in process.cmdline()]

    def all_but_engines(tree):
        keepers = [process for process in tree if keeper.__name__ in process.cmdline()]
        return set(tree) - {process for each in keepers for process in (each, *each.children(recursive=True))}

    moments = [
        (lambda: "picked_up" in stages(contest, patch_id), daemon),
        (lambda: "round_assigned" in stages(contest, patch_id), lambda tree: tree[:1]),
        (has_a_frozen_engine, all_but_engines),
        (lambda: not work.planned(contest), lambda _: ()),
    ]
    for has_come, victims in moments:
        with in_background(tmp_path / "up", "up", "--port", 0, "--dagster-port", free_port()) as up:
            eventually(lambda has_come=has_come, up=up: has_come() or up.poll() is not None)
            assert up.poll() is None, (tmp_path / "up.err").read_text()
            tree = [psutil.Process(up.pid), *psutil.Process(up.pid).children(recursive=True)]
            everything |= set(tree)
            if chosen := victims(living(tree)):
                for process in chosen:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                faults.tried()
                up.wait(120)
        faults.seen |= records(contest.home)
    eventually(lambda: not living(everything), 120)
    check_round(contest, faults, patch_id)
