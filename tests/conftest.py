"""Homes for tests. They share the user's cache, so the baseline is built once, however many tests need it."""

import os
import shutil

import pytest

from domain.contest.manifest import Manifest
from paddock import demo
from resources.home import Home
from services.contest.campaigns import choose_campaign, open_campaign, read_manifest
from services.platform import Platform
from tests.scripted_rounds import Script


@pytest.fixture(scope="session")
def cache():
    return Home.from_environment().cache


@pytest.fixture
def home(tmp_path, cache, monkeypatch):
    """An empty home, which child processes find too."""
    home = Home(tmp_path / "home", cache)
    for name, value in home.environment().items():
        monkeypatch.setenv(name, value)
    return home


@pytest.fixture
def platform(home):
    return Platform(home)


@pytest.fixture(scope="session")
def demo_template(tmp_path_factory, cache):
    platform = Platform(Home(tmp_path_factory.mktemp("template"), cache))
    open_campaign(platform, *read_manifest(demo.CAMPAIGN))
    return platform


@pytest.fixture
def contest(demo_template, home):
    """A platform on which the demo's campaign is open, with vLLM's real source and image."""

    def copy(source, target):
        # The baseline's layer is large, and is only ever replaced by rename.
        (os.link if "blobs" in source and os.stat(source).st_size > 1e6 else shutil.copy)(source, target)  # noqa: PTH116

    shutil.copytree(demo_template.home.root, home.root, copy_function=copy)
    return Platform(home)


@pytest.fixture
def campaign(contest):
    return choose_campaign(contest, "demo")


@pytest.fixture
def script(contest, monkeypatch):
    return Script(contest, monkeypatch)


@pytest.fixture
def cup(contest):
    """Opens the campaign `cup`: the demo's, with some settings of some sections replaced."""

    def open_cup(**sections):
        manifest, pool = read_manifest(demo.CAMPAIGN, name="cup")
        values = manifest.model_dump()
        changed = {name: values[name] | settings for name, settings in sections.items()}
        return open_campaign(contest, Manifest.model_validate(values | changed), pool)

    return open_cup
