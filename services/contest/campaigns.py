"""Opening and closing campaigns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from domain.contest.manifest import Manifest
from domain.contest.records import Campaign
from domain.contest.workload import MAX_WORKLOAD_BYTES, Pool, read_workload
from domain.errors import Refused
from domain.frozen import sha256
from domain.settings_file import read_toml, validate
from resources import git
from resources.baseline.source import archive_hash, pinned_version
from resources.clock import now
from resources.files import read_given
from resources.hub import Weights
from resources.ledger import campaigns
from services.platform import Platform

MAX_MANIFEST_BYTES = 1_000_000


def read_manifest(file: Path, workload: Path | None = None, name: str | None = None) -> tuple[Manifest, Pool]:
    """Checks all that needs no download. `workload` and `name` replace the file's own."""
    values = read_toml(read_given(file, MAX_MANIFEST_BYTES), str(file))
    section = _section(values, "workload", file)
    listed = section.pop("file", None)
    if workload is None:
        if not isinstance(listed, str):
            raise Refused(f"{file}: workload.file is missing. Name a JSON Lines file there, or give --workload.")
        workload = file.parent / listed
    pool = read_workload(read_given(workload, MAX_WORKLOAD_BYTES), str(workload))
    pool_hash = sha256(pool.canonical())
    if section.get("sha256", pool_hash) != pool_hash:
        raise Refused(f"{file}: workload.sha256 is not that of the prompts in {workload}, which is {pool_hash}.")
    values["workload"] = {**section, "sha256": pool_hash}
    pins = {package: pinned_version(package) for package in ("vllm", "torch")}
    values["baseline"] = {**pins, **_section(values, "baseline", file)}
    manifest = validate(Manifest, values if name is None else {**values, "name": name}, str(file))
    if len(pool.prompts) < (needed := manifest.workload.prompts_per_round):
        raise Refused(
            f"{workload} holds {len(pool.prompts)} different prompts, and a round draws {needed}. "
            "Add prompts, or lower workload.prompts_per_round."
        )
    return manifest, pool


def open_campaign(platform: Platform, manifest: Manifest, pool: Pool) -> Campaign:
    """Pins what the manifest left open, builds the baseline, and freezes the rules. Repeating it changes nothing."""
    manifest = _pinned(platform, manifest)
    manifest_hash = sha256(manifest.canonical())
    with platform.ledger.read() as db:
        if existing := campaigns.find(db, manifest.name):
            return _if_same(existing, manifest_hash)
    if manifest.deadline and manifest.deadline < now():
        raise Refused(f"The deadline, {manifest.deadline:%Y-%m-%d %H:%M} UTC, has passed. Set a later one.")
    _check_lengths(pool, platform.hub.weights(manifest.model.repo, manifest.model.revision), manifest)
    build = platform.baseline(manifest)
    layer = build.layer()
    build.bytecode()
    labels = {f"paddock.baseline.{key}": value for key, value in manifest.baseline.model_dump().items()}
    campaign = Campaign(
        name=manifest.name,
        manifest=manifest,
        manifest_hash=manifest_hash,
        baseline_image=platform.registry.push_base(layer, labels, f"{manifest.name}-baseline"),
        opened_at=now(),
    )
    platform.objects.save(pool)
    with platform.ledger.write() as db:
        if existing := campaigns.find(db, manifest.name):
            return _if_same(existing, manifest_hash)
        campaigns.add(db, campaign)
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
    candidates = [campaign for campaign in list_campaigns(platform) if campaign.is_open(now())]
    if not candidates:
        raise Refused("No campaign is open. Open one with `paddock campaign create`.")
    if len(candidates) > 1:
        raise Refused(f"Several campaigns are open: {', '.join(c.name for c in candidates)}. Name one.")
    return candidates[0]


def check_out_source(platform: Platform, name: str, folder: Path) -> None:
    manifest = choose_campaign(platform, name).manifest
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} exists already. Name a new or empty folder.")
    message = f"vLLM {manifest.baseline.vllm}, the baseline of {name}"
    git.make_checkout(platform.baseline(manifest).source(), folder, message)


def _section(values: Mapping[str, Any], name: str, file: Path) -> dict[str, Any]:
    if not isinstance(section := values.get(name, {}), dict):
        raise Refused(f"{file}: {name} must be a table, under a line [{name}].")
    return dict(section)


def _pinned(platform: Platform, manifest: Manifest) -> Manifest:
    baseline, model = manifest.baseline, manifest.model
    baseline = baseline.model_copy(update={"source_sha256": baseline.source_sha256 or archive_hash(baseline.vllm)})
    model = model.model_copy(update={"revision": platform.hub.pin(model.repo, model.revision)})
    return manifest.model_copy(update={"baseline": baseline, "model": model})


def _if_same(existing: Campaign, manifest_hash: str) -> Campaign:
    if existing.manifest_hash != manifest_hash:
        raise Refused(f"A campaign named {existing.name} exists, and its rules are frozen. Give another --name.")
    if not existing.is_open(now()):
        raise Refused(f"The campaign {existing.name} has ended, and cannot be opened again. Give another --name.")
    return existing


def _check_lengths(pool: Pool, weights: Weights, manifest: Manifest) -> None:
    for prompt, length in zip(pool.prompts, weights.count_tokens([p.text for p in pool.prompts]), strict=False):
        if length > manifest.prompt_room:
            raise Refused(
                f"The prompt on line {prompt.line} of the workload has {length} tokens, and there is room for "
                f"{manifest.prompt_room}. Shorten it, or raise engine.max_model_len."
            )
