import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddock.domain.contest.commitment import commit
from paddock.domain.contest.hotkey import Hotkey
from paddock.domain.contest.payments import Payment
from paddock.domain.errors import Refused
from paddock.services.contest import inbox, intake
from paddock.services.contest.commitments import import_payments
from paddock.services.contest.standings import contest_leaderboard, patch_status
from paddock.services.contest.submissions import receive, submit
from paddock.services.keys import accept_invitation, invite
from tests.command_line import paddock, paddock_json
from tests.sample_patches import FASTER, new_file

ADA, BO = (Hotkey.from_seed(bytes([number]) * 32) for number in (1, 2))
PAID = {"commit_block": 101, "payment_tx": "0xa1"}


def patch(number):
    return receive(io.BytesIO(new_file("vllm/_new.py", f"x = {number}\n")), "test.patch")


@pytest.fixture
def paying(contest, cup):
    records = [("0xa1", "0.5", ADA), ("0xa2", "0.49", ADA), ("0xb1", "0.5", BO)]
    import_payments(contest, [Payment(tx=tx, block=100, amount=paid, hotkey=key.address) for tx, paid, key in records])
    return cup(admission={"fee": "0.5"})


def test_a_submitter_makes_a_key_pays_signs_and_is_recorded(contest, paying, tmp_path):
    address = paddock_json("hotkey", key := tmp_path / "key.json")["hotkey"]
    assert key.stat().st_mode & 0o777 == 0o600 and paddock("hotkey", key).stdout.strip() == address
    (records := tmp_path / "payments.csv").write_text(f"tx,block,amount,hotkey\n0xC1,7,1.0,{address}\n")
    assert [paddock_json("payments", "import", records)["imported"] for _ in range(2)] == [1, 0]
    (file := tmp_path / "my.patch").write_bytes(FASTER)
    assert "takes signed patches only" in paddock("submit", file, "--campaign", "cup", expect=1).stderr

    paddock("submit", file, "--campaign", "cup", "--key", key, "--payment-tx", "0xc1", "--commit-block", 9)

    status = paddock_json("status", "cup-p1")
    recorded = [status[name] for name in ("submitter", "hotkey", "commit_block", "payment_block", "payment_tx")]
    assert recorded == [address, address, 9, 7, "0xc1"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hotkey": BO.address}, "signature is not that of"),
        ({"signature": "00" * 64}, "signature is not that of"),
        ({"campaign": "demo"}, "campaign is demo, and not cup"),
        ({"baseline": f"sha256:{'0' * 64}"}, "baseline is sha256:000"),
        ({"patch_hash": "0" * 64}, "patch_hash is 000"),
        ({"payment_tx": None}, "has a fee of 0.5"),
        ({"payment_tx": "0xff"}, "not in the operator's records"),
        ({"payment_tx": "0xb1"}, "made for another hotkey"),
        ({"payment_tx": "0xa2"}, "is 0.49, and the fee is 0.5"),
        ({"payment_block": 99}, "is in block 100, and not in 99"),
        ({"commit_block": 100}, "does not precede the commitment"),
    ],
)
def test_a_false_commitment_is_refused_and_spends_nothing(contest, paying, change, cause):
    true = commit(ADA, paying, patch(1).patch_hash, **PAID)
    with pytest.raises(Refused, match=cause):
        submit(contest, patch(1), "cup", "ada", true.but(**change))
    assert submit(contest, patch(1), "cup", "ada", true)[0].id == "cup-p1"


def test_a_signature_for_one_campaign_does_not_hold_in_another(contest, campaign, paying):
    moved = commit(ADA, campaign, patch(1).patch_hash, **PAID).but(campaign="cup")
    with pytest.raises(Refused, match="signature is not that of"):
        submit(contest, patch(1), "cup", "ada", moved)


def test_one_payment_pays_for_one_submission_even_in_a_race(contest, paying):
    def attempt(number):
        try:
            return submit(contest, patch(number), "cup", "ada", commit(ADA, paying, patch(number).patch_hash, **PAID))
        except Refused as refusal:
            return str(refusal)

    with ThreadPoolExecutor(4) as pool:
        refusals = [each for each in pool.map(attempt, range(4)) if isinstance(each, str)]
    assert len(refusals) == 3 and all("has paid for cup-p1 already" in each for each in refusals)


