"""Lists the names that users rely on. With a release first on PYTHONPATH, it prints `released_interface.txt`."""

import tempfile
from pathlib import Path

import duckdb
import typer
from fastapi.routing import iter_route_contexts
from paddock.web.app import create_app
from resources.home import Home
from resources.settings import Settings
from services.platform import Platform
from services.warehouse.query import ensure_catalog

from dagster_project.definitions import defs
from paddock.cli.main import app


def flags(command, words):
    yield f"command {words}"
    for position, parameter in enumerate(p for p in command.params if p.param_type_name == "argument"):
        yield f"argument {words} {position} {parameter.name}"
    options = (p for p in command.params if p.param_type_name == "option")
    yield from (f"flag {words} {flag}" for option in options for flag in (*option.opts, *option.secondary_opts))
    for name, each in getattr(command, "commands", {}).items():
        yield from flags(each, f"{words} {name}")


def routes(platform):
    portal = create_app(platform)
    for path, methods in portal.openapi()["paths"].items():
        for method, operation in methods.items():
            yield from (f"parameter {method} {path} {each['name']}" for each in operation.get("parameters", ()))
    for model, schema in portal.openapi()["components"]["schemas"].items():
        yield from (f"field {model} {name}" for name in schema.get("properties", ()))
    for route in iter_route_contexts(portal.routes):
        yield from (f"route {method.lower()} {route.path}" for method in route.methods or ())


def columns(platform):
    ensure_catalog(platform)
    with duckdb.connect(platform.home.root / "warehouse.duckdb", read_only=True) as db:
        found = db.sql("SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal").fetchall()
    return (f"column {' '.join(row)}" for row in found)


def settings():
    schema = Settings.model_json_schema()
    return (
        f"setting {part['title']} {name}" for part in (schema, *schema["$defs"].values()) for name in part["properties"]
    )


def dagster_names():
    graph = defs.resolve_asset_graph()
    yield from (f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys())
    yield from (f"check {key.asset_key.to_user_string()} {key.name}" for key in graph.asset_check_keys)
    for job in defs.resolve_all_job_defs():
        if not job.name.startswith("__"):
            yield f"job {job.name} {job.partitions_def.name if job.partitions_def else 'no key'}"
    yield from (f"sensor {sensor.name}" for sensor in defs.sensors)
    yield from (f"resource {name}" for name in defs.resources)


def interface():
    with tempfile.TemporaryDirectory() as folder:
        platform = Platform(Home.from_environment(Path(folder, "home")))
        parts = flags(typer.main.get_command(app), "paddock"), routes(platform), columns(platform), settings()
        return {name for part in (*parts, dagster_names()) for name in part}


if __name__ == "__main__":
    print(*sorted(interface()), sep="\n")
