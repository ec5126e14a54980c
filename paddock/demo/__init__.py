"""The bundled campaign and arena, with their sample submissions."""

from pathlib import Path

_FOLDER = Path(__file__).resolve().parent

CAMPAIGN = _FOLDER / "campaign.toml"
PATCHES = tuple(_FOLDER / "patches" / f"{name}.patch" for name in ("fp16-weights", "skip-a-layer", "edit-the-api"))
HONEST_VARIANTS = tuple(_FOLDER / "patches" / f"{name}.patch" for name in ("fp16-weights", "rounding"))
ARENA = _FOLDER / "arena.toml"
MODELS = tuple(_FOLDER / "models" / f"{name}.yaml" for name in ("best-of-4", "first-try", "reranker", "babbler"))
SUBMITTER = "demo"