def test_a_hotkey_is_one_submitter_under_any_name_and_a_name_under_any_hotkey(contest, cup):
    campaign = cup(admission={"attempts_per_submitter": 1})
    signed = commit(ADA, campaign, patch(1).patch_hash)
    first, _ = submit(contest, patch(1), "cup", "ada", signed)
    assert submit(contest, patch(1), "cup", "thief", signed) == (first, False)
    for name, key in (("other name", ADA), ("ada", BO)):
        with pytest.raises(Refused, match="has used all 1 attempts"):
            submit(contest, patch(2), "cup", name, commit(key, campaign, patch(2).patch_hash))


def test_a_record_that_contradicts_an_earlier_one_imports_nothing(contest, paying):
    new, other = (Payment(tx=tx, block=100, amount=9, hotkey=ADA.address) for tx in ("0xd1", "0xa1"))
    with pytest.raises(Refused, match=r"0xa1 is recorded already, as 0\.5"):
        import_payments(contest, [new, other])
    assert import_payments(contest, [new]) == 1


def test_a_watcher_submits_through_the_inbox_and_blocks_set_the_order(contest, campaign, script, monkeypatch):
    monkeypatch.setattr("paddock.adapters.inbox.SETTLE_SECONDS", 0)
    for number, (key, block) in enumerate([(ADA, 200), (BO, 100), (BO, "soon")]):
        signed = commit(key, campaign, patch(number).patch_hash).model_dump() | {"commit_block": block}
        (contest.inbox.folder / f"{number}.patch.commitment.json").write_text(json.dumps(signed))
        assert inbox.waiting_files(contest) == []
        (contest.inbox.folder / f"{number}.patch").write_bytes(patch(number).data)
        inbox.take_files(contest)

    assert [row.submitter for row in contest_leaderboard(contest, "demo")] == [ADA.address, BO.address]
    [reason] = (contest.objects.root / "inbox-refused").rglob("reason.txt")
    assert "commit_block is 'soon'" in reason.read_text() and len(list(reason.with_name("file").iterdir())) == 2
    for patch_id in ("demo-p2", "demo-p1"):
        intake.verify_artifact(contest, patch_id), intake.patch_source(contest, patch_id)
        intake.build_image(contest, patch_id)
    assert script.open("demo-r1") == ["demo-p2", "demo-p1"]
    assert patch_status(contest, "demo-p2").commit_block == 100


def test_a_payment_is_named_by_its_block_and_index_and_pays_once_under_either_name(contest, paying, tmp_path):
    def imported(header, *rows, expect=0):
        (file := tmp_path / "payments.csv").write_text("".join(f"{row}\n" for row in (header, *rows)))
        return paddock("payments", "import", file, expect=expect)

    def enter(number, tx):
        return submit(contest, patch(number), "cup", "ada", commit(ADA, paying, patch(number).patch_hash, 8974195, tx))

    by_place, by_both, paid = (
        "block,index,amount,hotkey",
        "tx,block,extrinsic_index,amount,hotkey",
        f"0.5,{ADA.address}",
    )
    assert "Imported 2" in imported(by_place, f"8974192,4,{paid}", f"8974193,4,{paid}").stdout
    assert [enter(n, f"{8974192 + n}-4")[0].payment_index for n in (0, 1)] == [4, 4]
    assert "would then pay twice" in imported(by_place, f"100,7,{paid}", expect=1).stderr
    assert "skipped 1" in imported(by_both, f"0xa1,100,7,{paid}").stdout
    assert enter(2, "100-07")[0].payment_tx == "0xa1"
    for tx in ("0xa1", "100-7", "8974192-004"):
        with pytest.raises(Refused, match="has paid for"):
            enter(3, tx)


def test_an_invitation_gives_no_key_under_a_hotkeys_address(platform):
    with pytest.raises(Refused, match="a hotkey's address"):
        accept_invitation(platform, invite(platform, "submitter", 1, 1)[1], f" {ADA.address}")
