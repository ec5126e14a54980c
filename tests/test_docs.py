"""The manual's links and commands lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest
import typer

from paddock.cli.main import app
from tests.servers.running import program

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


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
