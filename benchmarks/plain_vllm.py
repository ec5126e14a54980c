"""The demo's baseline as plain `vllm serve`: no sandbox and no keeper, with the same environment and caches."""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.load_clients import free_port, running
from paddock import demo
from paddock.adapters.engines import sandbox
from paddock.adapters.engines.server import CACHE
from paddock.adapters.home import Home
from paddock.adapters.images.layers import TREE, unpack_layer
from paddock.adapters.vllm import server
from paddock.domain.frozen import sha256
from paddock.services.contest.campaigns import read_manifest
from paddock.services.platform import Platform

START_TIMEOUT_S = 300


@dataclass(frozen=True)
class Vllm:
    python: Path
    env: Mapping[str, str]
    model: Path
    flags: Sequence[str]


def prepare_vllm(folder: Path) -> Vllm:
    platform, manifest = Platform(Home.from_environment(folder / "home")), read_manifest(demo.CAMPAIGN)[0]
    baseline, model = platform.baseline(manifest), platform.hub.weights(manifest.model.repo, manifest.model.revision)
    folders = sandbox.Folders(folder / "image" / TREE, baseline.runtime(), model.folder, folder / "run")
    if not folders.tree.exists():
        unpack_layer(baseline.layer(), folder / "image")
        shutil.copytree(baseline.bytecode(), folders.tree, dirs_exist_ok=True)
    if (kept := baseline.host_files().compiled / f"{sha256(manifest.model.canonical())}.tar").exists():
        shutil.unpack_archive(kept, folder / CACHE, filter="data")
    env = sandbox.variables(folders, folder) | server.Vllm().environment(manifest.engine, on_gpus=False)
    flags = [*manifest.engine.flags, f"--max-model-len={manifest.engine.max_model_len}"]
    return Vllm(folders.runtime / "bin" / "python", env, model.folder, flags)


@contextmanager
def real_vllm(folder: Path, vllm: Vllm, *flags: str) -> Iterator[str]:
    port = free_port()
    command = [vllm.python, "-m", "vllm.entrypoints.cli.main", "serve", vllm.model, *vllm.flags, *flags]
    command += ["--served-model-name=model", "--generation-config=vllm"]
    command += ["--host=127.0.0.1", f"--port={port}", "--disable-uvicorn-access-log"]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + START_TIMEOUT_S
    with running(command, folder / "engine.log", {**vllm.env, "VLLM_LOGGING_STREAM": "ext://sys.stderr"}) as engine:
        while engine.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                httpx.get(f"{url}/health", trust_env=False)
                break
            time.sleep(0.25)
        else:
            raise RuntimeError(f"vLLM did not start. See {folder / 'engine.log'}.")
        yield url
