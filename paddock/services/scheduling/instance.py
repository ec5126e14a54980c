"""The Dagster instance of a home. `paddock run` and `paddock up` share it, so the UI shows the runs of both."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from paddock.adapters.files import write_whole
from paddock.adapters.home import Home
from paddock.adapters.processes import require
from paddock.adapters.settings import Settings
from paddock.domain.errors import Refused
from paddock.services.sites import site_of

# The folder that holds Paddock's packages.
ROOT = Path(__file__).resolve().parents[3]


def instance_folder(home: Home) -> Path:
    """The instance's folder. Edits to its `dagster.yaml` are kept, except where `paddock.toml` decides."""
    folder = home.root / "dagster"
    if "[" in str(folder):
        raise Refused(
            f"Dagster takes the [ in {home.root} for a pattern, and would ignore its settings. Move the home."
        )
    if not (folder / "dagster.yaml").exists():
        write_whole(folder / "dagster.yaml", (ROOT / "dagster_project/dagster.yaml").read_bytes())
    own = yaml.safe_load((folder / "dagster.yaml").read_bytes()) or {}
    if (wanted := own | _required(home.settings())) != own:
        write_whole(folder / "dagster.yaml", yaml.safe_dump(wanted, sort_keys=False).encode())
    return folder


def python_command(signal: str) -> list[str]:
    """Python without the current folder on its path. The kernel sends it `signal` if this process dies."""
    return [require("setpriv"), "--pdeathsig", signal, sys.executable, "-P"]


def workspace_file(home: Home) -> Path:
    """Writes a workspace like the repository's `workspace.yaml`, for wherever Paddock is installed."""
    module = {
        "location_name": "paddock",
        "module_name": "dagster_project.definitions",
        "working_directory": str(ROOT),
    }
    file = instance_folder(home) / "workspace.yaml"
    write_whole(file, json.dumps({"load_from": [{"python_module": module}]}, ensure_ascii=False).encode())
    return file


def _required(settings: Settings) -> dict[str, Any]:
    required: dict[str, Any] = {}
    if site_of(settings).has_gpus:
        # With several GPUs, the ledger's claims decide what runs at once.
        required["concurrency"] = {"pools": {"default_limit": 64, "granularity": "run"}}
    if settings.ledger and (s3 := settings.s3):
        # SQLAlchemy's default is another driver than Dagster's.
        url = settings.ledger.url.replace("postgresql://", "postgresql+psycopg2://", 1)
        required["storage"] = {"postgres": {"postgres_url": url}}
        where = {
            "bucket": s3.bucket,
            "prefix": f"{s3.prefix}/logs",
            **s3.model_dump(include={"endpoint_url", "region"}),
        }
        required["compute_logs"] = {
            "module": "dagster_aws.s3.compute_log_manager",
            "class": "S3ComputeLogManager",
            "config": {"skip_empty_files": True, **{name: value for name, value in where.items() if value}},
        }
    return required
