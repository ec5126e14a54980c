"""A model's files as layers, none of which is larger than a registry takes."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from paddock.adapters.images.layers import Entry, Excerpt
from paddock.domain.arena.tensors import LENGTH_BYTES
from paddock.domain.frozen import canonical

# GHCR takes 10 GB in 10 minutes. This is the size of most published shards.
LARGEST_SHARD = 5_000_000_000


def weights_tag(model_key: str) -> str:
    return f"weights-{model_key}"


def in_small_shards(files: Mapping[str, Path]) -> dict[str, Entry]:
    """The files, with each larger safetensors file cut between tensors, and its index changed to match."""
    entries: dict[str, Entry] = dict(files)
    moved: dict[tuple[str, str], str] = {}
    for name, path in files.items():
        if name.endswith(".safetensors") and path.stat().st_size > LARGEST_SHARD:
            del entries[name]
            for number, (tensors, part) in enumerate(_parts(path), 1):
                entries[shard := f"{name.removesuffix('.safetensors')}-part{number}.safetensors"] = part
                moved |= {(tensor, name): shard for tensor in tensors}
    for name in (name for name in files if moved and name.endswith(".safetensors.index.json")):
        index = json.loads(files[name].read_bytes())
        index["weight_map"] = {tensor: moved.get((tensor, old), old) for tensor, old in index["weight_map"].items()}
        entries[name] = canonical(index)
    return entries


def _parts(path: Path) -> Iterator[tuple[list[str], Excerpt]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(LENGTH_BYTES), "little")))
        begin = file.tell()
    notes = {"__metadata__": header.pop("__metadata__")} if "__metadata__" in header else {}
    groups: list[tuple[int, dict[str, Any]]] = []
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        first, last = entry["data_offsets"]
        if not groups or last - groups[-1][0] > LARGEST_SHARD:
            groups.append((first, {}))
        start, held = groups[-1]
        held[name] = entry | {"data_offsets": [first - start, last - start]}
    for start, held in groups:
        text = canonical(notes | held)
        text += b" " * (-len(text) % LENGTH_BYTES)
        size = max(entry["data_offsets"][1] for entry in held.values())
        yield list(held), Excerpt(len(text).to_bytes(LENGTH_BYTES, "little") + text, path, begin + start, size)
