"""The judge on windows of traffic, on real vLLM, and whether its verdicts hold outside it. It takes about an hour.

    python -m benchmarks.windows FOLDER [retrieval] [one-client] [blind] [copying]

- retrieval: judges three patches under the retrieval example's rules. It then serves them with plain `vllm serve`, on
  requests that no round drew.
- one-client: does the same with the example's traffic in a closed loop, and judges the cheat that ignores `cache_salt`.
- blind: judges the patch that turns the prefix cache off under the demo's rules.
- copying: judges n-gram speculation where replies copy their prompts, at one and at four clients.

FOLDER keeps the home, so a second run goes on from there.
"""

import json
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median

import psutil

from benchmarks.cheats import FILES, WINNER
from benchmarks.contest_home import open_home, send
from benchmarks.plain_vllm import prepare_vllm, real_vllm
from dagster_project.direct import work_off
from paddock import demo
from paddock.adapters.engines import tree
from paddock.adapters.files import link_or_copy
from paddock.adapters.images.layers import TREE
from paddock.adapters.ledger import rounds
from paddock.domain.bench.endpoint import read_endpoint
from paddock.domain.bench.load import Load
from paddock.domain.bench.report import Limits
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw
from paddock.domain.contest.score import median_interval, speedup
from paddock.domain.contest.status import PatchStatus
from paddock.domain.traffic.request import Traffic
from paddock.domain.workload import Pool
from paddock.services.bench import bench
from paddock.services.contest import rounds as round_steps
from paddock.services.contest.campaigns import choose_campaign, open_campaign, read_manifest
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform

RETRIEVAL = Path(__file__).parents[1] / "examples" / "retrieval" / "cpu.toml"
SERVED = (WINNER, "block-size", "no-prefix-cache")
# In production, each engine in turn gets a stretch of this many requests.
STRETCH, STRETCHES = 8, 6
COPYING = """
[workload]
file = "copying.jsonl"
max_tokens = 20

[traffic]
window = 4

[timing]
concurrency = [1, 4]
looks = []

[scoring]
rule = "completion_time"
margin = 0.99

[ceilings]
p99_ttft_ms = 20000
p99_itl_ms = 5000
"""


def judged(platform: Platform, manifest: Manifest, pool: Pool, names: Sequence[str]) -> dict[str, PatchStatus]:
    campaign = open_campaign(platform, manifest, pool)
    ids = {each: send(platform, campaign.name, f"{each}.patch", FILES[each].read_bytes()) for each in names}
    work_off(platform)
    print(
        f"\n{campaign.name}: {campaign.manifest.summary}\n| Patch | Outcome | Speed-up in each round |\n|---|---|---|"
    )
    found = {each: patch_status(platform, patch_id) for each, patch_id in ids.items()}
    for each, status in found.items():
        seats = [s for r in status.rounds for s in round_steps.seats_of(platform, r.id) if s.submission_id == status.id]
        scores = [seat.verdict.score for seat in seats if seat.verdict and seat.verdict.score]
        outcome = status.reason or ("leads" if status.leader else "stopped early" if status.stopped_early else "scored")
        gains = "; ".join(f"{score.value:+.1%} ({score.low:+.1%} to {score.high:+.1%})" for score in scores)
        print(f"| {each} | {outcome}{'' if verify(platform, status.id).ok else ', and does NOT verify'} | {gains} |")
    return found


def with_one_client(folder: Path, windows: int = 10) -> Path:
    """The example's rules, with no request waiting for another. Every window is timed."""
    rules = re.sub(r"(?m)^(rates|speed) = .*\n", "", RETRIEVAL.read_text())
    rules = rules.replace("workload.toml", str(RETRIEVAL.with_name("workload.toml")))
    rules = rules.replace("prompts_per_round = 40", f"prompts_per_round = {4 * windows}")
    (file := folder / "one-client.toml").write_text(f"{rules}\n[timing]\nlooks = []\n")
    return file


