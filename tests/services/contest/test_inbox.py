import pytest

from paddock.services.contest import inbox
from tests.sample_patches import FASTER, WRONG


@pytest.fixture
def drop(contest, monkeypatch):
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 0)

    def put(path, data=FASTER):
        (file := contest.inbox.folder / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return file

    return put


def test_folders_name_the_campaign_and_the_submitter(contest, drop):
    drop("a.patch")
    drop("demo/Ada L/b.patch", WRONG)
    taken = {(patch.name, patch.campaign, patch.submitter) for patch in inbox.take_files(contest)[0]}
    assert taken == {("a.patch", "demo", "inbox"), ("b.patch", "demo", "Ada L")}
    assert inbox.waiting_files(contest) == []


def test_a_file_that_is_still_being_written_is_left(contest, drop, monkeypatch):
    partial = drop("a.patch.part")
    assert inbox.take_files(contest)[0] == []
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 3600)
    fresh = drop("b.patch")
    assert inbox.take_files(contest)[0] == []
    assert partial.exists() and fresh.exists()


def test_a_refused_file_is_kept_with_the_cause(contest, drop):
    drop("nowhere/a.patch")
    (contest.inbox.folder / "link.patch").symlink_to(contest.ledger.location)
    assert inbox.take_files(contest)[0] == []
    refused = contest.objects.root / "inbox-refused"
    assert [file.read_bytes() for file in refused.rglob("a.patch")] == [FASTER]
    reasons = " ".join(file.read_text() for file in refused.rglob("reason.txt"))
    assert 'No campaign is named "nowhere"' in reasons and "ordinary files" in reasons
