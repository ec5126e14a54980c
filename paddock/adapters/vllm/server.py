"""How vLLM is started and asked, and what it says of itself."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from paddock.adapters.engines.server import (
    CHAT,
    COMPLETIONS,
    Facts,
    FlagNames,
    Listen,
    Rated,
    Running,
    Server,
    Tokens,
    unless_set,
)
from paddock.adapters.vllm.build.builder import LEFT_OUT, CpuBuild
from paddock.adapters.vllm.build.cuda import CudaBuild
from paddock.adapters.vllm.build.source import RELEASES, TREE
from paddock.domain.comparison.space import Space, flag, switch
from paddock.domain.engine import MAX_STOP_STRINGS
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.memory import MemoryPlan
from paddock.domain.overrides import Overrides

# vLLM's least default, which is that of a CPU.
STEP_TOKENS = 2048
_RESOLVED = (
    *("dtype", "quantization", "kv_cache_dtype", "speculative_config", "max_seq_len", "tensor_parallel_size"),
    *("enforce_eager", "enable_prefix_caching", "enable_chunked_prefill"),
)
_NGRAMS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4, "prompt_lookup_min": 2}
# Python's stacks would make the trace many times larger.
_PROFILER = {"profiler": "torch", "torch_profiler_dir": "{run}", "torch_profiler_with_stack": False}


class Vllm(Server):
    releases, tree, left_out, takes_a_socket = RELEASES, TREE, LEFT_OUT, True
    builds: ClassVar = {"cpu": CpuBuild, "cuda": CudaBuild}
    flags = FlagNames(
        context=("--max-model-len",),
        tensor_parallel=("--tensor-parallel-size", "-tp"),
        pipeline_parallel=("--pipeline-parallel-size", "-pp"),
        data_parallel=("--data-parallel-size", "-dp"),
        max_sequences=("--max-num-seqs",),
        step_tokens=("--max-num-batched-tokens",),
        gpu_share=("--gpu-memory-utilization",),
        seed=("--seed",),
        cached_tokens=("--enable-prompt-tokens-details",),
    )
    reserved = ("--uds", "--generation-config", "VLLM_CPU_KVCACHE_SPACE", "VLLM_CACHE_ROOT")
    cpu_flags = ("--enforce-eager", "--dtype", "float32")
    profiler = Overrides(flags=("--profiler-config", json.dumps(_PROFILER | {"ignore_frontend": True})))

    def arguments(self, settings: EngineSettings, model: Path, listen: Listen, *, on_gpus: bool) -> list[str]:
        command = ["vllm.entrypoints.cli.main", "serve", str(model), *self.shared_arguments(settings, model)]
        # A model's own generation settings may hold a repetition penalty, and then no reply would be greedy.
        command += ["--generation-config", "vllm"]
        if isinstance(listen, Path):
            return [*command, "--uds", str(listen)]
        return [*command, "--host", listen[0], "--port", str(listen[1])]

    def environment(self, settings: EngineSettings, *, on_gpus: bool) -> dict[str, str]:
        anywhere = {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_MAX_STOP_STRINGS": str(MAX_STOP_STRINGS),
            "VLLM_HOST_IP": "127.0.0.1",
            # Even an eager vLLM would stop for many seconds to compile its sampling and logprob functions.
            "TORCH_COMPILE_DISABLE": str(int("--enforce-eager" in settings.flags)),
        }
        if on_gpus:
            return anywhere
        return anywhere | {
            "VLLM_CPU_KVCACHE_SPACE": str(settings.kv_cache_gib),
            # The model then runs in the scheduler's process, which saves one of the slow imports at each start.
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        }

    def sized(self, settings: EngineSettings, plan: MemoryPlan, gpu_share: float | None) -> EngineSettings:
        settings = unless_set(settings, self.flags.max_sequences, plan.max_sequences)
        return unless_set(settings, self.flags.gpu_share, gpu_share and f"{gpu_share:.3f}")

    def compiles(self, settings: EngineSettings, *, on_gpus: bool) -> bool:
        """On a GPU, even an eager engine compiles Triton's and FlashInfer's kernels."""
        return on_gpus or "--enforce-eager" not in settings.flags

    def space(self, gpus: int, *, shares_prefixes: bool, lossy: bool) -> Space:
        space = switch("--no-enable-prefix-caching") if shares_prefixes or gpus else {}
        if lossy:
            space |= flag("--kv-cache-dtype", "fp8") | flag("--quantization", "fp8") if gpus else {}
            space |= {} if gpus else {"--dtype": ["--dtype bfloat16", "--dtype float16"]}
        # On a CPU a prefix is found only in whole blocks of 128 tokens, unless they are made smaller.
        space |= flag("--block-size", 32) if shares_prefixes and not gpus else {}
        space |= flag("--max-num-batched-tokens", *((16384, 2048) if gpus else (512, 4096)))
        space |= flag("--max-num-seqs", *((256, 64) if gpus else (16, 8)))
        if gpus:
            # On a CPU it samples wrongly under speculation, so that would only win trials and fail its proof.
            space |= flag("--speculative-config", json.dumps(_NGRAMS))
            space |= switch("--enforce-eager") | flag("--performance-mode", "throughput", "interactivity")
        return space | flag("--data-parallel-size", *(n for n in (2, 4, 8) if gpus % n == 0)) if gpus > 1 else space

    def facts(self, engine: Running) -> Facts:
        return facts_in(engine.log())

    def chat_to_tokenize(self, *, answered: bool, continued: bool) -> dict[str, Any]:
        return {"add_generation_prompt": not (answered or continued), "continue_final_message": continued}

    def detokenize(self, engine: Running, tokens: Tokens) -> str:
        return str(engine.post("/detokenize", {"tokens": tokens})["prompt"])

    def rate(self, engine: Running, body: Mapping[str, Any], top: int, timeout_s: float) -> list[Rated]:
        """The logprobs are those before any penalty."""

        def rated(choice: Any) -> Rated:
            found = choice["logprobs"] or {}
            chat = ({e["token"]: e["logprob"] for e in at["top_logprobs"]} for at in found.get("content") or ())
            tops = [
                {int(key.removeprefix("token_id:")): at[key] for key in sorted(at, key=lambda key: -at[key])[:top]}
                for at in (*chat, *found.get("top_logprobs", ()))
            ]
            return Rated(tuple(choice["token_ids"] or ()), tops, choice["finish_reason"] == "stop")

        route = CHAT if "messages" in body else COMPLETIONS
        asked = {"logprobs": True, "top_logprobs": top} if route == CHAT else {"logprobs": top}
        own = {"temperature": 0, "return_token_ids": True, "return_tokens_as_token_ids": True}
        choices = engine.post(route, {**body, **asked, **own}, timeout_s)["choices"]
        return [rated(choice) for choice in sorted(choices, key=lambda choice: choice["index"])]


def facts_in(log: str) -> Facts:
    config = "".join(re.findall(r"LLM engine \S+ with config: (.*)", log)[:1])
    found = {
        name: re.search(rf"(?:^|, ){name}=(?:torch\.)?(\w+\(method='\w+'|[^,]{{1,60}})", config) for name in _RESOLVED
    }
    step = re.search(r"max_num_batched_tokens'?(?:=|: )(\d+)", log)
    cache = re.search(r"KV cache size: ([\d,]+) tokens", log)
    # It is logged where a flag or the model has changed it.
    blocks = re.findall(r"(?:'block_size':|block size to) (\d+)", log)
    return Facts(
        resolved={name: each[1].rpartition("=")[2].strip("'") for name, each in found.items() if each},
        step_tokens=int(step[1]) if step else STEP_TOKENS,
        cache_tokens=int(cache[1].replace(",", "")) if cache else None,
        block_tokens=int(blocks[-1]) if blocks else None,
        model_runner="V2" if "Using V2 Model Runner" in log else "V1",
    )
