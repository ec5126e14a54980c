"""The Dagster instance of a home. `paddock run` and `paddock up` share it, so the UI shows the runs of both."""

import json
from pathlib import Path
from typing import Any

import yaml

from paddock.adapters.files import write_whole
from paddock.adapters.home import Home
from paddock.adapters.settings import Settings
from paddock.domain.errors import Refused

_PACKAGE = Path(__file__).resolve().parent


def instance_folder(home: Home) -> Path:
    """An operator's edits to its `dagster.yaml` are kept, except where `paddock.toml` decides."""
    folder = home.root / "dagster"
    if "[" in str(folder):
        raise Refused(
            f"Dagster takes the [ in {home.root} for a pattern, and would ignore its settings. Move the home."
        )
    if not (folder / "dagster.yaml").exists():
        write_whole(folder / "dagster.yaml", (_PACKAGE / "dagster.yaml").read_bytes())
    own = yaml.safe_load((folder / "dagster.yaml").read_bytes()) or {}
    if (wanted := own | _required(home.settings())) != own:
        write_whole(folder / "dagster.yaml", yaml.safe_dump(wanted, sort_keys=False).encode())
    return folder


def step_outputs(home: Home) -> dict[str, Any]:
    """Paddock's own steps pass their data through the stores. This is for those that an operator adds."""
    if (s3 := home.settings().s3) is None:
        return {}
    from dagster_aws.s3 import S3PickleIOManager, S3Resource

    client = S3Resource(endpoint_url=s3.endpoint_url, region_name=s3.region)
    return {"io_manager": S3PickleIOManager(s3_resource=client, s3_bucket=s3.bucket, s3_prefix=f"{s3.prefix}/steps")}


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


def _required(settings: Settings) -> dict[str, Any]:
    required: dict[str, Any] = {}
    if settings.profile != "cpu":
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
