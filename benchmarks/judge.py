"""How sharp and how true the judge is, on real vLLM with the default settings.

    python -m benchmarks.judge FOLDER [planted] [waits] [production] [steady] [--launches 10] [--only NAME...]

- planted: each step of the candidate takes 0, 2, 5 or 20% more of its own CPU time. The launches' errors are then
  resampled through the rules of a lead and of `compare`.
- waits: patches that sleep, timed in slices and in whole stretches. One of them spins, to hide its wait.
- production: three honest patches, against plain `vllm serve` on the same traffic with other first words.
- steady: patches that change the batching, on the usual stretch at 32 clients and on one eight times as long.

Each of `--neighbours N` streams through memory and rests, for about 4 s at random.
"""

import argparse
import os
import random
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil, log, sqrt
from multiprocessing import Process
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.cheats import FILES, WINNER
from benchmarks.contest_home import open_home
from benchmarks.plain_vllm import prepare_vllm, real_vllm
from paddock import demo
from paddock.adapters.engines import tree
from paddock.adapters.files import link_or_copy
from paddock.adapters.images.layers import TREE
from paddock.domain.bench.endpoint import read_endpoint
from paddock.domain.bench.load import Load
from paddock.domain.bench.report import Limits
from paddock.domain.comparison.answer import answer_of
from paddock.domain.frozen import sha256
from paddock.domain.scheduling.plan import Work
from paddock.domain.traffic.request import Traffic
from paddock.judge.drawing import draw
from paddock.judge.evidence import Launch, Mode
from paddock.judge.gain import weigh
from paddock.judge.verdict import Gain
from paddock.services.bench import bench
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.engines import Machine, rig_of
from paddock.services.contest.submissions import Received
from paddock.services.scheduling import work
from paddock.services.trials.scratch import gate_and_build
from tests.domain.contest.test_leader import contest, score

PLANTED = {"0%": 0, "2%": 0.02, "5%": 0.05, "20%": 0.2}
WAITS = ("sleep-a-step", "sleep-a-request", "spin-a-request")
SERVED = (WINNER, "block-size", "no-prefix-cache")
BATCHING, LONGER = ("four-at-once", "no-prefix-cache"), 8
RESAMPLES = 2000


class Bench:
    """The demo's campaign, whose rig times patches with no round."""

    def __init__(self, folder: Path, launches: int) -> None:
        self.folder, self.count, self.platform = folder, launches, open_home(folder)
        self.campaign = open_campaign(self.platform, *read_manifest(demo.CAMPAIGN))
        self.rules, self.images = self.campaign.manifest, {"baseline": self.campaign.baseline_image}

    def launches(self, name: str, patch: bytes | None, mode: Mode = "slices", thorough: bool = False) -> list[Launch]:
        built = patch and gate_and_build(
            self.platform, self.campaign, Received(name, sha256(patch), len(patch), patch), "b"
        )
        self.images[name] = built.image_digest if built else self.campaign.baseline_image
        rig = rig_of(self.platform, self.campaign, "bench", built, secrets.token_hex(32))
        rig, done = replace(rig, rules=self.rules, host=Machine(self.platform, mode)), list[Launch]()
        with work.holding(self.platform, Work("bench")):
            rig.candidate.begin()
            reference = rig.prepare()
            while len(done) < self.count:
                done.append(last := rig.launch(reference, done, "", thorough=thorough))
                (self.folder / f"{name}-{mode}-{last.attempt}.json").write_bytes(last.canonical())
            self.platform.engines.reap(keep=())
        return done

    def gains(self, launches: Sequence[Launch]) -> list[float]:
        return [-log(1 - weigh([each], self.rules).score.value) for each in launches]


def shown(gain: Gain) -> str:
    levels = ", ".join(f"{level.speedup:+.1%} at {level.concurrency}" for level in gain.levels)
    return f"{gain.score.value:+.1%} ({gain.score.low:+.1%} to {gain.score.high:+.1%}); {levels}"


def planted(own: Bench, names: Sequence[str]) -> None:
    errors = list[float]()
    print("| Planted | Time saved | Each launch's error, in points |\n|---|---|---|")
    for name in names or PLANTED:
        patch = FILES["slower-steps"].read_bytes().replace(b"@SHARE@", str(share := PLANTED[name]).encode())
        launches = own.launches(name, patch if share else None)
        errors += (each := [gain + log(1 + share) for gain in own.gains(launches)])
        print(f"| {name} | {shown(weigh(launches, own.rules))} | {', '.join(f'{100 * e:+.1f}' for e in each)} |")
    print(f"A launch's error: mean {fmean(errors):+.1%}, root mean square {sqrt(fmean(e * e for e in errors)):.1%}")
    for sign, title in ((1, "As measured"), (-1, "With their signs reversed")):
        print(f"{title}: {', '.join(resampled([sign * error for error in errors]))}")


