"""A short closed loop must read the gain that an endless one has, on engines whose steps are worked out."""

from collections import deque
from random import Random

import pytest

from paddock.judge.gain import weigh
from paddock.judge.rules import Rules
from tests.sample_launches import launch, reply, stretch


def served(requests, clients, step_ms=60, sequence_ms=6, prompt_ms=2, at_once=256, shortest_first=False):
    """The replies of an engine that batches continuously. A request is its prompt's length and its reply's."""
    unsent, sent, tokens = deque(range(clients, len(requests))), [0] * len(requests), [[] for _ in requests]
    waiting, running, now = list(range(clients)), [], 0
    while waiting or running:
        waiting.sort(key=lambda at: requests[at][1] if shortest_first else at)
        new, waiting = waiting[: at_once - len(running)], waiting[at_once - len(running) :]
        running += new
        now += step_ms + sequence_ms * len(running) + prompt_ms * sum(requests[at][0] for at in new)
        for at in list(running):
            tokens[at].append(now - sent[at])
            if len(tokens[at]) == requests[at][1]:
                running.remove(at)
                if unsent:
                    waiting.append(unsent.popleft())
                    sent[waiting[-1]] = now
    return [reply(times, sent_ms=ms) for times, ms in zip(tokens, sent, strict=True)]


def traffic(count, seed, longest):
    chance = Random(seed)
    return [(chance.randint(20, 80), min(longest, 2 + int(chance.lognormvariate(3.2, 0.9)))) for _ in range(count)]


RULES = Rules()
ROOMY = {"sequence_ms": 0.3, "prompt_ms": 0.3}
CHANGES = {
    "batching": ({"at_once": 4}, {}),
    "larger batches": ({"at_once": 16}, {}),
    "a limit where batching saves little": ({"step_ms": 3}, {"step_ms": 3, "at_once": 4}),
    "another order": ({"at_once": 8}, {"at_once": 8, "shortest_first": True}),
    "faster steps": ({}, {"step_ms": 30}),
    "faster prompts": ({}, {"prompt_ms": 1}),
    "faster steps, with room to spare": (ROOMY, ROOMY | {"step_ms": 30}),
    "faster prompts, with room to spare": (ROOMY, ROOMY | {"prompt_ms": 0.15}),
}


@pytest.mark.parametrize(("longest", "within"), [(32, 0.05), (300, 0.1)])
@pytest.mark.parametrize("change", CHANGES)
def test_the_usual_stretch_reads_the_gain_of_clients_that_never_stop(change, longest, within):
    def timed(count, clients, seed):
        return [served(traffic(count, seed, longest), clients, **engine) for engine in CHANGES[change]]

    before, after = (sum(each.e2e_ms for each in side) for side in timed(3000, 32, "production"))
    launches = [
        launch(*(stretch(*timed(RULES.requests_at(e), e.concurrency, seed), **dict(e)) for e in RULES.levels))
        for seed in range(16)
    ]
    assert weigh(launches, RULES).levels[-1].speedup == pytest.approx(1 - after / before, abs=within)
