"""The manual's links and commands lead somewhere, and its lists of settings are whole and true."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from paddock.adapters.settings import Settings
from paddock.cli.main import app
from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.contest.manifest import Manifest
from paddock.services.contest.campaigns import read_manifest
from tests.servers.running import program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SETTINGS = ROOT / "examples/settings"
# Paddock writes these itself, or reads them only in stored rules.
NOT_FOR_PEOPLE = {"promoted", "sha256", "edits", "window", "looks", "max_drift", "launch_sd", "widen_to_spread"}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_names_a_file_and_a_heading_that_exist(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_and_option_in_an_example_exists(page):
    for line in re.findall(r"^ *(?:\S*/|inside )?paddock ([a-z][^#\n]*)", page.read_text(), re.MULTILINE):
        command, words = typer.main.get_command(app), re.sub(r'"[^"]*"', "", line).split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_workflow_passes_actionlint():
    linted = subprocess.run([program("actionlint"), ROOT / "examples/github-actions.yml"], capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, b"")


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("campaign.toml", Manifest),
        ("arena.toml", ArenaSettings),
        ("model.yaml", ModelSubmission),
        ("paddock.toml", Settings),
    ],
)
def test_each_setting_is_listed(name, model):
    schema, text = model.model_json_schema(), (SETTINGS / name).read_text()
    # These are listed elsewhere, or are a standard's own.
    apart = {"Promotion", "Toleration", "Sampling", "Allowed"}
    apart |= {"ModelSubmission", "GenerationParams", "Formatter"} if model is ArenaSettings else set()
    parts = [schema, *(part for title, part in schema["$defs"].items() if title not in apart)]
    names = {name for part in parts for name in part.get("properties", ())} - NOT_FOR_PEOPLE
    assert {name for name in names if not re.search(rf"\b{name}( =|:|\])", text)} == set()


def test_the_listed_values_are_the_defaults(home, tmp_path):
    assert Settings(**tomllib.loads((SETTINGS / "paddock.toml").read_text())) == Settings()
    assert ArenaSettings(**tomllib.loads((SETTINGS / "arena.toml").read_text())) == ArenaSettings(name="chat")
    listed = ModelSubmission(**yaml.safe_load((SETTINGS / "model.yaml").read_text()))
    assert listed == ModelSubmission(model_repo=listed.model_repo)
    least = f'name = "spring"\nmodel.repo = "{listed.model_repo}"\nworkload.file = "{ROOT}/paddock/demo/prompts.jsonl"'
    (tmp_path / "least.toml").write_text(least)
    assert read_manifest(SETTINGS / "campaign.toml") == read_manifest(tmp_path / "least.toml")
