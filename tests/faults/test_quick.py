"""The faults that need no engine."""

import json
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from benchmarks.portal import UNLIMITED, battles_to_vote_on
from paddock.adapters.building.releases import source_folder
from paddock.domain.contest.sealing import reveal_file
from paddock.domain.contest.stages import STAGES
from paddock.services.keys import issue_key
from tests import needs
from tests.command_line import eventually, in_background
from tests.faults.audit import check_patch, records
from tests.sample_patches import DENIED, FASTER, new_file, send
from tests.sample_votes import board, cast
from tests.sealed_entries import seal

INTAKE = STAGES[1 : STAGES.index("round_assigned")]


@pytest.fixture
def waiting(contest, faults):
    """A valid patch, a denied one and some votes. It gives the check that each has had its due, once."""
    valid, denied = send(contest, FASTER), send(contest, DENIED)
    cast(contest, "a", "b", times=3)
    faults.seen |= records(contest.home)

    def check():
        faults.audit(contest)
        check_patch(contest, valid, "pending", "round_queued")
        check_patch(contest, denied, "rejected", "verified")
        assert board(contest)["a"].num_battles == 3

    return check


def test_a_run_is_killed_at_each_stage_of_intake_rating_and_publishing(waiting, faults):
    report = faults.strike("--fault=kill", "--no-rounds")
    assert {*INTAKE, "verified failed"} < set(report.struck) and set(report.codes[:-1]) == {-9}
    assert all(any(table in kind for kind in report.struck) for table in ("boards", "warehouse_files", "claims"))
    waiting()


@pytest.mark.parametrize(
    ("served", "moments", "ending"),
    [(FASTER, ["picked_up", "fetched"], ("pending", "round_queued")), (DENIED, ["picked_up"], ("rejected", "fetched"))],
    ids=["the sealed file", "another"],
)
def test_a_run_is_killed_as_it_reveals_an_entry(contest, cup, file_host, faults, served, moments, ending):
    cup(reveal={"hosts": [file_host.host]})
    entry, _ = seal(contest, FASTER, url=f"{file_host.url}/entry")
    file_host.files["/entry"] = reveal_file(served, "5a" * 16)
    faults.seen |= records(contest.home)

    assert faults.strike("--fault=kill", "--no-rounds", "--at", *moments).struck == moments

    faults.audit(contest)
    check_patch(contest, entry, *ending)


@needs.sandbox
def test_the_disk_fills_up(waiting, faults, contest):
    report = faults.fill_the_disk(contest, 250, "--no-rounds", "--at", "claims", "applied", "building")
    assert report.codes == [1, 1, 1, 0] and report.said.count("disk is full") >= 3
    waiting()


def test_several_runs_work_at_once(waiting, faults, contest):
    more = [send(contest, new_file("vllm/_new.py", f"x = {number}\n")) for number in range(4)]
    faults.tried()
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(faults.strike, ["--no-rounds"] * 2))
    assert sum(report.said.count("its image is built") for report in reports) == 5
    waiting()
    for patch_id in more:
        check_patch(contest, patch_id, "pending", "round_queued")


def test_a_damaged_source_file_in_the_cache_rejects_nobody(waiting, faults, campaign, cache, monkeypatch):
    source = source_folder(cache, campaign.manifest.baseline)
    patched = next(line for line in FASTER.decode().splitlines() if line.startswith("--- a/")).removeprefix("--- a/")
    with tempfile.TemporaryDirectory(dir=cache) as own:
        subprocess.run(["cp", "-al", source.parent, own], check=True)
        (file := source_folder(Path(own), campaign.manifest.baseline) / patched).unlink()
        file.write_text("damaged\n")
        monkeypatch.setenv("PADDOCK_CACHE", own)
        faults.tried()
        faults.strike("--no-rounds")
        assert file.read_bytes() == (source / patched).read_bytes()
    waiting()


def test_the_portal_is_killed_while_votes_arrive(platform, faults, tmp_path):
    (platform.home.root / "paddock.toml").write_text(UNLIMITED)
    headers = {"Authorization": f"Bearer {issue_key(platform, 'app', 'app')[1]}"}
    battles, acknowledged = battles_to_vote_on(platform, "battle", 3000), set()

    def vote(url, share):
        with httpx.Client(headers=headers, trust_env=False, timeout=60) as client, suppress(httpx.TransportError):
            for battle in share:
                reply = client.post(f"{url}/api/v1/battles/{battle}/vote", json={"outcome": "tie", "voter": battle})
                # A vote that was stored and not acknowledged is refused when it is sent again.
                assert reply.status_code in (200, 409)
                acknowledged.add(battle)

    for enough in (50, 100, 150):
        with in_background(output := tmp_path / "out", "portal", "--port", 0, "--json") as portal:
            url = json.loads(eventually(output.read_text))["portal_url"]
            left = [battle for battle in battles if battle not in acknowledged]
            with ThreadPoolExecutor(8) as pool:
                voters = [pool.submit(vote, url, left[at::8]) for at in range(8)]
                eventually(lambda enough=enough: len(acknowledged) >= enough, 120)
                portal.kill()
                faults.tried()
            assert [voter.result() for voter in voters] and len(acknowledged) < len(battles)
    with platform.ledger.read() as db:
        stored = Counter(db.exec_driver_sql("SELECT voter FROM votes").scalars())
    faults.lost(len({f"app:{battle}" for battle in acknowledged} - set(stored)))
    assert set(stored.values()) == {1}