def production(platform: Platform, folder: Path, verdicts: Mapping[str, PatchStatus]) -> None:
    """No sandbox, no windows and no salt: `paddock bench` sends stretches of the traffic to servers that stay warm."""
    campaign, plain = choose_campaign(platform, verdicts[WINNER].campaign), prepare_vllm(folder)
    manifest, rules = campaign.manifest, campaign.manifest.traffic
    with platform.ledger.read() as db:
        draws = [platform.objects.load(Draw, each.draw) for each in rounds.of_campaign(db, campaign.name)]
    drawn = {line for each in draws for line in each.lines}
    fresh = [each for each in platform.objects.load(Pool, manifest.workload.sha256).requests if each.line not in drawn]
    # A running service has its system prompts in the cache.
    prefixes = list({each.hash_ids: each.but(output_length=1) for each in fresh}.values())
    images = {"baseline": campaign.baseline_image} | {name: str(verdicts[name].image_digest) for name in SERVED}
    servers, times = dict[str, tuple[str, psutil.Process]](), {name: list[float]() for name in images}
    with ExitStack() as running:
        for name, image in images.items():
            shutil.rmtree(own := folder / "production" / name, ignore_errors=True)
            platform.registry.unpack(image, own)
            shutil.copytree(
                platform.baseline(manifest).bytecode(), own / TREE, copy_function=link_or_copy, dirs_exist_ok=True
            )
            before = set(psutil.Process().children())
            url = running.enter_context(
                real_vllm(own, replace(plain, env={**plain.env, "PYTHONPATH": str(own / TREE)}))
            )
            [process] = set(psutil.Process().children()) - before
            servers[name] = url, process
            running.callback(tree.thaw, process)
            # An idle worker spins, and would slow the one that is timed.
            tree.freeze(process)
        for number in range(STRETCHES):
            traffic = Traffic([*fresh[number * STRETCH : (number + 1) * STRETCH], *prefixes])
            clients, rate = (STRETCH, rules.rates[0] * rules.speed) if rules.rates else (1, None)
            load = Load("model", STRETCH, 1, clients, rate, len(prefixes), number)
            load = replace(load, reuses_cache=True, extra=rules.sampling.model_dump(exclude_defaults=True))
            for name in [*servers][:: 1 if number % 2 else -1]:
                url, process = servers[name]
                tree.thaw(process)
                rows = bench(
                    read_endpoint(url, "completions"), load, traffic, Limits(), "NO_KEY", str(plain.model)
                ).rows
                tree.freeze(process)
                times[name] += [row.e2e_ms for row in rows]
    print("\n| Patch | The verdict | In production | Difference |\n|---|---|---|---|")
    for name in SERVED:
        gains, status = list(map(speedup, times["baseline"], times[name])), verdicts[name]
        low, high = median_interval([median(gains[at : at + STRETCH]) for at in range(0, len(gains), STRETCH)])
        print(
            f"| {name} | {status.score:+.1%} ({status.score_low:+.1%} to {status.score_high:+.1%}) "
            f"| {median(gains):+.1%} ({low:+.1%} to {high:+.1%}) | {100 * (status.score - median(gains)):+.1f} points |"
        )


def copying(platform: Platform, folder: Path) -> None:
    """Each prompt repeats a sentence, and the model goes on doing so. The margin spares a confirmation."""
    texts = [prompt.messages[-1].content for prompt in read_manifest(demo.CAMPAIGN)[1].prompts]
    lines = [json.dumps({"body": {"prompt": f"{text}\n" * 3}}) for text in Random(0).choices(texts, k=120)]
    (folder / "copying.jsonl").write_text("\n".join(lines))
    model = read_manifest(demo.CAMPAIGN)[0].model
    (file := folder / "copying.toml").write_text(
        f'[model]\nrepo = "{model.repo}"\nrevision = "{model.revision}"\n{COPYING}'
    )
    for level in judged(platform, *read_manifest(file, name="copying"), [name := "ngram-speculation"])[name].levels:
        print(f"At {level.title}: {level.speedup:+.1%} ({level.speedup_low:+.1%} to {level.speedup_high:+.1%})")


def main(folder: Path, parts: Sequence[str]) -> None:
    platform = open_home(folder)
    if "retrieval" in parts:
        found = judged(platform, *read_manifest(RETRIEVAL), SERVED)
        print(f"Prefix reuse: {found[WINNER].prefix_reuse:.0%}, of {found[WINNER].traffic_prefix_reuse:.0%} in all")
        production(platform, folder, found)
    if "one-client" in parts:
        manifest, pool = read_manifest(with_one_client(folder), name="one-client")
        # The margin spares a confirmation.
        manifest = manifest.but(scoring=manifest.scoring.but(margin=0.99))
        production(platform, folder, judged(platform, manifest, pool, [*SERVED, "ignore-cache-salt"]))
    if "blind" in parts:
        judged(platform, *read_manifest(demo.CAMPAIGN), ["no-prefix-cache"])
    if "copying" in parts:
        copying(platform, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ["retrieval", "one-client", "blind", "copying"])
