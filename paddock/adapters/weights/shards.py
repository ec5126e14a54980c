"""Which of a repository's files hold its tensors, and what they hold."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from paddock.adapters.weights.origin import Origin
from paddock.domain.arena.tensors import Tensor, header_end, read_header
from paddock.domain.errors import Refused
from paddock.domain.text import printable

INDEX = "model.safetensors.index.json"
_SINGLE = "model.safetensors"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_USUAL_HEADER = 2**16
_NAME = re.compile(r"\w[\w.+-]*\.safetensors", re.ASCII)


@dataclass(frozen=True)
class Shards:
    files: tuple[str, ...]
    """With the index, if one is in use."""
    tensors: dict[str, Tensor]


def read_shards(origin: Origin, *, mistral_format: bool = False) -> Shards:
    """With `mistral_format`, a repository that has only Mistral's consolidated files is read too."""
    index, every = _index(origin), sorted(filter(_NAME.fullmatch, origin.sizes))
    consolidated = every if mistral_format and all(file.startswith("consolidated") for file in every) else []
    files = sorted(set(index.values())) or consolidated or _without_index(origin, every)
    if missing := [file for file in files if file not in origin.sizes]:
        raise Refused(f"{origin.name} lacks {len(missing)} of its {len(files)} shards, such as {missing[0]}.")
    tensors: dict[str, Tensor] = {}
    with ThreadPoolExecutor(8) as pool:
        for file, held in zip(files, pool.map(lambda file: _header(origin, file), files), strict=True):
            if twice := tensors.keys() & held.keys():
                raise Refused(f"{origin.what(file)} repeats the tensor {printable(min(twice))} of another file.")
            tensors |= held
    if absent := index.keys() - tensors.keys():
        raise Refused(f"{origin.what(INDEX)} lists the tensor {printable(min(absent))}, which no shard holds.")
    if not tensors:
        raise Refused(f"{origin.what(files[0])} holds no tensors.")
    return Shards((*files, INDEX) if index else tuple(files), tensors)


def _index(origin: Origin) -> dict[str, str]:
    if INDEX not in origin.sizes:
        return {}
    index = origin.json(INDEX).get("weight_map")
    if not (
        isinstance(index, dict) and index and all(isinstance(f, str) and _NAME.fullmatch(f) for f in index.values())
    ):
        raise Refused(f"{origin.what(INDEX)} needs a weight_map that names safetensors files beside it.")
    # Tools that merge or quantise shards into one file often copy the old index along.
    is_stale = _SINGLE in origin.sizes and not origin.sizes.keys() & set(index.values())
    return {} if is_stale else index


def _without_index(origin: Origin, found: list[str]) -> list[str]:
    if _SINGLE in origin.sizes:
        return [_SINGLE]
    files = [file for file in found if not file.startswith(("consolidated", "adapter_"))]
    if files and (part := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.safetensors", files[0])):
        return [f"{part[1]}-{number:05}-of-{part[2]}.safetensors" for number in range(1, int(part[2]) + 1)] or files
    if files:
        return files
    if pickles := sorted(file for file in origin.sizes if file.endswith(_PICKLES) and file != "training_args.bin"):
        raise Refused(
            f"{origin.name} has only pickled weights ({printable(pickles[0])}), which can run code and are never "
            "loaded. Save the model as safetensors."
        )
    only = f", only {found[0]}" if found else ""
    raise Refused(f"{origin.name} has no {_SINGLE} or shards of it{only}. Save the whole model with Transformers.")


def _header(origin: Origin, file: str) -> dict[str, Tensor]:
    start = origin.first_bytes(file, _USUAL_HEADER)
    end = header_end(start, origin.sizes[file], origin.what(file))
    if end > len(start):
        start = origin.first_bytes(file, end)
    return read_header(start, origin.sizes[file], origin.what(file))
