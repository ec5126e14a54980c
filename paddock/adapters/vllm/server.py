"""How vLLM is started, and how it is asked for a timed reply."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paddock.adapters.engines.server import MODEL_NAME, Listen, Server
from paddock.domain.arena.submission import MAX_STOPPING_WORDS
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.traffic.request import Chat

# Where a campaign's draft model lies in its model's folder. A flag can name it as {draft}.
DRAFT = "draft"
VLLM_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_MAX_STOP_STRINGS": str(MAX_STOPPING_WORDS),
    "VLLM_HOST_IP": "127.0.0.1",
}


class Vllm(Server):
    # Its notes on model classes, which take seconds to work out.
    shared_cache = "modelinfos/*.json"

    def arguments(self, settings: EngineSettings, model: Path, listen: Listen, gpu_share: float | None) -> list[str]:
        flags = [flag.replace("{draft}", str(model / DRAFT)) for flag in settings.flags]
        command = ["vllm.entrypoints.cli.main", "serve", str(model), *flags, "--served-model-name", MODEL_NAME]
        # A model's own generation settings may hold a repetition penalty, and then no reply would be greedy.
        command += ["--max-model-len", str(settings.max_model_len), "--generation-config", "vllm"]
        command += ["--tensor-parallel-size", str(settings.gpus)] if settings.gpus > 1 else []
        command += ["--gpu-memory-utilization", f"{gpu_share:.3f}"] if gpu_share else []
        if isinstance(listen, Path):
            return [*command, "--uds", str(listen)]
        return [*command, "--host", listen[0], "--port", str(listen[1])]

    def environment(self, settings: EngineSettings, cpu_cache: Path | None) -> dict[str, str]:
        # Even with --enforce-eager, vLLM would stop for many seconds to compile its sampling and logprob functions.
        anywhere = {**VLLM_ENVIRONMENT, "TORCH_COMPILE_DISABLE": str(int("--enforce-eager" in settings.flags))}
        if cpu_cache is None:
            # Its cache then stays in the scratch folder, since compiled graphs would pass the limit on output.
            return anywhere
        return anywhere | {
            "VLLM_CACHE_ROOT": str(cpu_cache),
            "VLLM_CPU_KVCACHE_SPACE": str(settings.kv_cache_gib),
            # The model then runs in the scheduler's process, which saves one of the slow imports at each start.
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        }

    def greedy_request(self, prompt: Sequence[int] | str, max_tokens: int) -> tuple[str, dict[str, Any]]:
        return "/v1/completions", {
            "prompt": prompt,
            "max_tokens": max_tokens,
            "ignore_eos": True,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            # The text is then all that the tokens spell, and can be checked against them.
            "skip_special_tokens": False,
            # With a salt of its own, a request finds nothing in the prefix cache.
            "cache_salt": secrets.token_hex(16),
        }

    def window_request(
        self, prompt: Sequence[int], chat: Chat, max_tokens: int, sampling: Mapping[str, Any], salt: str
    ) -> tuple[str, dict[str, Any]]:
        route, body = self.greedy_request(prompt, max_tokens)
        body |= {**sampling, "cache_salt": salt}
        if not chat:
            return route, body
        del body["prompt"]
        is_begun = chat[-1]["role"] == "assistant"
        body |= {"messages": chat, "continue_final_message": is_begun, "add_generation_prompt": not is_begun}
        return "/v1/chat/completions", body

    def classify_request(self, text: str) -> tuple[str, dict[str, Any]]:
        return "/classify", {"input": text}


def with_a_secret_seed(settings: EngineSettings) -> EngineSettings:
    """With vLLM's fixed seed, the openings that it samples could be foreseen."""
    return settings.but(flags=(*settings.flags, "--seed", str(secrets.randbits(31))))


def reporting_cached_tokens(settings: EngineSettings) -> EngineSettings:
    return settings.but(flags=(*settings.flags, "--enable-prompt-tokens-details"))


def sets_gpu_share(settings: EngineSettings) -> bool:
    return any(flag.replace("_", "-").startswith("--gpu-memory-utilization") for flag in settings.flags)


def as_classifier(settings: EngineSettings) -> EngineSettings:
    return settings.but(flags=(*settings.flags, "--runner", "pooling"))
