"""Opening and closing campaigns."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from paddock.adapters.building.checkouts import Checkout
from paddock.adapters.building.releases import pinned_version
from paddock.adapters.clock import now
from paddock.adapters.engines.server import Server
from paddock.adapters.files import read_given
from paddock.adapters.home import Home
from paddock.adapters.ledger import campaigns
from paddock.adapters.model_folders import as_model
from paddock.adapters.servers import SERVERS, USUAL, server_of
from paddock.domain.contest.manifest import Manifest, Model
from paddock.domain.contest.records import Campaign, only_open
from paddock.domain.engine import EngineProfile
from paddock.domain.errors import PaddockError, Refused
from paddock.domain.frozen import Frozen, sha256
from paddock.domain.overrides import Overrides
from paddock.domain.patch.tree import Edits
from paddock.domain.settings_file import read_toml, validate
from paddock.domain.traffic.formats import GivenWorkload, WorkloadFile
from paddock.domain.traffic.rules import TrafficRules
from paddock.domain.workload import Pool
from paddock.judge.audit.findings import AuditRules
from paddock.judge.pool import require_a_fit
from paddock.judge.rules import GPU_CLIENTS, GPU_STRETCH_FACTOR
from paddock.services.contest.baselines import read_checkout, server_in, with_archive, with_edits, with_own_torch
from paddock.services.contest.engines import cannot_run, model_folder
from paddock.services.contest.memory import require_fit
from paddock.services.contest.pools import pool_of_traffic, read_pool, read_requests, require_variety
from paddock.services.contest.promotion import promoted_layers
from paddock.services.platform import Platform

log = logging.getLogger("paddock")

MAX_MANIFEST_BYTES = 1_000_000
_OF_A_RELEASE = {*SERVERS, "source_sha256", "edits", "image"}
# Settings that stored rules may hold, and that no launch uses.
_RETIRED = {
    "traffic.window": "each level is one unbroken stretch, whose length workload.prompts_per_round can set",
    "timing.looks": "the interval is looked at after every launch",
    "timing.max_drift": "a drift widens the interval",
    "scoring.launch_sd": "every interval covers the variation between launches",
    "scoring.widen_to_spread": "every interval covers the variation between launches",
}


class _Replay(Frozen):
    """The sections that say how traffic is read. The rest of a manifest holds the hash of what was read."""

    model_config = ConfigDict(extra="ignore")

    model: Model
    traffic: TrafficRules


def read_manifest(file: Path, workload: GivenWorkload | None = None, name: str | None = None) -> tuple[Manifest, Pool]:
    """Checks all that needs no weights. `workload` and `name` replace the file's own."""
    manifest, pool = manifest_of(read_values(file), file, workload, name)
    require_variety(pool, workload or f"The workload of {file}")
    return manifest, pool


def read_values(file: Path) -> dict[str, Any]:
    return read_toml(read_given(file, MAX_MANIFEST_BYTES), str(file))


def manifest_of(
    values: dict[str, Any], file: Path, workload: GivenWorkload | None, name: str | None, *, counts_tokens: bool = True
) -> tuple[Manifest, Pool]:
    """The rules in a file's `values`. The edits of a checkout that they name are stored in the environment's home."""
    if "promoted" in values:
        raise Refused(f"{file}: promoted is not a setting. Use `paddock campaign promote`.")
    section = section_of(values, "workload", file)
    # These say how to read the file. The pool's hash covers what comes of them, so they are no part of the rules.
    listed, reading = section.pop("file", None), (section.pop("time_unit", None), section.pop("columns", {}))
    if workload is None:
        if not isinstance(listed, str):
            raise Refused(f"{file}: workload.file is missing. Name a JSON Lines file there, or give --workload.")
        workload = WorkloadFile(file.parent / listed, *reading)
    elif listed is None and isinstance(workload, Path):
        workload = WorkloadFile(workload, *reading)
    _drop_retired(values, file)
    for key in {"model", "draft"} & values.keys():
        if isinstance(repo := (model := section_of(values, key, file)).get("repo"), str):
            values[key] = model | {"repo": as_model(repo, file.parent)}
    pool = _read_traffic(values, workload, file, counts_tokens)
    pool_hash = sha256(pool.canonical())
    if section.get("sha256", pool_hash) != pool_hash:
        raise Refused(f"{file}: workload.sha256 is not that of the prompts in {workload}, which is {pool_hash}.")
    # Where there is something to win, a patch must not be tuned to the prompts.
    has_prize = "rewards" in values or "fee" in section_of(values, "admission", file)
    values["workload"] = {"private": has_prize, **section, "sha256": pool_hash}
    values.setdefault("audit", {})
    checkout = (stated := section_of(values, "baseline", file)).pop("checkout", None)
    if "edits" in stated or (checkout is not None and (not isinstance(checkout, str) or _OF_A_RELEASE & stated.keys())):
        raise Refused(f"{file}: give baseline.checkout a folder, and leave out {', '.join(sorted(_OF_A_RELEASE))}.")
    if checkout and not (checkout := Checkout.named(str(file.parent / Path(named := checkout).expanduser()))):
        raise Refused(f"{file}: baseline.checkout is {named}, which is not a git checkout.")
    server = server_in(checkout) if checkout else next((SERVERS[n] for n in SERVERS if n in stated), USUAL)
    home = Home.from_environment()
    profile: EngineProfile = "cpu" if stated.get("profile", home.settings().profile) == "cpu" else "cuda"
    pins = {"profile": profile, server.name: server.releases.pinned, "torch": pinned_version("torch")}
    values["baseline"] = pins | stated
    _add_defaults(values, server, profile, file)
    manifest = validate(Manifest, values if name is None else {**values, "name": name}, str(file))
    _require_to_suit(manifest, server, file)
    baseline, cache = manifest.baseline, home.cache
    edits: Edits = {}
    if checkout:
        release, edits = read_checkout(cache, baseline, checkout)
        baseline = with_edits(Platform(), release, edits)
    return manifest.but(baseline=baseline if "torch" in stated else with_own_torch(cache, baseline, edits)), pool


