"""The engines that Paddock knows. Only this module imports their folders."""

from paddock.adapters.engines.server import Server
from paddock.adapters.sglang.server import Sglang
from paddock.adapters.vllm.server import Vllm
from paddock.domain.engine import Baseline

USUAL: Server = Vllm()
"""It serves the arena's models, and is meant by a release with no name."""
SERVERS: dict[str, Server] = {each.name: each for each in (USUAL, Sglang())}


def server_of(baseline: Baseline) -> Server:
    return SERVERS[baseline.server]
