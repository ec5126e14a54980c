import pytest

from paddock import demo
from paddock.domain.engine import Engine
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.settings_file import validate
from paddock.services.arena import engines
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.sites import Site
from tests.sample_models import GPT2


def test_settings_that_are_not_given_are_in_no_hash():
    assert not {"environment", "remote_code"} & Engine().model_dump().keys()
    assert b'"environment":{"A":"1"}' in Engine(environment={"A": "1"}).canonical()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"environment": {"PYTHONPATH": "/x"}}, "Paddock sets PYTHONPATH itself"),
        ({"environment": {"A=B": "1"}}, "not a variable's name"),
        ({"environment": {"VLLM_USE_FLASHINFER_SAMPLER": 0}}, "VLLM_USE_FLASHINFER_SAMPLER is 0"),
        ({"flags": ["--trust_remote_code"]}, "by the setting remote_code"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(given, cause):
    with pytest.raises(Refused, match=cause):
        validate(Engine, given, "The manifest")


def test_an_arenas_engine_has_the_homes_settings_and_runs_only_the_code_that_they_name(platform):
    checkpoint = engines.fetch_checkpoint(platform, GPT2, "main")[0]
    with_code = checkpoint.but(files={**checkpoint.files, "own.py": ""})
    own = '[arena_engine]\nflags = ["--dtype", "half"]\nenvironment = {A = "1"}\n'

    def settings(text, checkpoint):
        platform.home.settings_file.write_text(text)
        return engines._spec(platform, engines.engine_build(platform), "image", checkpoint).settings

    plain = settings(own, checkpoint)
    assert (plain.flags[-2:], plain.environment, plain.remote_code) == (("--dtype", "half"), {"A": "1"}, False)
    assert engines.limits(platform).plan(checkpoint).weights_gib == pytest.approx(0.16, abs=0.01)
    assert settings(f'{own}remote_code = ["{GPT2}@{checkpoint.revision}"]', with_code).remote_code
    with pytest.raises(PlatformFault, match=r"has left arena_engine\.remote_code"):
        settings(own, with_code)
    with pytest.raises(PlatformFault, match="A branch can move"):
        settings(f'{own}remote_code = ["{GPT2}@main"]', with_code)


def test_a_models_code_never_runs_without_a_sandbox(platform, monkeypatch):
    monkeypatch.setattr(Site, "sandbox_problem", lambda _: "bubblewrap is not installed")
    manifest, pool = read_manifest(demo.CAMPAIGN)
    with pytest.raises(Refused, match="remote_code needs a sandbox, and bubblewrap is not installed"):
        open_campaign(platform, manifest.but(engine=Engine(remote_code=True)), pool)