def _add_defaults(values: dict[str, Any], server: Server, profile: EngineProfile, file: Path) -> None:
    """Those that depend on the kind of engine, and on its device."""
    usual, engine = server.usual(profile), section_of(values, "engine", file)
    # Each GPU has a worker of its own.
    workers = gpus if type(gpus := engine.get("gpus")) is int and gpus > 1 else 1
    limits = {"memory_gib": usual.memory_gib * workers, "max_threads": usual.max_threads * workers}
    values["engine"] = usual.model_dump() | limits | engine
    paths = {"allowed": (f"{server.tree.folder}**",), "denied": server.tree.denied}
    values["paths"] = paths | section_of(values, "paths", file)
    # A CPU's stretches are a second of a GPU's work, and do not fill its batch.
    if profile == "cuda" and "prompts_per_round" not in values["workload"]:
        values["workload"].setdefault("stretch_factor", GPU_STRETCH_FACTOR)
        if values["traffic"]["arrivals"] == "clients":
            values["timing"] = {"concurrency": GPU_CLIENTS} | section_of(values, "timing", file)


def _require_to_suit(manifest: Manifest, server: Server, file: Path) -> None:
    manifest.paths.require_within(server.tree, file)
    server.require_settable(Overrides().over(manifest.engine).names, f"{file}: engine")
    server.require_settable(list(manifest.settings), f"{file}: settings", by_entries=True)
    demand, gpus = server.demand_of(manifest.engine, 1), manifest.engine.gpus
    if gpus % (parts := demand.copies * demand.stages):
        raise Refused(f"{file}: engine.flags ask for {parts} GPUs or a multiple of that, and engine.gpus is {gpus}.")


def same_rules(
    platform: Platform, old: Campaign, name: str, workload: GivenWorkload | None = None
) -> tuple[Manifest, Pool]:
    """Another campaign's rules under a new name, with no deadline, and with an audit if it had none."""
    pool = read_pool(workload, old.manifest) if workload else platform.objects.load(Pool, old.manifest.workload.sha256)
    prompts = old.manifest.workload.but(sha256=sha256(pool.canonical()))
    audit = old.manifest.audit or AuditRules()
    values = old.manifest.but(name=name, deadline=None, workload=prompts, audit=audit).model_dump()
    manifest = validate(Manifest, values, "The new campaign")
    require_variety(pool, workload or f"The workload of {old.name}")
    return manifest, pool


def open_campaign(platform: Platform, manifest: Manifest, pool: Pool, layers: Sequence[Path] | None = None) -> Campaign:
    """Pins what the manifest left open, builds the baseline, and freezes the rules. Repeating it changes nothing.

    `layers` are those of the promoted winners, if the platform's own registry lacks them.
    """
    return add_campaign(platform, build_campaign(platform, manifest, pool, layers), pool)


def build_campaign(
    platform: Platform, manifest: Manifest, pool: Pool, layers: Sequence[Path] | None = None
) -> Campaign:
    """All of opening a campaign, but for entering it in the ledger."""
    if problem := cannot_run(platform, manifest):
        raise Refused(problem)
    manifest = _pinned(platform, manifest)
    with platform.ledger.read() as db:
        if existing := campaigns.find(db, manifest.name):
            return _if_same(existing, manifest)
    if manifest.deadline and manifest.deadline < now():
        raise Refused(f"The deadline, {manifest.deadline:%Y-%m-%d %H:%M} UTC, has passed. Set a later one.")
    log.info("Its engine will take %s", require_fit(platform, manifest))
    weights = platform.hub.weights(manifest.model.repo, manifest.model.revision, tensors=False)
    require_a_fit(pool, manifest, weights.vocab_size)
    server = server_of(manifest.baseline)
    for field, why in server.crashes_on(on_gpus=platform.site.has_gpus).items():
        if count := sum(field in each.settings for each in pool.requests):
            raise Refused(f"{count} of the workload's requests have the field {field}, and {why}. Leave it out.")
    with_tools = sum("tools" in each.settings for each in pool.requests)
    has_parser = any(flag.replace("_", "-").startswith("--tool-call-parser") for flag in manifest.engine.flags)
    if with_tools and not has_parser:
        log.warning(
            "Warning: %d of %d requests have tools, and no call is parsed without the flag --tool-call-parser NAME. "
            "vLLM needs --enable-auto-tool-choice too",
            *(with_tools, len(pool.requests)),
        )
    if platform.site.local:
        platform.baseline(manifest).check()
        threading.Thread(target=_download_early, args=(platform, manifest), daemon=True).start()
    unpatched = image = _base_image(platform, manifest, tag := f"{manifest.name}-baseline")
    # In a cluster, the first round's run takes the weights from the hub to the registry.
    if platform.site.local:
        model_folder(platform, manifest)
    for added in promoted_layers(platform, manifest) if layers is None else layers:
        image = platform.registry.append(image, added, tag)
    return Campaign(
        name=manifest.name,
        manifest=manifest,
        manifest_hash=sha256(manifest.canonical()),
        baseline_image=image,
        unpatched_image=unpatched if manifest.promoted else None,
        opened_at=now(),
    )


