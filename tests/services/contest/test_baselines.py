"""Any release or checkout as a baseline."""

import subprocess

import pytest

from paddock.adapters.building.checkouts import Checkout
from paddock.domain.errors import Refused
from paddock.services.contest.bundles import bundle_of
from paddock.services.contest.campaigns import list_campaigns, open_campaign, read_manifest
from paddock.services.contest.standings import patch_status
from tests import needs
from tests.command_line import paddock
from tests.sample_patches import FASTER, checkout_of, new_file, send_and_build, small_campaign
from tests.servers.registry import answering


@pytest.fixture
def checkout(build, tmp_path):
    return checkout_of(build, tmp_path / "vllm")


def on_checkout(folder):
    text = (rules := small_campaign(folder, "edited")).read_text()
    rules.write_text(text[: text.index("vllm = ")] + 'checkout = "vllm"\n\n' + text[text.index("[model]") :])
    return rules


def test_a_checkouts_uncommitted_edits_are_the_baseline_that_patches_are_written_against(contest, checkout, tmp_path):
    (checkout / "vllm/_mine.py").write_text("x = 1\n")
    (checkout / "vllm/scripts.py").unlink()
    campaign = open_campaign(contest, *read_manifest(on_checkout(tmp_path)))

    contest.registry.unpack(campaign.baseline_image, tmp_path / "image")
    assert (tmp_path / "image/opt/vllm/vllm/_mine.py").exists() and not (
        tmp_path / "image/opt/vllm/vllm/scripts.py"
    ).exists()
    assert bundle_of(contest, campaign).baseline_edits.files == {"vllm/_mine.py": "x = 1\n", "vllm/scripts.py": None}
    sent = [send_and_build(contest, each, campaign="edited") for each in (new_file("vllm/_mine.py", "x = 2\n"), FASTER)]
    assert "exists already" in patch_status(contest, sent[0]).reason and patch_status(contest, sent[1]).image_digest


def test_torch_is_a_checkouts_own_and_a_requirement_that_cannot_be_had_is_refused_before_the_build(
    contest, checkout, tmp_path
):
    built = set((contest.home.cache / "runtimes").iterdir())
    with answering(lambda _: (404, {}, b"")) as host:
        (checkout / "requirements/common.txt").write_text("")
        (checkout / "requirements/cpu.txt").write_text(
            'torch==2.1.0; platform_system == "Darwin"\ntorch==2.99.0+cpu; platform_machine == "x86_64"\n'
            f"absent @ http://{host}/absent-1.0-py3-none-any.whl\n"
        )
        manifest, pool = read_manifest(on_checkout(tmp_path))
        with pytest.raises(Refused, match=r"(?s)cannot run here.*absent"):
            open_campaign(contest, manifest, pool)
    assert manifest.baseline.torch == "2.99.0" and set((contest.home.cache / "runtimes").iterdir()) == built


@pytest.mark.parametrize(
    ("tag", "release"), [("v0.30.2", "0.30.2"), ("v0.30.1rc0", "0.30.0"), ("v0.30.0rc2", "0.29.0")]
)
def test_a_clones_release_is_the_last_before_its_tag(tmp_path, tag, release):
    (tmp_path / "vllm").mkdir(), (tmp_path / "vllm/__init__.py").touch()
    for command in (["init"], ["commit", "--allow-empty", "-m", "x"], ["tag", tag]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *command], cwd=tmp_path, check=True)
    assert Checkout(tmp_path).release() == release


@pytest.mark.engine
@needs.sandbox
def test_a_campaign_whose_baseline_does_not_answer_is_not_opened(contest, tmp_path):
    (rules := small_campaign(tmp_path)).write_text(rules.read_text() + 'flags = ["--no-such-flag"]\n')
    said = paddock("campaign", "create", rules, expect=1).stderr
    assert "small was not opened" in said and "unrecognized arguments: --no-such-flag" in said
    assert [each.name for each in list_campaigns(contest)] == ["demo"]
