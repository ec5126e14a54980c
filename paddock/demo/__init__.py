"""The bundled campaign, its prompts and its sample patches."""

from pathlib import Path

_FOLDER = Path(__file__).resolve().parent

CAMPAIGN = _FOLDER / "campaign.toml"
PATCHES = tuple(_FOLDER / "patches" / f"{name}.patch" for name in ("fp16-weights", "skip-a-layer", "edit-the-api"))
