import pytest

from domain.contest.manifest import Manifest
from paddock import demo
from services.contest.campaigns import open_campaign, read_manifest
from tests.scripted_rounds import Script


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
