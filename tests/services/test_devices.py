"""Several devices. Their names come from the settings of a cluster, so no GPU is needed."""

import json
import subprocess
import sys
from datetime import timedelta
from itertools import combinations

import pytest

from paddock import demo
from paddock.adapters.clock import now
from paddock.adapters.ledger import claims, reservations
from paddock.domain.scheduling.devices import Layout
from paddock.domain.scheduling.plan import Work
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.devices import BY_HAND, devices_of_model
from paddock.services.scheduling import work
from tests.sample_models import enter, open_arena
from tests.scripted_rounds import Script

LAYOUT = Layout.of_gpus(dict.fromkeys(["gpu0", "gpu1", "gpu2", "gpu3"], 80), 2)
WORKER = """
import json, sys, time
from paddock.adapters.clock import now
from paddock.adapters.ledger import rounds
from paddock.services.scheduling import work
from paddock.services.contest.rounds import close_round
from paddock.services.platform import Platform
from tests.services.test_devices import LAYOUT

platform = Platform()
platform.layout = LAYOUT
print("ready", flush=True)
sys.stdin.readline()
wanted = ("seat", "close_round")
while any(each.job in wanted for each in work.planned(platform)):
    if claim := work.claim_next(platform, lambda each, _: each.job in wanted, here=True):
        with work.holding(platform, claim.work, claim.attempt):
            started = time.time()
            if claim.work.job == "seat":
                time.sleep(0.2)
                with platform.ledger.write() as db:
                    seat = rounds.seats_of_patch(db, claim.work.partition)[-1]
                    assert rounds.settle_seat(db, seat, status="cancelled", settled_at=now())
                print(json.dumps([claim.device, seat.submission_id, seat.round_id, started, time.time()]), flush=True)
            else:
                close_round(platform, claim.work.partition)
"""


def seated(platform, monkeypatch, campaigns, seats):
    script = Script(platform, monkeypatch)
    for name in campaigns:
        open_campaign(platform, *read_manifest(demo.CAMPAIGN, name=name))
        for _ in range(seats):
            script.enter(0, name)
        script.open(f"{name}-r1")


def claim_all(platform, job):
    return list(iter(lambda: work.claim_next(platform, lambda each, _: each.job == job, here=True), None))


@pytest.mark.cluster
def test_four_workers_racing_on_postgresql_never_share_a_device_or_a_seat(worker, monkeypatch):
    seated(worker(), monkeypatch, ["one", "two", "three"], 5)
    racers = []
    for _ in range(4):
        worker()
        racers.append(subprocess.Popen([sys.executable, "-c", WORKER], stdin=-1, stdout=-1, text=True))
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
    for racer in racers:
        racer.stdin.close()
    done = [[json.loads(line) for line in racer.stdout] for racer in racers]
    assert [racer.wait() for racer in racers] == [0] * 4 and sum(map(bool, done)) > 1

    turns = [turn for own in done for turn in own]
    assert len(turns) == len({seat for _, seat, *_ in turns}) == 15
    assert len({(device, round_id) for device, _, round_id, *_ in turns}) == 3
    together = [(a, b) for a, b in combinations(turns, 2) if a[3] < b[4] and b[3] < a[4]]
    assert together and all(a[0] != b[0] for a, b in together)


def test_a_round_keeps_its_gpu_between_seats_and_gives_it_up_after_a_failure(contest, monkeypatch):
    seated(contest, monkeypatch, ["one", "two", "three"], 2)
    contest.layout = LAYOUT
    first, second = claim_all(contest, "seat")
    assert [(each.work.partition, each.device) for each in (first, second)] == [("one-p1", "gpu0"), ("two-p1", "gpu1")]
    work.release(contest, first, None)
    work.release(contest, second, "It broke.")
    with contest.ledger.read() as db:
        assert [(hold.device, hold.holder) for hold in reservations.every(db)] == [("gpu0", "one-r1")]


def test_models_deploy_at_once_on_different_gpus_and_a_run_by_hand_has_all(platform):
    open_arena(platform)
    platform.layout = LAYOUT
    entered = [enter(platform, f"someone/model-{number}") for number in range(3)]
    with work.holding(platform, BY_HAND):
        assert claim_all(platform, "deploy") == []
    assert [claim.work.partition for claim in claim_all(platform, "deploy")] == entered[:2]
    assert [devices_of_model(platform, owner, 10) for owner in "aba"] == [("gpu2",), ("gpu3",), ("gpu2",)]


@pytest.mark.cluster
def test_a_worker_on_another_machine_is_given_up_only_when_its_heartbeat_stops(worker):
    with (platform := worker()).ledger.write() as db:
        claim = claims.add(db, Work("publish"), "cpu", now() + timedelta(minutes=1), "7:7:another-machine:7")
    assert work.release_if_abandoned(platform) is None
    with platform.ledger.write() as db:
        claims.update(db, claim, expires_at=now())
    assert work.release_if_abandoned(platform).work == claim.work
