"""Seeded histories in which steps come in any order, come twice, or are overtaken by a withdrawal or a void round."""

import random
from contextlib import suppress
from functools import partial
from itertools import pairwise

import pytest

from paddock.adapters.ledger import campaigns, patches, submissions
from paddock.domain.contest.stages import STAGES
from paddock.domain.errors import Refused
from paddock.services.contest import intake, rounds
from paddock.services.contest.seats import Seating
from paddock.services.contest.submissions import cancel
from paddock.services.contest.verification import verify
from paddock.services.scheduling import work
from tests.sample_patches import new_file, send

FINAL = ("rejected", "disqualified", "cancelled")
# A seat may be void, and a scored patch is seated again to confirm or to defend its lead.
MOVES = {*pairwise(STAGES), ("round_assigned", "round_queued"), ("round_assigned", "round_assigned")}
MOVES |= {("scored", "round_assigned"), ("scored", "round_queued")}
PATCHES = 6


def steps_of(platform, script, planned):
    if planned.job == "intake":
        each = (intake.verify_artifact, intake.patch_source, intake.build_image)
        return [partial(step, platform, planned.partition) for step in each]
    does = {"open_round": script.open, "seat": script.seat, "close_round": partial(rounds.close_round, platform)}
    return [partial(does[planned.job], planned.partition)] if planned.job in does else []


@pytest.mark.parametrize("seed", range(4))
def test_a_patch_only_makes_legal_moves_and_a_final_verdict_never_changes(contest, script, seed):
    chance, sent, known, final = random.Random(seed), [], [], {}

    def enter():
        folder = chance.choice(["vllm"] * 5 + ["vllm/entrypoints"])
        patch = new_file(f"{folder}/_new.py", f"x = {chance.randrange(12)}\n")
        sent.append(patch_id := send(contest, patch, submitter=f"team-{len(sent)}"))
        script.speeds[patch_id] = chance.choice([-0.2, 0, 0.1, 0.3])
        script.wrong |= {patch_id} if chance.random() < 0.2 else set()

    for _ in range(1000):
        due = [step for planned in work.planned(contest) for step in steps_of(contest, script, planned)]
        if not due and len(sent) == PATCHES:
            break
        known += due
        luck = chance.random()
        with suppress(Refused):
            if len(sent) < PATCHES and (luck < 0.2 or not due):
                enter()
            elif luck > 0.97:
                cancel(contest, chance.choice(sent))
            elif luck > 0.9 and (seats := [each for each in work.planned(contest) if each.job == "seat"]):
                rounds.void_round(contest, Seating(contest, seats[0].partition).seat.round_id, "its baseline failed")
            else:
                chance.choice(known if luck < 0.4 else due)()
        with contest.ledger.read() as db:
            every, leader = patches.of_campaign(db, "demo"), campaigns.get(db, "demo").leader_id
        for patch in every:
            if patch.status in FINAL or patch.id in final:
                assert final.setdefault(patch.id, (patch.status, patch.reason)) == (patch.status, patch.reason)
            assert patch.id != leader or patch.status == "scored"

    assert len(every) == PATCHES and all(patch.status != "pending" for patch in every)
    for patch in every:
        with contest.ledger.read() as db:
            events = submissions.events(db, patch.id)
        assert {*pairwise(event.stage for event in events if event.stage != "cancelled")} <= MOVES
        assert all(event.passed for event in events[:-1]) and events[-1].passed == (patch.status == "scored")
        assert verify(contest, patch.id).ok
