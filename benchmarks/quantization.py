"""Quantises a model to W4A16 as the arena does, and measures what that costs.

    .venv/bin/python benchmarks/quantization.py [TEXT] [--model REPO]

TEXT is a campaign's workload (.jsonl), or plain text in paragraphs. Both models read the same tokens in
float32, in the engine's environment, so the 4-bit one is unpacked by the compressed-tensors release that vLLM uses.
"""

import argparse
import json
import logging
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

MOST_TOKENS = 512


def read_texts(file: Path) -> list[str]:
    from paddock.domain.text import decode
    from paddock.services.traffic import read_prompts

    if file.suffix == ".jsonl":
        return [prompt.text for prompt in read_prompts(file).prompts]
    return [paragraph for paragraph in decode(file.read_bytes(), str(file)).split("\n\n") if paragraph.strip()]


def compare(original: str, quantized: str, texts: str, result: str) -> None:
    """Runs on the engine's Python, which has torch."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(original)
    models = [AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32) for folder in (original, quantized)]
    rows = []
    for text in json.loads(Path(texts).read_bytes()):
        ids = tokenizer(text, return_tensors="pt").input_ids[:, :MOST_TOKENS]
        if ids.shape[1] < 2:
            continue
        with torch.no_grad():
            before, after = (model(ids).logits[0, :-1].log_softmax(-1) for model in models)
        following = ids[0, 1:, None]
        rows.append(
            {
                "tokens": len(following),
                "before": -before.gather(1, following).sum().item(),
                "after": -after.gather(1, following).sum().item(),
                "kl": (before.exp() * (before - after)).sum().item(),
                "agree": (before.argmax(-1) == after.argmax(-1)).sum().item(),
            }
        )
    Path(result).write_text(json.dumps(rows))


def report(rows: list[dict[str, float]]) -> None:
    tokens = sum(row["tokens"] for row in rows)
    before, after, kl, agree = (sum(row[key] for row in rows) / tokens for key in ("before", "after", "kl", "agree"))
    # The tokens of one text are not independent, so the error is taken over texts.
    residuals = [row["after"] - row["before"] - (after - before) * row["tokens"] for row in rows]
    margin = 1.96 * statistics.stdev(residuals) * math.sqrt(len(rows)) / tokens if len(rows) > 1 else math.nan
    print(f"text          {len(rows)} texts, {tokens:,} predicted tokens")
    print(f"loss (nats)   {before:.3f} -> {after:.3f}, {after - before:+.3f} (95% interval +/- {margin:.3f})")
    print(f"perplexity    {math.exp(before):.2f} -> {math.exp(after):.2f}, {math.exp(after - before) - 1:+.1%}")
    print(f"KL (nats)     {kl:.3f} a token")
    print(f"same top-1    {agree:.1%}")


def main() -> None:
    from paddock import demo
    from paddock.adapters.engines.sandbox import sandbox_problem
    from paddock.adapters.home import Home
    from paddock.adapters.objects import ObjectStore
    from paddock.adapters.processes import run_tool
    from paddock.adapters.vllm.build.builder import CpuBuild
    from paddock.adapters.vllm.build.source import RELEASES
    from paddock.adapters.weights.architectures import supported_architectures
    from paddock.adapters.weights.quantizer import quantize
    from paddock.adapters.weights.store import WeightStore
    from paddock.domain.errors import Refused
    from paddock.services.contest.campaigns import read_manifest

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, default=demo.CAMPAIGN.with_name("prompts.jsonl"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    try:
        texts = read_texts(arguments.text)
    except Refused as error:
        parser.error(str(error))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("paddock").setLevel(logging.INFO)

    cache, baseline = Home.from_environment().cache, read_manifest(demo.CAMPAIGN)[0].baseline
    baseline = baseline.model_copy(
        update={"source_sha256": baseline.source_sha256 or RELEASES.archive_hash(baseline.vllm)}
    )
    source, runtime = (build := CpuBuild(cache, baseline)).source(), build.installed_runtime()
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        store, result = WeightStore(cache, ObjectStore(Path(scratch))), Path(scratch) / "result.json"
        architectures = supported_architectures(source)
        original = store.store(store.survey(arguments.model, "main", architectures)).checkpoint
        started = time.monotonic()
        quantized = quantize(store, runtime, original, sandboxed=sandbox_problem() is None)
        seconds = time.monotonic() - started
        folders = [store.folder(original), store.folder(quantized)]
        (given := Path(scratch) / "texts.json").write_text(json.dumps(texts))
        run_tool("Comparing the models", [runtime.python, "-I", __file__, "--compare", *folders, given, result])
        if not (rows := json.loads(result.read_text())):
            parser.error(f"{arguments.text} holds no text of two tokens or more")

    print(f"model         {original.repo} at {original.revision[:12]}, {original.num_parameters:,} parameters")
    print(f"checkpoint    {folders[1]}")
    print(f"time          {seconds:.1f} s (a repeat comes from the cache)")
    sizes = f"{original.size_bytes / 1e6:.1f} -> {quantized.size_bytes / 1e6:.1f}"
    print(f"size (MB)     {sizes}, {quantized.size_bytes / original.size_bytes:.1%} of the original")
    report(rows)


if __name__ == "__main__":
    compare(*sys.argv[2:]) if sys.argv[1:2] == ["--compare"] else main()
