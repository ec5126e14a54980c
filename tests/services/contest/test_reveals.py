import html
import re
import subprocess

import pytest
from fastapi.testclient import TestClient

from dagster_project.direct import work_off
from paddock import query
from paddock.adapters.ledger import patches
from paddock.domain.contest.commitment import commit
from paddock.domain.contest.hotkey import Hotkey
from paddock.domain.contest.sealing import reveal_file
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.services.contest.campaigns import choose_campaign, close_campaign
from paddock.services.contest.reveals import commit_sealed, reveal
from paddock.services.contest.rewards import age_rewards
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import cancel, enter_again
from paddock.services.contest.verification import verify
from paddock.services.keys import issue_key
from paddock.services.warehouse.publish import publish
from paddock.web.serving.app import create_app
from tests.command_line import paddock, paddock_json
from tests.sample_patches import DENIED, FASTER, new_file, send, send_and_build
from tests.sealed_entries import Clock, planned_intakes, seal, take_in

OTHER = new_file("vllm/_new.py", "x = 0\n")


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def sealed(contest, cup, file_host):
    return cup(reveal={"within_hours": 2, "hosts": [file_host.host]}, publication={"after_hours": 48})


def visitor(platform, name=None):
    client = TestClient(create_app(platform), "http://127.0.0.1", cookies={"paddock_form": "token"})
    if name:
        client.cookies["paddock_key"] = key = issue_key(platform, name, "submitter")[1]
        client.headers["Authorization"] = f"Bearer {key}"
    return client


def test_the_command_line_commits_a_hash_alone_and_reveals_the_file_that_it_wrote(contest, sealed, tmp_path):
    (patch := tmp_path / "my.patch").write_bytes(FASTER)
    paddock("hotkey", key := tmp_path / "key.json")
    first, again = (paddock_json("commit", patch, "--campaign", "cup", "--key", key) for _ in range(2))
    assert (first["id"], first["new"], again["id"], again["new"]) == ("cup-p1", True, "cup-p1", False)
    assert contest.objects.unchecked(sha256(FASTER)) is None and "It is sealed" in paddock("status", "cup-p1").stdout
    assert "does not start with its salt" in paddock("reveal", "cup-p1", patch, expect=1).stderr
    patch.write_bytes(OTHER)
    assert "holds something else" in paddock("commit", patch, "--campaign", "cup", expect=1).stderr
    assert "takes no sealed entries" in paddock("commit", patch, "--campaign", "demo", expect=1).stderr

    paddock("reveal", "cup-p1", first["file"])
    take_in(contest)

    status = patch_status(contest, "cup-p1")
    assert status.patch_hash == sha256(FASTER)
    assert [stage.state for stage in status.stages[:10]] == ["passed"] * 10
    cancel(contest, "cup-p1")
    assert verify(contest, "cup-p1").ok
    with contest.ledger.write() as db:
        patches.update(db, "cup-p1", salt="00" * 16)
    assert [each.found for each in verify(contest, "cup-p1").findings if not each.ok] == [
        "its file is not the one that was sealed"
    ]


def test_the_portals_own_recipe_and_forms_commit_and_reveal(contest, sealed, tmp_path):
    ada, bo, form = visitor(contest, "Ada O'Hara $HOME"), visitor(contest, "bo"), {"form_token": "token"}
    recipe = re.search(r'id="recipe">(.*?)</pre>', ada.get("/campaigns/cup/commit").text, re.DOTALL)[1]
    (tmp_path / "my.patch").write_bytes(FASTER)
    digest = subprocess.check_output(["sh", "-c", html.unescape(recipe)], cwd=tmp_path, text=True).split()[0]
    elsewhere = ada.post("/campaigns/cup/commit", data=form | {"sealed_hash": digest, "url": "https://other.test/a"})
    assert "fetches only from" in elsewhere.text and digest in elsewhere.text
    assert "must be revealed by" in ada.post("/campaigns/cup/commit", data=form | {"sealed_hash": digest}).text
    copied = bo.post("/api/v1/campaigns/cup/commitments", json={"sealed_hash": digest}).json()["id"]
    files = {"file": ("my.patch.reveal", (tmp_path / "my.patch.reveal").read_bytes())}

    assert bo.post("/api/v1/submissions/cup-p1/reveal", files=files).status_code == 403
    assert "must be revealed by" not in ada.post("/submissions/cup-p1/reveal", data=form, files=files).text
    assert "is not the one committed" in bo.post(f"/api/v1/submissions/{copied}/reveal", files=files).json()["reason"]
    assert ada.get("/submissions/cup-p1/patch").content == FASTER and verify(contest, copied).ok
    assert bo.get(f"/submissions/{copied}/patch").status_code == 404


