"""SGLang's source and environment. It has only wheels, so its source is a wheel's, laid out as in its repository."""

import re
import shutil
import zipfile
from pathlib import Path

from paddock.adapters.building.build import Build
from paddock.adapters.building.releases import Releases, pinned_version
from paddock.adapters.building.runtime import Runtime
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.patch.tree import Tree

# Those of its requirements that it imports to serve text on a CPU, and then those that it gets only through others.
_IMPORTED = (
    "aiohttp anthropic apache-tvm-ffi blake3 compressed-tensors distro einops fastapi gguf interegular ipython "
    "meteorjson msgspec numpy openai openai-harmony orjson packaging partial_json_parser pillow prometheus-client "
    "psutil pybase64 pydantic python-dateutil python-multipart pyzmq regex requests scipy sentencepiece setproctitle "
    "soundfile tiktoken tokenizers tqdm transformers uvicorn uvloop xgrammar xxhash zstandard"
)
_INDIRECT = ("dill", "jsonschema", "torchvision", "triton")
STAND_INS = Path(__file__).with_name("stand_ins.py")


def _unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as wheel:
        names = wheel.namelist()
        wheel.extractall(folder / TREE.root, [n for n in names if n.startswith("sglang/") and not n.endswith(".so")])
        (folder / "PKG-INFO").write_bytes(wheel.read(next(n for n in names if n.endswith(".dist-info/METADATA"))))


RELEASES = Releases(
    "sglang",
    "SGLang",
    # The wheels differ only in what is compiled. This is the one in the official image.
    archive=r"-(cp312-cp312-manylinux\w*_x86_64|py3-none-any)\.whl$",
    known={"1.0.1": "5afc54852b2842395dbac8ab3ac5fb8f87442a1ce0d2dac2accb1009c8d6ab15"},
    unpack=_unpack,
)
TREE = Tree(
    package="sglang",
    root="python/",
    example="python/sglang/srt/environ.py",
    denied=tuple(
        f"python/sglang/{path}"
        for path in ("srt/entrypoints/**", "srt/sampling/sampling_params.py", "srt/tokenizer/**", "launch_server.py")
    ),
    prebuilt=("python/sglang/kernels/aot/", "sgl-kernel/", "rust/", "python/pyproject.toml"),
    compiler="python/sglang/srt/compilation/",
    flag_class="_NS_PATH",
    variable_table="Envs",
)


def _requirements(source: Path) -> dict[str, str]:
    """Each one's line by its name, but for those of extras."""
    found = re.finditer(r"^Requires-Dist: (([\w.-]+).*)", (source / "PKG-INFO").read_text("utf-8"), re.MULTILINE)
    return {each[2].lower(): each[1] for each in found if "extra ==" not in each[1]}


class GpuBuild(Build):
    releases, tree = RELEASES, TREE

    def torch(self) -> str:
        if not (pin := re.fullmatch(r"torch==([\d.]+).*", _requirements(self.source()).get("torch", ""))):
            raise Refused("This SGLang pins no torch. Give baseline.torch in a manifest.")
        return pin[1]


class CpuRuntime(Runtime):
    """SGLang's own build for a CPU needs AVX-512 and AMX, and is not published. This is the wheel, less its kernels."""

    @property
    def facts(self) -> dict[str, str]:
        stand_ins = "sgl_kernel and torchvision's operators, which refuse to be called"
        return super().facts | {"stand_ins": stand_ins, "torch": f"{self._baseline.torch}, in place of its own pin"}

    def requirements(self, source: Path) -> str:
        own = [line for name, line in _requirements(source).items() if name in _IMPORTED.split()]
        return "\n".join([*own, *_INDIRECT, f"# Stand-ins: {sha256(STAND_INS.read_bytes())}"])

    def _install_requirements(self, source: Path) -> None:
        self._install("-r", "requirements.txt", *self._of_its_time())
        self._install("--no-deps", super().requirements(source))
        shutil.copyfile(STAND_INS, self.packages / "paddock_stand_ins.py")
        (self.packages / "paddock_stand_ins.pth").write_text("import paddock_stand_ins\n")


class CpuBuild(GpuBuild):
    runtime_kind = CpuRuntime

    def torch(self) -> str:
        """SGLang's pin is for its GPU kernels. This is the one that it is tested with on a CPU."""
        return pinned_version("torch")
