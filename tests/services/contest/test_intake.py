from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock import demo
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.domain.scheduling.plan import Work
from paddock.services.contest import intake, trust
from paddock.services.contest.campaigns import close_campaign
from paddock.services.contest.standings import patch_status
from paddock.services.contest.submissions import cancel
from paddock.services.scheduling import work
from tests.sample_patches import DENIED, FASTER, WRONG, new_file, send, send_and_build


def states(platform, patch_id):
    return [stage.state for stage in patch_status(platform, patch_id).stages]


def test_a_good_patch_is_queued_and_repeating_a_step_changes_nothing(contest):
    patch_id = send_and_build(contest, FASTER)
    before = patch_status(contest, patch_id)
    assert states(contest, patch_id) == ["passed"] * 10 + ["waiting"] * 2
    assert send_and_build(contest, FASTER) == patch_id
    assert patch_status(contest, patch_id) == before


@pytest.mark.parametrize(
    ("data", "passed", "cause"),
    [(b"", 2, "empty"), (b"+" * 5_000_001, 2, "5 MB"), (b"Dear judges", 3, "not a patch"), (DENIED, 3, "denied path")],
    ids=["empty", "large", "letter", "denied"],
)
def test_a_rejection_names_its_stage_and_cause(contest, data, passed, cause):
    status = patch_status(contest, send_and_build(contest, data))
    assert (status.status, status.patch_hash, status.image_digest) == ("rejected", sha256(data), None)
    assert cause in status.reason
    assert states(contest, status.id) == ["passed"] * passed + ["failed"] + ["skipped"] * (11 - passed)


def test_the_same_bytes_from_the_same_submitter_give_the_first_submission_back(contest):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: send(contest, FASTER), range(4))) == {"demo-p1"}
    assert send(contest, FASTER, submitter="grace") == "demo-p2"


def test_the_earliest_commitment_owns_a_fingerprint_whichever_is_gated_first(contest):
    first, copy = send(contest, FASTER), send(contest, FASTER.replace(b"return\n", b"return  # mine\n"), "grace")
    intake.verify_artifact(contest, copy)
    with pytest.raises(Refused, match="committed before"):
        intake.patch_source(contest, copy)
    send_and_build(contest, FASTER)
    intake.patch_source(contest, copy)
    assert f"duplicate of {first}" in patch_status(contest, copy).reason


def test_a_damaged_store_rejects_nobody_and_sending_the_file_again_mends_it(contest):
    patch_id = send(contest, FASTER)
    contest.objects.path(sha256(FASTER)).write_bytes(WRONG)
    with pytest.raises(PlatformFault, match="not the one committed"):
        intake.verify_artifact(contest, patch_id)
    assert patch_status(contest, patch_id).status == "pending"
    assert patch_status(contest, send_and_build(contest, FASTER)).image_digest


def test_a_damaged_patch_holds_up_nobody_and_takes_its_fingerprint_back_once_mended(contest):
    first, copy = send(contest, FASTER), FASTER.replace(b"return\n", b"return  # mine\n")
    contest.objects.path(sha256(FASTER)).unlink()
    with pytest.raises(intake.DamagedPatch), work.holding(contest, Work("intake", first)):
        intake.verify_artifact(contest, first)
    second = send(contest, copy, "grace")
    assert Work("intake", second) in work.planned(contest)
    fingerprint = patch_status(contest, send_and_build(contest, copy, submitter="grace")).fingerprint

    assert patch_status(contest, send_and_build(contest, FASTER)).fingerprint == fingerprint is not None
    assert states(contest, first) == states(contest, second) == ["passed"] * 10 + ["waiting"] * 2
    assert f"duplicate of {first}" in patch_status(contest, send_and_build(contest, copy, submitter="eve")).reason


def test_a_closed_campaign_judges_what_it_has_and_takes_no_more(contest):
    send(contest, FASTER)
    close_campaign(contest, "demo")
    with pytest.raises(Refused, match="takes no more patches"):
        send(contest, WRONG)
    assert patch_status(contest, send_and_build(contest, FASTER)).image_digest


def test_a_cancelled_patch_goes_no_further_and_a_rejection_stands(contest):
    withdrawn = cancel(contest, send(contest, FASTER)).id
    for step in (intake.verify_artifact, intake.patch_source, intake.build_image):
        step(contest, withdrawn)
    assert states(contest, withdrawn) == ["passed"] + ["skipped"] * 11
    with pytest.raises(Refused, match="rejected already"):
        cancel(contest, send_and_build(contest, DENIED))


def test_without_a_sandbox_only_bundled_patches_go_on_unless_the_operator_opts_in(contest, monkeypatch):
    monkeypatch.setattr("paddock.adapters.engines.sandbox.sandbox_problem", lambda: "bubblewrap is not installed")
    assert {sha256(file.read_bytes()) for file in (*demo.PATCHES, *demo.HONEST_VARIANTS)} == trust.BUNDLED_PATCHES
    assert patch_status(contest, send_and_build(contest, FASTER)).image_digest
    stranger = new_file("vllm/_new.py", "x = 1\n")
    with pytest.raises(PlatformFault, match="needs a sandbox"):
        send_and_build(contest, stranger)
    (contest.home.root / "paddock.toml").write_text('unsandboxed_campaigns = ["demo"]')
    assert patch_status(contest, send_and_build(contest, stranger)).image_digest