def test_an_unrevealed_entry_holds_up_nobody_and_is_rejected_when_its_time_is_up(contest, sealed, script, clock):
    silent, file = seal(contest, FASTER)
    other = script.enter(0.0, "cup", submitter="bo")
    assert patch_status(contest, other).queue_place == 1 and script.play("cup-r1").closed_at
    assert planned_intakes(contest) == []

    clock.move(hours=2)
    with pytest.raises(Refused, match="The time to reveal cup-p1 ended"):
        reveal(contest, silent, file)
    work_off(contest)

    row = query("SELECT status, reason, patch_hash FROM submissions WHERE submission_id = 'cup-p1'").row(0)
    assert (row[0], row[2]) == ("rejected", None) and "was not revealed by" in row[1] and verify(contest, silent).ok


def test_a_url_is_tried_until_the_file_is_there_and_other_bytes_reject_the_entry(contest, sealed, file_host, clock):
    (late, file), (wrong, _), (never, _) = (
        seal(contest, FASTER, author, url=f"{file_host.url}/{author}?secret") for author in ("late", "wrong", "never")
    )
    file_host.files["/wrong?secret"] = reveal_file(OTHER, "5a" * 16)
    take_in(contest)
    assert "status 404" in patch_status(contest, late).fetch_error and len(file_host.asked) == 3
    assert "was fetched is not the one committed" in patch_status(contest, wrong).reason
    assert "secret" not in visitor(contest).get(f"/api/v1/submissions/{late}").text

    # A platform that was down for the whole time to reveal still looks once.
    file_host.files["/late?secret"] = file
    clock.move(hours=5)
    take_in(contest)

    assert patch_status(contest, late).patch_hash == sha256(FASTER) and patch_status(contest, late).status == "pending"
    assert re.search("was not revealed by .* status 404", patch_status(contest, never).reason)
    assert verify(contest, wrong).ok and verify(contest, never).ok


def test_a_copy_that_took_the_lead_while_the_patch_was_sealed_loses_it_and_its_rewards(contest, sealed, script, clock):
    original, file = seal(contest, FASTER)
    copy = script.enter(0.2, "cup", FASTER, submitter="copier")
    assert script.play("cup-r1", "cup-r2").leader_id == copy
    clock.move(hours=1)

    reveal(contest, original, file)
    take_in(contest)
    script.speeds[original] = 0.2
    script.play("cup-r3", "cup-r4")

    status = patch_status(contest, copy)
    assert choose_campaign(contest, "cup").leader_id == original == status.copy_of
    assert (status.status, status.public_at) == ("cancelled", None) and "duplicate of cup-p1" in status.reason
    assert verify(contest, copy).ok and verify(contest, original).ok
    with pytest.raises(Refused, match="duplicate of cup-p1"):
        enter_again(contest, copy)
    publish(contest, "rewards")
    for hours in (3, 6):
        clock.move(hours=3), age_rewards(contest), publish(contest, "rewards")
        assert query("SELECT submitter, share, round(hours_led), rate FROM rewards").rows() == [("ada", 1, hours, 1)]
    close_campaign(contest, "cup"), clock.move(hours=3), publish(contest, "rewards")
    assert query("SELECT round(hours_led), rate FROM rewards").rows() == [(6, 0)]


def test_a_signature_holds_for_one_kind_of_entry_only(contest, sealed):
    plain = commit(Hotkey.from_seed(bytes(32)), sealed, sha256(FASTER))
    with pytest.raises(Refused, match="signature is not that of"):
        commit_sealed(contest, "cup", "thief", sha256(FASTER), commitment=plain)


def test_a_judged_patch_becomes_public_after_the_campaigns_time_and_no_other_does(contest, sealed, script, clock):
    judged, private = script.enter(0.0, "cup", FASTER), script.enter(0.0)
    rejected, waiting = send_and_build(contest, DENIED, campaign="cup"), send(contest, OTHER, campaign="cup")
    script.play("cup-r1", "demo-r1")
    anyone = visitor(contest)

    def readable():
        found = (judged, private, rejected, waiting)
        return [each for each in found if anyone.get(f"/api/v1/submissions/{each}/patch").status_code != 401]

    clock.move(hours=47)
    assert readable() == [] and "It becomes public at" in anyone.get(f"/submissions/{judged}").text
    # Withdrawing it is no way out.
    cancel(contest, judged), clock.move(hours=1)
    assert readable() == [judged] and anyone.get(f"/submissions/{judged}/patch").content == FASTER
    assert anyone.get(f"/api/v1/submissions/{judged}/verification").json()["ok"]
    assert anyone.get(f"/api/v1/submissions/{judged}/log").status_code == 401
