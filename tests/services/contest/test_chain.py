"""The watcher, through Bittensor's own client, on a node in memory."""

import os
import shutil
import signal
import sys
from itertools import count

import bittensor
import dagster as dg
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from dagster_project.definitions import defs
from dagster_project.direct import open_instance, work_off
from dagster_project.sensors import chain_blocks
from paddock import query
from paddock.adapters.home import Home
from paddock.adapters.ledger import chain_records, patches
from paddock.domain.contest.hotkey import Hotkey
from paddock.domain.contest.stages import STAGES
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import sha256
from paddock.services.contest.campaigns import close_campaign
from paddock.services.contest.chain import Gap, read_chain
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from paddock.services.warehouse.publish import publish
from paddock.web.serving.app import create_app
from tests import needs
from tests.sample_patches import FASTER, send
from tests.servers.chain_node import Node

ADA, COLD, BO, FEES = (Hotkey.from_seed(bytes([number]) * 32).address for number in range(4))
CAMPAIGN, COMMIT = "0b9c1a52-6f0e-4d3b-9a57-2f4c8e1d7a60", "ab" * 20
PAID, COMMITTED, FEE = 8974192, 8974195, 150_000_000


@pytest.fixture
def node(contest, cup, file_host, tmp_path, monkeypatch):
    """Its next block is PAID. Ada's entry is `node.entry()`."""
    node = Node(PAID - 1)
    monkeypatch.setattr("bittensor.client.RpcSubstrate", lambda *_, **__: node)
    monkeypatch.setenv("BTCLI_TOKEN_SYMBOLS_CACHE", str(tmp_path / "symbols.json"))
    settings = f'network = "ws://{file_host.host}"\nnetuid = 10\nstart_block = {PAID}\nfee_address = "{FEES}"'
    contest.home.settings_file.write_text(f"[chain]\n{settings}")
    cup(
        chain={"campaign_id": CAMPAIGN, "baseline_commit": COMMIT},
        reveal={"hosts": [file_host.host]},
        admission={"fee": "0.15"},
        workload={"prompts_per_round": 6, "max_tokens": 6},
        # No patch clears this margin, so no confirmation follows.
        scoring={"margin": 0.99},
    )
    file_host.files["/a.patch"] = FASTER

    def entry(payment=f"|{PAID}|4", digest=None, url=file_host.url, campaign=CAMPAIGN, commit=COMMIT):
        return f"v2|{campaign}|{commit}|sha256:{digest or sha256(FASTER)}|{url}/a.patch{payment}"

    node.entry = entry
    return node


def pay_and_commit(node):
    node.transfer(4, COLD, FEES, FEE), node.make_blocks(COMMITTED - PAID)
    node.commit(ADA, node.entry(), owner=COLD), node.make_blocks()


def a_busy_stretch(node):
    """Two payments with the index 4, two entries, and two commitments that become none."""
    pay_and_commit(node)
    node.transfer(4, BO, FEES, FEE), node.commit(BO, "hello"), node.make_blocks(2)
    (
        node.commit(BO, node.entry(f"|{COMMITTED + 1}|4", "1" * 64)),
        node.commit(ADA, node.entry(digest="2" * 64), owner=COLD),
    )
    node.make_blocks(2)


def recorded(platform):
    with platform.ledger.read() as db:
        entries = [(each.hotkey, each.commit_block, each.payment_tx) for each in patches.of_campaign(db, "cup")]
        return entries, chain_records.of_subnet(db, 10), db.scalar(sa.text("SELECT count(*) FROM payments"))


@pytest.mark.engine
@needs.sandbox
def test_an_entry_goes_from_a_block_through_its_url_to_a_verdict_on_real_vllm(contest, node):
    pay_and_commit(node)

    work_off(contest)

    status = patch_status(contest, "cup-p1")
    assert [(stage.stage, stage.state) for stage in status.stages] == [(name, "passed") for name in STAGES]
    assert (status.commit_block, status.payment_block, status.payment_index) == (COMMITTED, PAID, 4)
    page = " ".join(TestClient(create_app(contest), "http://127.0.0.1").get("/submissions/cup-p1").text.split())
    assert "12 of 12 stages" in page and verify(contest, "cup-p1").ok
    for name, value in (("commit_block", COMMITTED), ("payment_block", PAID), ("payment_index", 4), ("how", "fetched")):
        assert str(value) in page.partition(name + "<")[2][:60].replace(",", "") or f"{name} {value}" in page, name
    assert query("SELECT commit_block, payment_block, payment_index FROM submissions").rows() == [(COMMITTED, PAID, 4)]


