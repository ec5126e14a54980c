"""`paddock doctor --engine`: starts a baseline as a round would, and tries what a round needs of it."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from paddock.adapters.engines.engine import Engine, EngineFailure, with_exception
from paddock.adapters.engines.launcher import SAMPLED, EngineSpec, FailedStart
from paddock.adapters.engines.preludes import BLOCKED, REACHED
from paddock.adapters.objects import ObjectStore
from paddock.domain.contest.manifest import Manifest
from paddock.domain.errors import PaddockError, PlatformFault, Refused
from paddock.domain.workload import Pool
from paddock.services.contest.bundles import bundle_without_prompts
from paddock.services.contest.engines import baseline_owner, engine_spec
from paddock.services.contest.memory import require_fit
from paddock.services.platform import Platform
from paddock.services.trials.scratch import scratch_campaign
from paddock.services.upkeep.doctor import DRIVER_FIX, NVCC_FIX, Finding

JOB = "doctor"
# The first that the failure or the engine's log matches is given.
_REMEDIES = {
    r"does not fit": "Change the manifest as that says.",
    r"could not be pulled": "Check that the nodes reach the registry, and kubernetes.image_pull_secrets.",
    r"found no node": "Check kubernetes.node_selector and .tolerations, and that a node has that many GPUs free.",
    r"image volume|could not be created|was not started": "Check the nodes' feature gate ImageVolume and runtime.",
    r"can connect out": "Install bubblewrap. In a cluster, install a network plugin that enforces NetworkPolicy.",
    r"unrecognized arguments|error: argument": "Correct engine.flags.",
    r"Could not find nvcc|nvcc: (command )?not found": NVCC_FIX,
    r"driver on your system is too old|driver version is insufficient": DRIVER_FIX,
    r"Failed to find C compiler|Python\.h: No such file": "Install them: `apt install g++ python3-dev`.",
    r"No CUDA GPUs|Failed to infer device type|CUDA unknown error": "Check `nvidia-smi`, and /dev/nvidia-uvm.",
    r"is less than desired GPU memory": "End the other programs that `nvidia-smi` lists on that GPU.",
    r"exceeds available Mamba cache": "Lower --max-num-seqs in engine.flags.",
    r"KV cache is needed|No available memory for the cache|out of memory|of memory": (
        "Lower engine.max_model_len, or give the engine more memory or GPUs."
    ),
    r"trust_remote_code=True": "Read the model's code, and then set engine.remote_code = true.",
    r"no completion within": "Raise engine.start_timeout_s, if its log shows that it was still at work.",
}
_OTHERWISE = "Mend the cause that is named. A round would meet it too."


def examine_engine(host: Platform, manifest: Manifest, pool: Pool) -> list[Finding]:
    findings, step = [], "memory plan"
    try:
        findings.append(Finding(name=step, ok=True, found=f"{manifest.model.repo}: {require_fit(host, manifest)}"))
        step = "baseline"
        with scratch_campaign(host, JOB, bundle_without_prompts(host, manifest), pool) as (scratch, campaign):
            spec = engine_spec(scratch, campaign, baseline_owner(JOB), campaign.baseline_image, None)
            found = f"{spec.server.title} {manifest.baseline.release}, {spec.image_digest}"
            findings.append(Finding(name=step, ok=True, found=found))
            findings += try_engine(scratch, spec, host.objects)
    except PaddockError as error:
        findings.append(_failed(step, error, "", host.objects))
    return findings


def sample_rules(platform: Platform, manifest: Manifest) -> Manifest:
    """A small model's rules, changed to run on this home's devices with the arena's settings."""
    image = None if platform.site.local else platform.site.settings.kubernetes.arena_image
    if not (platform.site.local or image):
        raise Refused("No campaign is open, and kubernetes.arena_image is not set. Give --campaign FILE.")
    baseline = manifest.baseline.but(profile=platform.engine_profile, image=image)
    return manifest.but(name=JOB, baseline=baseline, engine=platform.site.arena_engine(platform.site.settings))


def try_engine(platform: Platform, spec: EngineSpec, logs: ObjectStore) -> Iterator[Finding]:
    """Each step in turn, until the engine is of no more use. A failure's log is stored in `logs`."""
    with platform.engines.listening() as listener:
        try:
            engine = platform.engines.start(replace(spec, probe=listener, warm_up=()))
        except PaddockError as error:
            yield _failed("start", error, error.log if isinstance(error, FailedStart) else "", logs)
            return
        # Kernels may be compiled at the first request of each kind.
        patient = replace(engine, request_timeout_s=spec.settings.start_timeout_s)
        steps: dict[str, Callable[[], str]] = {
            "start": lambda: _started(engine),
            "isolation": lambda: _isolated(engine),
            "greedy request": lambda: _answered(patient),
            "sampled request": lambda: _answered(patient, **SAMPLED),
            "freeze and thaw": lambda: _frozen(patient) if platform.site.local else "a pod is never frozen",
        }
        for name, step in steps.items():
            try:
                yield Finding(name=name, ok=True, found=step())
            except PaddockError as error:
                yield _failed(name, error, engine.log(), logs)
                if not engine.is_ready:
                    break
        platform.engines.stop(spec.owner)


def _started(engine: Engine) -> str:
    where = f", on {engine.placement.node} ({engine.placement.gpu_model})" if engine.placement.node else ""
    with engine.thawed():
        cache = f", with a cache of {tokens:,} tokens" if (tokens := engine.server.facts(engine).cache_tokens) else ""
    return f"it answered after {engine.lease.start_seconds:.0f} s{where}{cache}"


def _isolated(engine: Engine) -> str:
    if REACHED in engine.log():
        raise PlatformFault("An engine can connect out: it reached the doctor's listener.")
    if BLOCKED not in engine.log():
        raise PlatformFault("The engine's log does not say how its attempt to reach the doctor's listener ended.")
    return "it could not reach the doctor's listener"


def _answered(engine: Engine, **settings: float) -> str:
    with engine.thawed():
        reply = engine.complete("The capital of France is", 8, **settings)
    return f"{len(reply.token_ids)} tokens in {(reply.e2e_ms or 0) / 1000:.1f} s"


def _frozen(engine: Engine) -> str:
    with engine.kept_still():
        time.sleep(1)
    return f"it kept still for 1 s, and then gave {_answered(engine)}"


def _failed(name: str, error: PaddockError, log: str, logs: ObjectStore) -> Finding:
    cause = with_exception(str(error), log) if isinstance(error, EngineFailure) else str(error)
    matching = (fix for said in (cause, log) for pattern, fix in _REMEDIES.items() if re.search(pattern, said))
    kept = f" The engine's log is {logs.locate(logs.put(log.encode()))}" if log else ""
    return Finding(name=name, ok=False, found=cause, fix=next(matching, _OTHERWISE) + kept)
