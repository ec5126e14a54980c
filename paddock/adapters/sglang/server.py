"""How SGLang is started and asked, and what it says of itself."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from paddock.adapters.engines.server import (
    CHAT,
    PROFILER_KEY,
    Facts,
    FlagNames,
    Listen,
    Rated,
    Request,
    Running,
    Server,
    Tokens,
    unless_set,
)
from paddock.adapters.sglang.build import RELEASES, TREE, CpuBuild, GpuBuild
from paddock.domain.comparison.space import Space, flag, switch
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.memory import MemoryPlan
from paddock.domain.overrides import Overrides

# It ignores a field that it does not know, in silence.
_NO_SUCH_FIELD = (
    "allowed_token_ids bad_words include_reasoning logprob_token_ids prompt_logprobs stream_interval "
    "thinking_token_budget truncate_prompt_tokens"
)
# /generate's names for the fields of a completion that choose a token.
_SAMPLING = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens"} | {
    name: name
    for name in (
        *("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "stop", "stop_token_ids"),
        *("ignore_eos", "regex", "ebnf", "json_schema"),
    )
}
# Its names for the settings that a report shows, and the names that other engines have for them.
_RESOLVED = {"context_length": "max_seq_len", "tp_size": "tensor_parallel_size"} | {
    name: name
    for name in (
        *("dtype", "quantization", "kv_cache_dtype", "speculative_algorithm", "disable_radix_cache"),
        *("chunked_prefill_size", "attention_backend", "device"),
    )
}


def _shortened(flag: str, to: str) -> tuple[str, ...]:
    """SGLang takes any start of a flag that is no other's."""
    return tuple(flag[:end] for end in range(len(flag), len(to) - 1, -1))


