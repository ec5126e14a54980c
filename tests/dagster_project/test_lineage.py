"""The graph against what each asset really reads and writes.

Each asset runs alone, while the ledger's tables, the objects, the warehouse's files and the resources are watched.
Engines are stood in for, so the steps that time or serve one are watched only as far as the stores.
"""

import re
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy as sa

from dagster_project.assets import step
from dagster_project.definitions import defs
from dagster_project.jobs import ASSETS
from dagster_project.resources.stores import STORES
from paddock import demo
from paddock.adapters.clock import now
from paddock.adapters.ledger import chain_records
from paddock.adapters.ledger import rounds as ledger_rounds
from paddock.adapters.ledger.schema import metadata
from paddock.adapters.objects import ObjectStore
from paddock.adapters.warehouse.store import Warehouse
from paddock.domain.arena.records import Void
from paddock.domain.contest.chain import ChainRecord
from paddock.judge.measuring.rig import Rig
from paddock.services.arena.votes import Reading, import_votes, void
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.seats import Seating
from paddock.services.platform import Platform
from paddock.services.tables.schema import TABLES
from paddock.services.trials.keeping import comparison_of_seat, keep
from tests.sample_models import enter, open_arena
from tests.sample_patches import FASTER, send
from tests.sample_votes import cast
from tests.scripted_rounds import Script

# The scheduler's and the warehouse's own records, which hold no asset's data.
BOOKKEEPING = {"claims", "leases", "holds", "marks", "warehouse_files", "warehouse_partitions", "reported_standings"}
RECORDS = set(metadata.tables) - BOOKKEEPING
STATEMENT = re.compile(r'\b(INSERT INTO|UPDATE|DELETE FROM|FROM|JOIN) "?(\w+)')


class Watch:
    def __init__(self):
        self.asset, self.reads, self.writes, self.used = None, defaultdict(set), defaultdict(set), defaultdict(set)

    @contextmanager
    def on(self, asset):
        self.asset = asset
        yield
        self.asset = None

    def note(self, resource, item=None, writes=False):
        self.used[self.asset].add(resource)
        if item:
            (self.writes if writes else self.reads)[self.asset].add((resource, item))

    def statement(self, _db, _cursor, statement, *_):
        for verb, table in STATEMENT.findall(statement):
            self.note("ledger", table in RECORDS and table, verb not in ("FROM", "JOIN"))


@pytest.fixture
def instance():
    """One in memory, which is quicker."""
    return dg.DagsterInstance.ephemeral()


@pytest.fixture
def watch(monkeypatch):
    watch = Watch()

    def spy(owner, method, note):
        real = getattr(owner, method)

        def watched(*arguments, **options):
            note(result := real(*arguments, **options), *arguments[1:])
            return result

        monkeypatch.setattr(owner, method, watched)

    for method in ("put", "put_file"):
        spy(ObjectStore, method, lambda key, *_: watch.note("objects", key, True))
    for method in ("get", "unchecked", "verified_path"):
        spy(ObjectStore, method, lambda _, key: watch.note("objects", key))
    spy(Warehouse, "_write", lambda file, *_: watch.note("warehouse", file.table_name, True))
    spy(Warehouse, "files", lambda _, table, *__: watch.note("warehouse", table.name))

    def call(context, function, partition, real=step._call):
        with watch.on(context.asset_key.to_user_string()):
            return real(context, function, partition)

    def attribute(platform, name):
        if name in STORES:
            watch.note(name)
        return object.__getattribute__(platform, name)

    monkeypatch.setattr(step, "_call", call)
    monkeypatch.setattr(Platform, "__getattribute__", attribute, raising=False)
    sa.event.listen(sa.Engine, "before_cursor_execute", watch.statement)
    yield watch
    sa.event.remove(sa.Engine, "before_cursor_execute", watch.statement)