def add_campaign(platform: Platform, campaign: Campaign, pool: Pool) -> Campaign:
    platform.objects.save(pool)
    with platform.ledger.write() as db:
        if existing := campaigns.find(db, campaign.name):
            return _if_same(existing, campaign.manifest)
        campaigns.add(db, campaign)
        campaigns.add_seed(db, campaign.name, 1)
    return campaign


def close_campaign(platform: Platform, name: str) -> Campaign:
    """No patch is accepted afterwards. Those committed before are still judged."""
    with platform.ledger.write() as db:
        if campaigns.get(db, name).closed_at is None:
            campaigns.update(db, name, closed_at=now())
        return campaigns.get(db, name)


def list_campaigns(platform: Platform) -> list[Campaign]:
    with platform.ledger.read() as db:
        return campaigns.every(db)


def choose_campaign(platform: Platform, name: str | None) -> Campaign:
    """With no name, the only open campaign."""
    if name is not None:
        with platform.ledger.read() as db:
            return campaigns.get(db, name)
    return only_open([campaign for campaign in list_campaigns(platform) if campaign.is_open(now())])


def _download_early(platform: Platform, manifest: Manifest) -> None:
    """Fetches the weights while the baseline is built. A failure shows when they are asked for again."""
    with suppress(PaddockError, OSError):
        model_folder(platform, manifest)


def _base_image(platform: Platform, manifest: Manifest, tag: str) -> str:
    if manifest.baseline.image:
        return platform.registry.adopt_base(manifest.baseline.image, tag)
    build = platform.baseline(manifest)
    layer = build.layer()
    build.bytecode()
    pins = manifest.baseline.model_dump(include={"profile", *SERVERS, "torch", "source_sha256"})
    return platform.registry.push_base(layer, {f"paddock.baseline.{key}": value for key, value in pins.items()}, tag)


def _read_traffic(values: dict[str, Any], workload: GivenWorkload, file: Path, counts_tokens: bool) -> Pool:
    """Fills in `traffic.arrivals`: rates or clients where there are some, and else the workload's own times."""
    section, is_closed = section_of(values, "traffic", file), "concurrency" in section_of(values, "timing", file)

    def sections(arrivals: str) -> _Replay:
        values["traffic"] = {"arrivals": "rate" if section.get("rates") else arrivals, **section}
        return validate(_Replay, values, str(file))

    traffic = read_requests(workload, sections("clients" if is_closed else "trace").traffic)
    found = sections("trace" if traffic.times_s and not is_closed else "clients")
    return pool_of_traffic(traffic, found.traffic, found.model if counts_tokens else None, workload)


def _drop_retired(values: dict[str, Any], source: object) -> None:
    for name, instead in _RETIRED.items():
        section, _, key = name.partition(".")
        if isinstance(values.get(section), dict) and values[section].pop(key, None) is not None:
            log.warning("Warning: %s: %s is left out, since %s.", source, name, instead)


def section_of(values: Mapping[str, Any], name: str, file: Path) -> dict[str, Any]:
    if not isinstance(section := values.get(name, {}), dict):
        raise Refused(f"{file}: {name} must be a table, under a line [{name}].")
    return dict(section)


def _pinned(platform: Platform, manifest: Manifest) -> Manifest:
    def pinned(model: Model) -> Model:
        return model.but(revision=platform.hub.pin(model.repo, model.revision))

    draft = manifest.draft and pinned(manifest.draft)
    return manifest.but(baseline=with_archive(manifest.baseline), model=pinned(manifest.model), draft=draft)


def _if_same(existing: Campaign, manifest: Manifest) -> Campaign:
    if existing.manifest.audit is None and manifest.audit == AuditRules():
        manifest = manifest.but(audit=None)
    if existing.manifest != manifest:
        raise Refused(f"A campaign named {existing.name} exists, and its rules are frozen. Give another --name.")
    if not existing.is_open(now()):
        raise Refused(f"The campaign {existing.name} has ended, and cannot be opened again. Give another --name.")
    return existing