class Sglang(Server):
    releases, tree, takes_a_socket = RELEASES, TREE, False
    builds: ClassVar = {"cpu": CpuBuild, "cuda": GpuBuild}
    flags = FlagNames(
        context=_shortened("--context-length", "--context-l"),
        tensor_parallel=(*_shortened("--tp-size", "--tp"), "--tensor-parallel-size"),
        pipeline_parallel=(*_shortened("--pp-size", "--pp"), "--pipeline-parallel-size"),
        data_parallel=(*_shortened("--dp-size", "--dp"), "--data-parallel-size"),
        max_sequences=_shortened("--max-running-requests", "--max-running"),
        step_tokens=_shortened("--chunked-prefill-size", "--chunked-prefill"),
        gpu_share=_shortened("--mem-fraction-static", "--mem-frac"),
        seed=("--random-seed",),
        cached_tokens=("--enable-cache-report",),
    )
    reserved = ("--model-path", "--sampling-defaults", "--device", "SGLANG_HOST_IP", "SGLANG_CACHE_DIR")
    cpu_flags = ("--dtype", "float32")
    profiler = Overrides(flags=("--admin-api-key", PROFILER_KEY), environment={"SGLANG_TORCH_PROFILER_DIR": "{run}"})
    profile_request: ClassVar = {"with_stack": False, "record_shapes": False}
    ignores = _NO_SUCH_FIELD.split()
    own_ways: ClassVar = {
        "min_tokens": "SGLang holds back only the end-of-reply token, and no stop string",
        "repetition_penalty": "SGLang penalises only the reply's own tokens",
        "return_tokens_as_token_ids": "SGLang names a logprob's token only by its text",
    }

    def arguments(self, settings: EngineSettings, model: Path, listen: Listen, *, on_gpus: bool) -> list[str]:
        assert not isinstance(listen, Path)
        # Its own warm-up has a time limit, which would run on while it is frozen.
        command = ["sglang.launch_server", "--model-path", str(model), "--skip-server-warmup"]
        # An idle scheduler would spin, on the core that the API needs.
        command += [] if on_gpus else ["--device", "cpu", "--attention-backend", "torch_native", "--sleep-on-idle"]
        # A model's own generation settings may hold a repetition penalty, and then no reply would be greedy.
        command += [*self.shared_arguments(settings, model), "--sampling-defaults", "openai"]
        return [*command, "--host", listen[0], "--port", str(listen[1])]

    def environment(self, settings: EngineSettings, *, on_gpus: bool) -> dict[str, str]:
        on_a_cpu = {"SGLANG_USE_CPU_ENGINE": "1", "TORCHDYNAMO_DISABLE": "1"}
        # Unless it is told its address, it aims a socket at a public one to learn that.
        return {"SGLANG_HOST_IP": "127.0.0.1"} | ({} if on_gpus else on_a_cpu)

    def sized(self, settings: EngineSettings, plan: MemoryPlan, gpu_share: float | None) -> EngineSettings:
        """It takes a share of the memory that is free. On a GPU that is right, and on a CPU it would leave none."""
        return settings if plan.gpus else unless_set(settings, ["--max-total-tokens"], plan.cache_tokens)

    def compiles(self, settings: EngineSettings, *, on_gpus: bool) -> bool:
        return on_gpus

    def space(self, gpus: int, *, shares_prefixes: bool, lossy: bool) -> Space:
        space = switch("--disable-radix-cache") | (flag("--schedule-policy", "lpm") if shares_prefixes else {})
        if lossy:
            space |= flag("--kv-cache-dtype", "fp8_e4m3") | flag("--quantization", "fp8") if gpus else {}
            space |= {} if gpus else {"--dtype": ["--dtype bfloat16", "--dtype float16"]}
        space |= flag("--chunked-prefill-size", *((16384, 2048) if gpus else (512,))) | switch("--enable-mixed-chunk")
        space |= flag("--max-running-requests", *((256, 64) if gpus else (16,)))
        if gpus:
            space |= flag("--speculative-algorithm", "NGRAM") | switch("--enable-torch-compile")
            space |= flag("--page-size", 64)
        return space | flag("--dp-size", *(n for n in (2, 4, 8) if gpus % n == 0)) if gpus > 1 else space

    def facts(self, engine: Running) -> Facts:
        info = engine.get("/server_info")
        resolved = {name: str(info[own])[:60] for own, name in _RESOLVED.items() if own in info}
        # Only the log says what "auto" came to.
        cached = re.search(r"KV Cache is allocated. dtype: torch\.(\w*float\d\d)\b", engine.log())
        if resolved.get("dtype") == "auto" and cached:
            resolved["dtype"] = cached[1]
        elif resolved.get("dtype") == "auto":
            del resolved["dtype"]
        step, page = (int(info.get(name) or 0) for name in ("chunked_prefill_size", "page_size"))
        return Facts(
            resolved=resolved,
            step_tokens=step if step > 0 else int(info["max_prefill_tokens"]),
            cache_tokens=info.get("max_total_num_tokens"),
            # Its pages mostly hold one token, and the audit's usual block then serves.
            block_tokens=page if page > 128 else None,
        )

    def crashes_on(self, *, on_gpus: bool) -> dict[str, str]:
        return {} if on_gpus else {"seed": "SGLang samples with a seed by a compiled kernel, which it lacks on a CPU"}

    def in_its_words(self, route: str, body: Mapping[str, Any]) -> Request:
        own = dict(body)
        # A streamed chat refuses `return_token_ids`. This field gives them all at its end.
        if route == CHAT and own.pop("return_token_ids", False):
            own["return_output_ids_in_sglext"] = True
        if own.pop("include_stop_str_in_output", False):
            own["no_stop_trim"] = True
        for kind, value in own.pop("structured_outputs", {}).items():
            if kind == "json":
                schema = json.loads(value) if isinstance(value, str) else value
                own["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
            elif kind == "choice":
                own["ebnf"] = "root ::= " + " | ".join(map(json.dumps, value))
            else:
                own[{"grammar": "ebnf"}.get(kind, kind)] = value
        return route, own

    def chat_to_tokenize(self, *, answered: bool, continued: bool) -> dict[str, Any]:
        """Without `add_generation_prompt`, it renders the chat as its chat route would."""
        return {"add_generation_prompt": False} if answered else {"continue_final_message": continued}

    def detokenize(self, engine: Running, tokens: Tokens) -> str:
        return str(engine.post("/detokenize", {"tokens": tokens, "skip_special_tokens": False})["text"])

    def rate(self, engine: Running, body: Mapping[str, Any], top: int, timeout_s: float) -> list[Rated]:
        """Only /generate and a chat's `meta_info` name a logprob's token by its id. Penalties are in the logprobs."""
        if "messages" in body:
            asked = {"temperature": 0, "logprobs": True, "top_logprobs": top, "return_meta_info": True}
            replies = engine.post(CHAT, {**body, **asked}, timeout_s)["choices"]
        else:
            sampling = {_SAMPLING[name]: value for name, value in body.items() if name in _SAMPLING}
            if (form := body.get("response_format") or {}).get("type") in ("json_schema", "json_object"):
                sampling["json_schema"] = json.dumps(form.get("json_schema", {}).get("schema", {"type": "object"}))
            asked = {"return_logprob": True, "top_logprobs_num": top, "logprob_start_len": -1}
            request = {"text" if isinstance(body["prompt"], str) else "input_ids": body["prompt"], **asked}
            found = engine.post("/generate", request | {"sampling_params": sampling | {"temperature": 0}}, timeout_s)
            replies = found if isinstance(found, list) else [found]
        return [
            Rated(
                tuple(token for _, token, *_ in info["output_token_logprobs"]),
                [{t: value for value, t, *_ in at if value is not None} for at in info["output_top_logprobs"]],
                info["finish_reason"]["type"] == "stop",
            )
            for info in (reply["meta_info"] for reply in replies)
        ]
