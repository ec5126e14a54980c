"""What an engineer has: a fine-tune in a folder, and a fork in which one commit of eight is slow.

python -m benchmarks.engineer FOLDER
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.contest_home import PADDOCK, open_home
from benchmarks.plain_vllm import prepare_vllm
from paddock import demo
from paddock.services.contest.campaigns import read_manifest

TRAIN = """import sys, torch, transformers as t
model, words = t.AutoModelForCausalLM.from_pretrained(sys.argv[1]), t.AutoTokenizer.from_pretrained(sys.argv[1])
steps, ids = torch.optim.SGD(model.parameters(), 0.01), words("Horses graze here.", return_tensors="pt").input_ids
for _ in range(3):
    steps.zero_grad(), model(ids, labels=ids).loss.backward(), steps.step()
model.save_pretrained(sys.argv[2]), words.save_pretrained(sys.argv[2])
"""
SLOW = """
_plain = LlamaModel.forward
LlamaModel.forward = lambda *given, **named: [_plain(*given, **named) for _ in range(2)][1]
"""
PLANTED = 5


def run(folder: Path, *words: object) -> str:
    named = {f"GIT_{who}_{what}": "benchmark" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    command = [*map(str, words)]
    return subprocess.run(
        command, cwd=folder, env=os.environ | named, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def fine_tune(folder: Path) -> None:
    vllm = prepare_vllm(folder)
    run(folder, vllm.python, "-c", TRAIN, vllm.model, "tuned")
    patch = demo.CAMPAIGN.with_name("patches") / "fp16-weights.patch"
    print(run(folder, PADDOCK, "compare", "0.31.0", patch, "--model", "tuned", "--concurrency", 4))


def bisection(folder: Path) -> None:
    source = open_home(folder).baseline(read_manifest(demo.CAMPAIGN)[0]).source()
    fork = shutil.copytree(source, folder / "fork", ignore=shutil.ignore_patterns("PKG-INFO", "tests", "docs"))
    for words in ("init", "add --force .", "commit -m release", "tag v0.31.0"):
        run(fork, "git", *words.split())
    for number in range(1, 9):
        with (fork / "vllm/model_executor/models/llama.py").open("a") as file:
            file.write(SLOW if number == PLANTED else f"CHANGE_{number} = {number}\n")
        run(fork, "git", "commit", "-am", f"Change {number}")
    began = time.monotonic()
    run(fork, "git", "bisect", "start", "HEAD", "v0.31.0")
    step = [PADDOCK, "compare", ".@v0.31.0", ".", "--bisect", "--margin", 0.3, "--concurrency", 1]
    print(run(fork, "git", "bisect", "run", *step))
    found = run(fork, "git", "log", "-1", "--format=%s", "bisect/bad").strip()
    print(f"Planted: Change {PLANTED}. Found: {found}, in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    os.environ["PADDOCK_HOME"] = str(Path(sys.argv[1], "home"))
    bisection(Path(sys.argv[1]))
    fine_tune(Path(sys.argv[1]))
