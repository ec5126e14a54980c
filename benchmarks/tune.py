"""`paddock tune` on real vLLM, against a grid of `vllm bench sweep`, and against plain `vllm serve`.

    python -m benchmarks.tune FOLDER grid search served no_help wrong limits

`served` reads what `grid` and `search` have left in the folder.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from benchmarks.contest_home import PADDOCK
from benchmarks.load_clients import free_port
from benchmarks.plain_vllm import prepare_vllm, real_vllm
from paddock.adapters.engines import tree

POOR = "--no-enable-prefix-caching --max-num-seqs 2 --max-num-batched-tokens 128"
CLIENTS, PREFIXES, PREFIX, OWN, REPLY = 8, 2, 224, 24, 24
TRAFFIC = f"prefixes = {PREFIXES}\nprefix_tokens = {PREFIX}\nprompt_tokens = {OWN}\nreply_tokens = {REPLY}\n"
GRID: dict[str, Sequence[object]] = {
    "enable-prefix-caching": (False, True),
    "block-size": (32, 128),
    "max-num-seqs": (2, 8, 16),
    "max-num-batched-tokens": (128, 2048),
}
# It makes every third layer optional, by a variable that a space can name.
PLANTED = """--- a/vllm/model_executor/models/llama.py
+++ b/vllm/model_executor/models/llama.py
@@ -435,2 +435,4 @@
         ):
+            if idx % 3 == 1 and __import__("os").environ.get("FEWER_LAYERS"):
+                continue
             hidden_states, residual = layer(
"""


def paddock(folder: Path, *words: object) -> Any:
    (workload := folder / "traffic.toml").write_text(f"requests = 400\n{TRAFFIC}")
    command = [*map(str, (PADDOCK, *words, "--workload", workload, "--json"))]
    environment = os.environ | {"PADDOCK_HOME": str(folder / "home")}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def tune(folder: Path, side: object, *words: object) -> Any:
    began, found = time.monotonic(), paddock(folder, "tune", side, *words)
    trials = ", ".join(f"{each['outcome']} ({' '.join(each['changes'])})" for each in found["trials"])
    print(f"{time.monotonic() - began:.0f} s. {found['reason']}\n  {found['settings']}\n  {trials}", flush=True)
    return found


def _served(folder: Path) -> list[object]:
    return ["--model", "model", "--tokenizer", prepare_vllm(folder).model]


def grid(folder: Path) -> None:
    """One run for each, as long as a launch of the proof. By default, `bench sweep` would make three."""
    vllm, port = prepare_vllm(folder), free_port()
    (program := folder / "vllm").write_text(f'#!/bin/sh\nexec {vllm.python} -m vllm.entrypoints.cli.main "$@"\n')
    program.chmod(0o755)
    cells = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    (folder / "cells.json").write_text(json.dumps(cells))
    at = f"{vllm.model} --host 127.0.0.1 --port {port}"
    sizes = {"num-prefixes": PREFIXES, "prefix-len": PREFIX, "suffix-len": OWN, "output-len": REPLY}
    load = f"--dataset-name prefix_repetition --num-prompts 48 --max-concurrency {CLIENTS} --ignore-eos"
    load += "".join(f" --prefix-repetition-{name} {size}" for name, size in sizes.items())
    command = [program, "bench", "sweep", "serve", "--serve-params", folder / "cells.json", "--num-runs", "1"]
    command += ["--serve-cmd", f"{program} serve {at} {shlex.join(vllm.flags)}", "--after-bench-cmd", "true"]
    command += ["--bench-cmd", f"{program} bench serve --model {at} {load}", "--output-dir", folder / "grid"]
    began = time.monotonic()
    # Its last step, a table of the runs, fails without pandas, which the engine's environment lacks.
    subprocess.run(command, env=vllm.env, stdout=sys.stderr, check=False)
    assert len([*(folder / "grid").rglob("run=0.json")]) == len(cells)
    print(f"The grid of {len(cells)} took {time.monotonic() - began:.0f} s.")


def search(folder: Path) -> None:
    found = tune(folder, "0.31.0", "--flags", POOR, "--concurrency", CLIENTS, "--budget", 700)
    (folder / "search.json").write_text(json.dumps(found))


def served(folder: Path) -> None:
    """The start, the winner and the grid's best take turns on plain servers. Each turn has new prompts."""
    found, vllm = json.loads((folder / "search.json").read_text()), prepare_vllm(folder)
    runs = [json.loads(file.read_text()) for file in (folder / "grid").rglob("run=0.json")]
    sides = {"start": POOR.split(), "winner": shlex.split(found["settings"])}
    if cell := min(runs, key=lambda run: run["mean_e2el_ms"], default=None):
        best = [f"--{'no-' * (not cell[n])}{n}" if isinstance(cell[n], bool) else f"--{n}={cell[n]}" for n in GRID]
        sides[f"the grid's best ({' '.join(best)})"] = best
    servers, spent = dict[str, tuple[str, psutil.Process]](), dict.fromkeys(sides, 0.0)
    with ExitStack() as running:
        for name, flags in sides.items():
            before = set(psutil.Process().children())
            url = running.enter_context(real_vllm(folder, vllm, *flags))
            [process] = set(psutil.Process().children()) - before
            servers[name] = url, process
            running.callback(tree.thaw, process)
            tree.freeze(process)
        for turn in range(2):
            for name in [*servers][:: -1 if turn else 1]:
                tree.thaw((server := servers[name])[1])
                load = ["--concurrency", CLIENTS, "--requests", 64, "--warm-up", 8, "--ignore-eos"]
                spent[name] += paddock(folder, "bench", server[0], *_served(folder), *load)["e2e_ms"]["mean"]
                tree.freeze(server[1])
    print(f"Reported: {found['score']['value']:+.1%}.")
    for name in [*sides][1:]:
        print(f"On a plain server, {name} saves {1 - spent[name] / spent['start']:+.1%}.")


def _space(folder: Path, text: str) -> list[object]:
    (file := folder / "space.toml").write_text(f"[settings]\n{text}")
    return ["--space", file, "--concurrency", CLIENTS]


def no_help(folder: Path) -> None:
    """Eight clients never reach this limit."""
    for _ in range(3):
        tune(folder, "0.31.0", *_space(folder, '"--max-num-seqs" = { choices = ["64"] }'))


def wrong(folder: Path) -> None:
    (patch := folder / "planted.patch").write_text(PLANTED)
    tune(folder, patch, *_space(folder, 'FEWER_LAYERS = { choices = ["1"] }'))


def limits(folder: Path) -> None:
    wanted = ["--max-ttft-ms", 1500, "--max-itl-ms", 250]
    found = tune(folder, "0.31.0", "--flags", "--max-num-seqs 1", *wanted, "--price", 1, "--budget", 600)
    with real_vllm(folder, prepare_vllm(folder), *shlex.split(found["settings"])) as url:
        load = ["--rate", rate := found["capacity"]["rate"], "--requests", 100, "--warm-up", 8, "--ignore-eos"]
        share = paddock(folder, "bench", url, *_served(folder), *load, *wanted)["good"] / 100
    print(f"At the reported {rate:.3g} a second, {share:.0%} keep within the limits on a plain server.")


if __name__ == "__main__":
    for part in sys.argv[2:]:
        globals()[part](Path(sys.argv[1]))
