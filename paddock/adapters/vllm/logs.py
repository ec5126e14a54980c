"""What vLLM says about itself in its log."""

import re

from paddock.adapters.vllm.build.runtime import LEFT_OUT

# vLLM's least default, which is that of a CPU.
STEP_TOKENS = 2048


def cache_tokens(log: str) -> int | None:
    """How many tokens the KV cache holds."""
    return int(found[1].replace(",", "")) if (found := re.search(r"KV cache size: ([\d,]+) tokens", log)) else None


def step_tokens(log: str) -> int:
    """The most tokens that the engine prefills in one step."""
    return int(found[1]) if (found := re.search(r"max_num_batched_tokens'?(?:=|: )(\d+)", log)) else STEP_TOKENS


def model_runner(log: str) -> str:
    return "V2" if "Using V2 Model Runner" in log else "V1"


def left_out_package(exception: str) -> str | None:
    """The package that a failed import names, if vLLM requires it and the CPU's environment leaves it out."""
    found = re.match(r"ModuleNotFoundError: No module named '(\w+)", exception)
    return found[1] if found and found[1] in LEFT_OUT else None