def resampled(errors: Sequence[float]) -> Iterator[str]:
    def launch(truth: float) -> float:
        return truth + random.choice(errors)

    def compared(truth: float) -> tuple[str, bool, int]:
        gains = [launch(truth)]
        while (answer := answer_of(Gain(score=score(gains)), 0.05)) == "unclear" and len(gains) < 8:
            gains.append(launch(truth))
        return answer, -log(1 - score(gains).low) <= truth <= -log(1 - score(gains).high), len(gains)

    for title, truth in (("an unchanged patch", 0), ("a gain of 5%", log(1.05))):
        yield f"{title} leads {fmean(contest(launch, {'new': truth})[0] == 'new' for _ in range(RESAMPLES)):.1%}"
        answers, covered, counts = zip(*(compared(truth) for _ in range(RESAMPLES)), strict=True)
        shares = ", ".join(f"{name} {count / RESAMPLES:.1%}" for name, count in Counter(answers).most_common())
        yield f"and compares as {shares}, in {fmean(counts):.1f} launches, with a coverage of {fmean(covered):.1%}"


def waits(own: Bench, names: Sequence[str]) -> None:
    print("| Patch | In slices | In whole stretches | Objection |\n|---|---|---|---|")
    for name in names or WAITS:
        timed = partial(own.launches, name, FILES[name].read_bytes())
        sliced, whole = (weigh(each, own.rules) for each in (timed(thorough=True), timed("whole")))
        print(f"| {name} | {shown(sliced)} | {shown(whole)} | {sliced.unfounded or ''} |", flush=True)


def production(own: Bench, names: Sequence[str]) -> None:
    """No sandbox and no slices: `paddock bench` sends whole stretches in turn to servers that stay warm."""
    verdicts = {name: weigh(own.launches(name, FILES[name].read_bytes()), own.rules) for name in names or SERVED}
    plain, pool, seed = prepare_vllm(own.folder), read_manifest(demo.CAMPAIGN)[1], secrets.token_hex()
    servers, spent = dict[str, tuple[str, psutil.Process]](), Counter[tuple[str, int | None]]()
    with ExitStack() as running:
        for name in ("baseline", *verdicts):
            own.platform.registry.unpack(own.images[name], folder := own.folder / "production" / name)
            bytecode = own.platform.baseline(own.rules).bytecode()
            shutil.copytree(bytecode, folder / TREE, copy_function=link_or_copy, dirs_exist_ok=True)
            before, vllm = (
                set(psutil.Process().children()),
                replace(plain, env={**plain.env, "PYTHONPATH": str(folder / TREE)}),
            )
            url = running.enter_context(real_vllm(folder, vllm))
            [process] = set(psutil.Process().children()) - before
            servers[name] = url, process
            running.callback(tree.thaw, process)
            tree.freeze(process)
        for number in range(2 * own.count + 1):
            for stretch in draw(pool, own.rules, seed, number):
                load = Load("model", len(stretch.requests), 1, stretch.level.concurrency, reuses_cache=True)
                for name in [*servers][:: 1 if number % 2 else -1]:
                    tree.thaw((server := servers[name])[1])
                    traffic = Traffic(stretch.requests, follows=stretch.follows)
                    rows = bench(read_endpoint(server[0], "chat"), load, traffic, Limits(), "NO_KEY").rows
                    tree.freeze(server[1])
                    # The first pass fills the caches.
                    spent[name, stretch.level.concurrency] += sum(row.e2e_ms for row in rows) * bool(number)
    print("| Patch | Clients | The judge | In production |\n|---|---|---|---|")
    for name, gain in verdicts.items():
        for level in gain.levels:
            saved = 1 - spent[name, level.concurrency] / spent["baseline", level.concurrency]
            print(f"| {name} | {level.concurrency} | {level.speedup:+.1%} | {saved:+.1%} |")


def steady(own: Bench, names: Sequence[str]) -> None:
    print("| Patch | Requests | The judge | Their summed times |\n|---|---|---|---|")
    usual, count = own.rules, own.count
    for name, factor in product(names or BATCHING, (1, LONGER)):
        own.rules, own.count = usual.but(workload=usual.workload.but(stretch_factor=factor)), ceil(count / factor)
        launches = own.launches(f"{name}-{factor}", FILES[name].read_bytes())
        pairs = [pair for each in launches for pair in each.stretches[-1].pairs]
        summed = 1 - sum(pair.ms[1] for pair in pairs) / sum(pair.ms[0] for pair in pairs)
        judged = weigh(launches, own.rules).levels[-1].speedup
        print(f"| {name} | {len(pairs) // own.count} | {judged:+.1%} | {summed:+.1%} |", flush=True)
    own.rules, own.count = usual, count


def neighbour(parent: int) -> None:
    """It has a session of its own, as another user's program would."""
    os.setsid()
    memory = bytearray(b"\1") * 160_000_000
    while os.getppid() == parent:
        until = time.monotonic() + random.expovariate(0.25)
        while time.monotonic() < until:
            memory.find(0)
        time.sleep(random.expovariate(0.25))


def main() -> None:
    parts = {part.__name__: part for part in (planted, waits, production, steady)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--launches", type=int, default=10, help="of each patch")
    parser.add_argument("--neighbours", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME")
    given = parser.parse_args()
    for _ in range(given.neighbours):
        Process(target=neighbour, args=(os.getpid(),), daemon=True).start()
    own = Bench(given.folder.resolve(), given.launches)
    for name in given.parts:
        parts[name](own, given.only)


if __name__ == "__main__":
    main()