def test_what_cannot_become_an_entry_is_recorded_with_its_cause_and_stops_nothing(contest, node):
    node.transfer(4, COLD, FEES, FEE), node.transfer(5, COLD, FEES, FEE - 1), node.transfer(6, COLD, BO, FEE)
    node.make_blocks()
    causes = {
        b"\xff\x00": "not of the form",
        "v2|\0|\x1b[2J<b>": "not of the form",
        node.entry(campaign="cup"): "campaign_id is 'cup'",
        node.entry(campaign=CAMPAIGN.replace("0b", "1b")): "No campaign with the id",
        node.entry(commit="cd" * 20): "Its baseline is cdcd",
        node.entry(digest="abc"): "64 hexadecimal digits",
        node.entry(url="https://other.test"): "fetches only from",
        node.entry("|-1|4"): "two whole numbers",
        node.entry(""): "has a fee of 0.15",
        node.entry(f"|{PAID}|5"): "is 0.149999999, and the fee is 0.15",
        node.entry(f"|{PAID}|6"): "not in the operator's records",
    }
    for text in causes:
        node.commit(ADA, text, owner=COLD), node.make_blocks()
    node.commit(BO, node.entry()), node.commit(BO, "of another subnet", netuid=11)
    for _ in range(2):
        node.commit(ADA, node.entry(), owner=COLD), node.make_blocks()

    read_chain(contest), publish(contest, "chain_commitments")

    rows = query("SELECT coalesce(reason, submission_id) FROM chain_commitments ORDER BY block, position").to_series()
    wanted = [*causes.values(), "made for another hotkey", "cup-p1", "has committed that hash already"]
    assert [cause for cause, row in zip(wanted, rows, strict=True) if cause not in row] == []
    page = TestClient(create_app(contest), "http://127.0.0.1").get("/campaigns/cup").text
    assert "two whole numbers" in page and f"v2|{CAMPAIGN}|{COMMIT}|" in page
    with pytest.raises(Refused, match="from a chain alone"):
        send(contest, FASTER, campaign="cup")


def test_only_finalised_blocks_count_and_each_at_its_own_time(contest, node):
    node.transfer(4, ADA, FEES, FEE), node.transfer(5, BO, FEES, FEE), node.make_blocks()
    node.unlock(ADA, node.entry()), node.make_blocks(final=False)
    assert read_chain(contest) == 1 and recorded(contest)[0] == []

    node.make_blocks(), close_campaign(contest, "cup")
    node.commit(BO, node.entry(f"|{PAID}|5")), node.make_blocks()

    assert read_chain(contest) == 3 and read_chain(contest) == 0
    entries, (_, late), _ = recorded(contest)
    assert entries == [(ADA, PAID + 1, f"{PAID}-4")] and "ended at" in late.reason


@pytest.mark.parametrize("fault", ["killed", "outage"])
def test_nothing_is_lost_or_doubled_whichever_step_is_cut_off(contest, node, tmp_path, fault):
    """A step is a request to the node, or a write to the ledger, or its commit."""
    a_busy_stretch(node)

    def fresh(name):
        shutil.copytree(contest.home.root, tmp_path / name, ignore=shutil.ignore_patterns("registry", "objects"))
        return Home(tmp_path / name, contest.home.cache)

    def cut_off(home, at):
        steps = count(1)

        def step(*statement):
            if not "".join(map(str, statement[2:3])).startswith(("SELECT", "PRAGMA")) and next(steps) == at:
                if fault == "outage":
                    raise bittensor.RpcConnectionError("gone")
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            platform, node.on_read = Platform(home), step
            for event in ("before_cursor_execute", "commit") if fault == "killed" else ():
                sa.event.listen(sa.Engine, event, step)
            read_chain(platform)
            os._exit(0)
        except PlatformFault:
            os._exit(1)
        finally:
            os._exit(2)

    read_chain(whole := Platform(fresh("whole")))
    entries, records, payments = expected = recorded(whole)
    assert entries == [(ADA, COMMITTED, f"{PAID}-4"), (BO, COMMITTED + 3, f"{COMMITTED + 1}-4")]
    assert (len(records), payments) == (4, 2)
    for at in count(1):
        home = fresh(f"cut-{at}")
        child = os.fork() or cut_off(home, at)
        if not (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert code == (-signal.SIGKILL if fault == "killed" else 1)
        read_chain(restarted := Platform(home))
        assert recorded(restarted) == expected, at
    assert at > 20


def test_the_sensor_only_looks_and_no_cursor_makes_it_lose_or_double_a_block(contest, node):
    a_busy_stretch(node)
    with open_instance(contest) as instance:

        def tick(cursor):
            before = recorded(contest)
            with dg.build_sensor_context(instance=instance, cursor=cursor, definitions=defs) as context:
                result = chain_blocks.evaluate_tick(context)
            assert recorded(contest) == before
            return result

        def run(request):
            job = defs.resolve_job_def("read_chain")
            assert job.execute_in_process(request.run_config, instance=instance).success

        # One request is lost, and the next is carried out twice.
        [request] = tick(tick(None).cursor).run_requests
        run(request), run(request)
        assert len(recorded(contest)[0]) == 2
        node.make_blocks(30)
        quiet = tick(None)
        assert not quiet.run_requests and f"up to block {node.head}" in quiet.skip_message
        node.commit(BO, "later"), node.make_blocks()
        run(tick(quiet.cursor).run_requests[0])

    assert [each.text for each in recorded(contest)[1]].count("later") == 1
    # As after a restore from a backup, the cursor is ahead of the ledger.
    node.commit(BO, "last"), node.make_blocks(3)
    assert read_chain(contest, Gap(10, node.head - 1, node.head)) == 3 and recorded(contest)[1][-1].text == "last"


def test_without_the_extra_only_a_home_that_names_a_chain_is_told_to_install_it(contest, node, monkeypatch):
    monkeypatch.setitem(sys.modules, "bittensor", None)
    with pytest.raises(PlatformFault, match="with its extra"):
        read_chain(contest)
    contest.home.settings_file.unlink()
    assert read_chain(contest) == 0