def play_the_contest(platform, watch, by_hand, monkeypatch):
    script, engine = (
        Script(platform, monkeypatch),
        SimpleNamespace(lease=SimpleNamespace(image_digest="", start_seconds=1)),
    )
    monkeypatch.setattr(Rig, "start_referee", lambda *_: engine)
    monkeypatch.setattr(Seating, "deploy", lambda _: engine)
    with watch.on("contest/campaign"):
        open_campaign(platform, *read_manifest(demo.CAMPAIGN))
    with watch.on("contest/submitted_patch"):
        script.speeds[patch := send(platform, FASTER)] = 0.2
    with watch.on("contest/chain"), platform.ledger.write() as db:
        chain_records.add(db, ChainRecord(netuid=10, block=1, position=1, hotkey="a", text="hello", reason="no entry"))
    by_hand("contest/inbox")
    for name in ("patch_artifact", "patched_source", "engine_image"):
        by_hand(f"contest/{name}", patch)
    for round_id in ("demo-r1", "demo-r2"):
        by_hand("contest/round_draw", round_id)
        with watch.on("contest/baseline_engine"):
            script.open(round_id)
        by_hand("contest/baseline_engine", round_id)
        for name in ("deployed_engine", "stress_metrics", "verdict"):
            by_hand(f"contest/{name}", patch)
        by_hand("contest/round_result", round_id)
    with watch.on("contest/comparison"):
        # A real trial stores launches of its own.
        for each in keep(platform, comparison_of_seat(platform, patch).but(kind="try")).launches:
            platform.objects.put(platform.objects.get(each.launch))
    # The real `deploy` records a failed start as a launch.
    watch.writes["contest/deployed_engine"].add(("ledger", "launches"))
    # The one exception: a round is closed, and its confirmation drawn, in one transaction.
    with platform.ledger.read() as db:
        watch.writes["contest/round_draw"].add(("objects", ledger_rounds.get(db, "demo-r2").draw))


def fill_the_arena(platform, watch, folder):
    with watch.on("arena/settings"):
        open_arena(platform)
    with watch.on("arena/submitted_model"):
        # Its folder is empty, so it fails without a download.
        (folder / "model").mkdir()
        model = enter(platform, str(folder / "model"))
    with watch.on("arena/votes"):
        cast(platform, model, "b", arena="small", tags=("code",))
        (folder / "votes.csv").write_text("model_a,model_b,winner,voter\na,b,model_a,ada\n")
        import_votes(platform, folder / "votes.csv", "small", Reading())
        void(platform, Void(arena="small", kind="voter", value="ada", voided_at=now()))
    return model


def test_an_asset_writes_only_itself_and_depends_on_all_that_it_reads(platform, by_hand, watch, monkeypatch, tmp_path):
    play_the_contest(platform, watch, by_hand, monkeypatch)
    model, graph = fill_the_arena(platform, watch, tmp_path), defs.resolve_asset_graph()
    keys = {
        "patches": ["demo-p1"],
        "campaigns": ["demo"],
        "rounds": ["demo-r1"],
        "comparisons": ["try-1"],
        "subnets": ["10"],
        "models": [model],
        "arenas": ["small"],
        "imported_competitors": ["small:b"],
        "campaigns_and_arenas": ["demo", "arena.small"],
        "rounds_and_models": ["demo-r1", f"model.{model}"],
    }
    for node in map(graph.get, graph.toposorted_asset_keys):
        if node.is_executable and (name := node.key.to_user_string()) not in watch.used:
            for key in keys[node.partitions_def.name] if node.partitions_def else [None]:
                by_hand(name, key)

    written, wrong = {item for name in watch.writes if name for item in watch.writes[name]}, []
    for asset in ASSETS:
        name, table = asset.key.to_user_string(), asset.metadata_by_key[asset.key].get("dagster/table_name")
        upstream = [key.to_user_string() for key in graph.get_ancestor_asset_keys(asset.key, include_self=True)]
        explained = {item for each in upstream for item in watch.writes[each]}
        wrong += [f"{name} reads {item}" for item in watch.reads[name] & written - explained]
        wrong += [f"{name} uses {each}" for each in watch.used[name] - asset.required_resource_keys]
        is_report = table or name.endswith("standing")
        others = [item for item in watch.writes[name] if item != ("warehouse", table)]
        wrong += [f"{name} writes {item}" for item in others if is_report or item[0] == "warehouse"]
    assert not wrong, "\n".join(wrong)
    assert ("warehouse", "battles") in watch.reads["arena/ratings"] and ("ledger", "seats") in watch.writes[
        "contest/verdict"
    ]
    assert {item for store, item in written if store == "warehouse"} >= set(TABLES) - {
        "latency_profiles",
        "classified_replies",
        "tuning_trials",
    }
