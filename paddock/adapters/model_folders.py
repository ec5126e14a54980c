"""A model in a folder, as training runs and the hub's client leave one."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from paddock.domain.errors import Refused
from paddock.domain.text import printable

log = logging.getLogger("paddock")

CONFIG = "config.json"


def as_model(name: str, base: Path = Path()) -> str:
    """The absolute path of the weights if this names a folder, and else the name, which is then the hub's."""
    if (folder := base / Path(name).expanduser()).is_dir() and name:
        return str(weights_in(folder.resolve()))
    if name.endswith(".gguf") and folder.is_file():
        require_safetensors(name, [folder.name])
    if name.startswith(("/", ".", "~")):
        raise Refused(f"{printable(name)} is not a folder. Name the one that holds {CONFIG} and the weights.")
    return name


def weights_in(folder: Path) -> Path:
    """The folder itself, or the snapshot that it stands for in the hub's cache. A training run's is not guessed."""
    if (folder / CONFIG).exists():
        return folder
    main = ref.read_text().strip() if (ref := folder / "refs" / "main").is_file() else None
    snapshots = [each.parent for each in sorted(folder.glob(f"snapshots/*/{CONFIG}"))]
    if len(chosen := [each for each in snapshots if each.name == main] or snapshots) == 1:
        return chosen[0]
    within = chosen or [each.parent for each in folder.glob(f"*/{CONFIG}")]
    if within:
        last = max(within, key=lambda each: [*map(int, re.findall(r"[0-9]+", each.name))])
        raise Refused(f"{folder} holds {len(within)} models in folders of their own. Name one, such as {last}.")
    return folder


def require_safetensors(model: str, files: Collection[str]) -> None:
    """Refuses GGUF by its name, and says so where an adapter will not be served."""
    weights = [name for name in files if name.endswith(".safetensors") and not name.startswith("adapter_")]
    if not weights and (gguf := [name for name in files if name.endswith(".gguf")]):
        raise Refused(
            f"{printable(model)} has only GGUF weights ({printable(min(gguf))}), which are not served. "
            "Name the safetensors that they were made from."
        )
    if "adapter_config.json" in files and weights:
        log.warning(
            "Warning: %s holds an adapter beside its weights. The adapter is left out. Unless it is merged into those "
            "weights already, merge it first.",
            printable(model),
        )
