import subprocess
from datetime import UTC, datetime

import pytest

from paddock import demo
from paddock.domain.errors import NotFound, Refused
from paddock.domain.frozen import sha256
from paddock.domain.workload import Pool
from paddock.services.contest import campaigns
from paddock.services.contest.bundles import bundle_of, check_out_source
from paddock.services.contest.campaigns import choose_campaign, close_campaign, open_campaign, read_manifest

PROMPTS = "".join(f'{{"turns": ["Count to {n}.", "Again."]}}\n' for n in range(60))


@pytest.fixture
def read(tmp_path):
    """Reads the demo's manifest with one edit, beside a workload of its own."""

    def read(old="", new="", prompts=PROMPTS, **options):
        (tmp_path / "traffic.jsonl").write_text(prompts)
        (tmp_path / "c.toml").write_text(demo.CAMPAIGN.read_text().replace(old, new, 1))
        return read_manifest(tmp_path / "c.toml", **options)

    return read


def test_an_open_campaign_keeps_its_rules_and_prompts_under_their_hashes(contest, campaign):
    assert campaign.manifest_hash == sha256(campaign.manifest.canonical())
    assert contest.objects.load(Pool, campaign.manifest.workload.sha256) == read_manifest(demo.CAMPAIGN)[1]


def test_opening_again_changes_nothing_and_other_rules_are_refused(contest, campaign, read):
    same = read("", "# A comment.\n", workload=demo.CAMPAIGN.with_name("traffic.jsonl"))
    assert open_campaign(contest, *same) == campaign
    with pytest.raises(Refused, match="its rules are frozen"):
        open_campaign(contest, *read())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"old": "\nfile =", "new": "\n# file ="}, "workload.file is missing"),
        ({"old": "traffic.jsonl", "new": "none.jsonl"}, "none.jsonl cannot be read"),
        ({"old": "[workload]", "new": "[[workload]]"}, "workload must be a table"),
        ({"old": "[workload]", "new": f'[workload]\nsha256 = "{"0" * 64}"'}, "workload.sha256 is not that of"),
        ({"new": "deadline = 2001-01-01\n"}, "2001-01-01 23:59 UTC, has passed"),
        ({"name": ""}, "name is ''"),
        ({"prompts": ""}, "is empty"),
        ({"prompts": '{"prompt": "Hi"}\n' * 30}, "holds 1 different prompts, and a campaign needs at least 12"),
        ({"prompts": PROMPTS + f'{{"prompt": "{"word " * 1100}"}}'}, "do not fit in 1024 tokens.* line 61"),
    ],
)
def test_a_campaign_that_could_not_run_is_never_opened(contest, read, change, cause):
    with pytest.raises(Refused, match=cause):
        open_campaign(contest, *read(**{"name": "cup", **change}))
    assert [campaign.name for campaign in campaigns.list_campaigns(contest)] == ["demo"]


def test_the_smallest_manifest_gets_real_traffic_the_demos_denials_and_ceilings_that_follow_the_baseline(tmp_path):
    (tmp_path / "w.jsonl").write_text(PROMPTS.replace('"turns"', '"temperature": 0.5, "turns"'))
    model = read_manifest(demo.CAMPAIGN)[0].model.repo
    (file := tmp_path / "c.toml").write_text(f'name = "c"\nmodel.repo = "{model}"\nworkload.file = "w.jsonl"')
    manifest, pool = read_manifest(file)
    assert manifest.timing.concurrency == (1, 32) and {each.settings["temperature"] for each in pool.requests} == {0.5}
    assert manifest.ceilings.model_dump(exclude_none=True) == {"p99_ttft_ratio": 2, "p99_itl_ratio": 2}
    assert "vllm/entrypoints/**" in manifest.paths.denied and not manifest.workload.private


@pytest.mark.parametrize(
    ("old", "new"),
    [("[admission]", "[admission]\nfee = 1"), ("[scoring]", "[rewards]\nhalf_life_hours = 1\n[scoring]")],
)
def test_a_campaign_with_a_fee_or_rewards_keeps_its_prompts_private(read, old, new):
    assert read(old, new)[0].workload.private


def test_a_setting_that_has_lost_its_meaning_is_named_and_left_out(read, monkeypatch):
    said = []
    monkeypatch.setattr(campaigns.log, "warning", lambda text, *values: said.append(text % values))
    old = "[timing]\nlooks = []\nmax_drift = 0.1\n[scoring]\nlaunch_sd = 0.01\nwiden_to_spread = true"
    assert read("[scoring]", old)[0] == read()[0]
    for name in ("timing.looks", "timing.max_drift", "scoring.launch_sd", "scoring.widen_to_spread"):
        assert any(f"{name} is left out" in each for each in said)


def test_a_closed_campaign_stays_closed(contest):
    closed = close_campaign(contest, "demo")
    assert closed.closed_at and close_campaign(contest, "demo") == closed
    with pytest.raises(Refused, match="cannot be opened again"):
        open_campaign(contest, *read_manifest(demo.CAMPAIGN))
    with pytest.raises(Refused, match="No campaign is open"):
        choose_campaign(contest, None)
    with pytest.raises(NotFound):
        close_campaign(contest, "other")


def test_a_campaign_ends_at_its_deadline(contest, read, monkeypatch):
    rules = read("", "deadline = 2999-01-01\n", name="cup")
    open_campaign(contest, *rules)
    with pytest.raises(Refused, match="Several campaigns are open"):
        choose_campaign(contest, None)
    monkeypatch.setattr(campaigns, "now", lambda: datetime(2999, 1, 2, tzinfo=UTC))
    assert choose_campaign(contest, None).name == "demo"
    with pytest.raises(Refused, match="has ended"):
        open_campaign(contest, *rules)


def test_the_source_is_a_checkout_that_tracks_every_file(contest, tmp_path, monkeypatch):
    # Committing all of vLLM takes seconds, and would show nothing more.
    source, folder = tmp_path / "source", tmp_path / "new" / "checkout"
    source.mkdir()
    (source / ".gitignore").write_text("*\n")
    monkeypatch.setattr("paddock.adapters.building.releases.Releases.source", lambda *_: source)
    check_out_source(contest.home.cache, bundle_of(contest, choose_campaign(contest, "demo")), folder)
    (folder / ".gitignore").write_text("edited\n")
    assert b"-*\n+edited\n" in subprocess.check_output(["git", "diff", "--no-color", "HEAD"], cwd=folder)
    with pytest.raises(Refused, match="exists already"):
        check_out_source(contest.home.cache, bundle_of(contest, choose_campaign(contest, "demo")), folder)
