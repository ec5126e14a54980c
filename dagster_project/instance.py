"""The Dagster instance of a home. `paddock run` and `paddock up` share it, so the UI shows the runs of both."""

import json
from pathlib import Path

from domain.errors import Refused
from resources.files import write_whole
from resources.home import Home

_PACKAGE = Path(__file__).resolve().parent


def instance_folder(home: Home) -> Path:
    """An operator's edits to its `dagster.yaml` are kept."""
    folder = home.root / "dagster"
    if "[" in str(folder):
        raise Refused(
            f"Dagster takes the [ in {home.root} for a pattern, and would ignore its settings. Move the home."
        )
    if not (folder / "dagster.yaml").exists():
        write_whole(folder / "dagster.yaml", (_PACKAGE / "dagster.yaml").read_bytes())
    return folder


def workspace_file(home: Home) -> Path:
    """As the repository's `workspace.yaml`, for wherever Paddock is installed."""
    module = {
        "location_name": "paddock",
        "module_name": "dagster_project.definitions",
        "working_directory": str(_PACKAGE.parent),
    }
    file = instance_folder(home) / "workspace.yaml"
    write_whole(file, json.dumps({"load_from": [{"python_module": module}]}, ensure_ascii=False).encode())
    return file
