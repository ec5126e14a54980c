"""vLLM's source: its official archive, and what is where in that."""

import re
import tarfile
from pathlib import Path

from paddock.adapters.building.releases import Releases
from paddock.domain.engine import EngineProfile
from paddock.domain.errors import Refused
from paddock.domain.patch.tree import Tree

GENERATOR = "csrc/cpu/generate_cpu_attn_dispatch.py"
GENERATED = "csrc/cpu/cpu_attn_dispatch_generated.h"
_GENERATED_ONCE = (
    "the attention dispatch is generated once, for the baseline. "
    "Put yours in a new header, and include that in csrc/cpu/cpu_attn.cpp."
)


def _unpack(archive: Path, folder: Path) -> None:
    def without_top_folder(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
        name = member.name.partition("/")[2]
        return tarfile.data_filter(member.replace(name=name), target) if name else None

    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter=without_top_folder)


RELEASES = Releases(
    "vllm",
    "vLLM",
    archive=r"\.tar\.gz$",
    known={"0.31.0": "dde46f1efbe846e5bd0c5c4ec6ec71842c42254c7ff3d9bebb2a57028715d380"},
    unpack=_unpack,
)
TREE = Tree(
    package="vllm",
    example="vllm/envs.py",
    denied=("vllm/entrypoints/**", "vllm/sampling_params.py", "vllm/tokenizers/**"),
    kernels=("csrc/",),
    build_files=("cmake/", "CMakeLists.txt", *(f"requirements/{name}.txt" for name in ("common", "cpu", "cuda"))),
    fixed=dict.fromkeys((GENERATOR, GENERATED), _GENERATED_ONCE),
    compiler="vllm/compilation/",
    flag_class="FrontendArgs",
    variable_table="environment_variables",
)


def torch_of(source: Path, profile: EngineProfile) -> str:
    """The version of torch that this vLLM asks for on x86-64."""
    file = source / f"requirements/{profile}.txt"
    pins = re.findall(
        r"^torch *== *(\d+(?:\.\d+)+)([^#\n]*)", file.read_text("utf-8") if file.is_file() else "", re.MULTILINE
    )
    for version, marker in pins:
        if ";" not in marker or re.search(r"== *.x86_64", marker):
            return str(version)
    raise Refused(
        f"This vLLM's requirements/{profile}.txt pins no torch for x86-64. Give baseline.torch in a manifest."
    )
