"""Makes two sides of what the user has named, and compares them."""

import logging
import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from paddock.adapters.engines.server import Server
from paddock.adapters.servers import server_of
from paddock.domain.comparison.record import Comparison
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.workload import Pool
from paddock.judge.measuring.rig import Rig
from paddock.judge.measuring.sides import BaselineFailure
from paddock.services.comparing.pairing import KNOWN, Options, Pairing
from paddock.services.comparing.rules import NAME, comparison_rules
from paddock.services.comparing.servers import Running, find_server
from paddock.services.comparing.sides import (
    Built,
    Source,
    build_side,
    is_patch,
    is_url,
    read_settings,
    read_source,
    require_a_side,
    server_named,
)
from paddock.services.contest.engines import Machine, baseline_owner, candidate_owner, cannot_run
from paddock.services.contest.promotion import promoted_changes
from paddock.services.devices import has_spare_cards
from paddock.services.platform import Platform
from paddock.services.traffic import find_model
from paddock.services.trials.keeping import keep
from paddock.services.trials.profiling import with_profile
from paddock.services.trials.scratch import WARM_TERM, guest_home

log = logging.getLogger("paddock")

# The folder in the home where a comparison's engines run, and where a warm one stays.
FOLDER = "comparing"
QUICK_CLIENTS = (1, 8)
KEYS = ("PADDOCK_API_KEY_A", "PADDOCK_API_KEY_B")


def compare(host: Platform, a: str, b: str, options: Options, bundled_rules: Path) -> Comparison:
    with paired(host, a, b, options, bundled_rules) as pair:
        result, reference = pair.measured(options)
        if isinstance(side := pair.sides[0], Built) and (running := pair.guest.engines.running(side.owner, 0)):
            result = result.but(a=result.a.but(log=host.objects.put(running.log().encode())))
        return keep(host, with_profile(result, pair.rig, reference) if options.profile and result.score else result)


@contextmanager
def paired(
    host: Platform, a: str, b: str, options: Options, bundled_rules: Path, *, may_swap: bool = True
) -> Iterator[Pairing]:
    """Builds both sides, and holds their device. If they `may_swap` cards, each gets its own where there are enough."""
    if not (0 < options.margin < 1 and 0 <= (options.budget or 0) < math.inf):
        raise Refused("The margin is a share between 0 and 1, such as 0.05, and the budget a number of seconds.")
    flags, host.trusts_all = {"--flags-a": options.flags_a, "--flags-b": options.flags_b}, options.trust
    for name, (option, text) in zip((a, b), flags.items(), strict=True):
        require_a_side(name)
        if is_url(name) and (text or options.profile):
            raise Refused(f"{option if text else '--profile'} needs an engine that Paddock starts, and not a URL.")
    servers = {at: find_server(name, KEYS[at], options.model) for at, name in enumerate((a, b)) if is_url(name)}
    manifest, pool, is_known = _rules(host, options, bundled_rules, list(servers.values()))
    kinds, settings = list[Server](), list[EngineSettings]()
    for at, (name, (option, text)) in enumerate(zip((a, b), flags.items(), strict=True)):
        usual = kinds[0] if kinds else server_of(manifest.baseline)
        kinds.append(servers[at].server if at in servers else server_named(name, usual))
        settings.append(read_settings(text, option, kinds[at], manifest))
    gpus = 0 if len(servers) == 2 else max(each.gpus for each in settings)
    in_pairs = (
        may_swap and not (servers or options.quick or manifest.timing.chosen_mode) and has_spare_cards(host, 2 * gpus)
    )
    stays, folder = set[str](), host.home.root / FOLDER if gpus and not host.site.has_gpus else None
    with guest_home(host, NAME, gpus * (1 + in_pairs), folder=folder, stays=stays) as guest:
        guest.objects = host.objects
        sources = dict[int, Source]()
        for at, name in enumerate((a, b)):
            if at not in servers:
                patched = None if is_patch(a) else sources.get(0)
                sources[at] = read_source(guest, name, kinds[at], manifest, patched, trust=options.trust)
        sides = [
            servers.get(at) or build_side(guest, name, sources[at], settings[at], manifest, pool)
            for at, name in enumerate((a, b))
        ]
        # A warm engine is taken up again only if it is the very same.
        holder = f"{NAME}-{sha256(repr(sides[0].identity).encode())[:8]}"
        a_owner, owners = baseline_owner(holder), (baseline_owner(holder), candidate_owner(holder, "B"))
        sides = [replace(s, owner=owner) if isinstance(s, Built) else s for s, owner in zip(sides, owners, strict=True)]
        if gpus:
            guest.engines.reap(keep=[a_owner] * options.quick)
        rig = _rig(guest, manifest, pool, sides, is_known, in_pairs)
        rig.as_logged = bool(options.workload) and not servers
        try:
            yield Pairing(guest, rig, guest.layout.contest if in_pairs else ())
        except BaselineFailure as failure:
            raise Refused(failure.kept(host.objects).replace("The baseline", f"A ({sides[0].name})", 1)) from None
        if options.quick and folder and guest.engines.running(a_owner, 0):
            log.info("A stays warm for %d minutes, frozen, for the next --quick", WARM_TERM.total_seconds() / 60)
            stays.add(a_owner)


@contextmanager
def paired_on(host: Platform, campaign: Campaign, margin: float) -> Iterator[Pairing]:
    """The campaign's baseline on both sides, under its rules."""
    manifest, won = campaign.manifest, promoted_changes(host, campaign.manifest)
    if problem := cannot_run(host, manifest):
        raise Refused(problem)
    # A promoted winner's settings become the engine's own, so that a side's can replace them.
    promoted = manifest.promoted and manifest.promoted.but(files=host.objects.save(PatchedFiles(files=won.files)))
    scoring = manifest.scoring.but(margin=margin)
    manifest = manifest.but(engine=won.overrides.applied_to(manifest.engine), promoted=promoted, scoring=scoring)
    with guest_home(host, NAME, manifest.engine.gpus) as guest:
        guest.registry, guest.objects = host.registry, host.objects
        a = Built(guest, campaign.name, campaign.but(manifest=manifest), baseline_owner(NAME), campaign.baseline_image)
        sides, pool = (
            [a, replace(a, owner=candidate_owner(NAME, "B"))],
            host.objects.load(Pool, manifest.workload.sha256),
        )
        yield Pairing(guest, _rig(guest, manifest, pool, sides, is_known=True, in_pairs=False))


def _rules(host: Platform, options: Options, bundled: Path, servers: Sequence[Running]) -> tuple[Manifest, Pool, bool]:
    """The rules and the pool, and whether their model is the one that the sides serve."""
    model = options.model
    if len(servers) == 2 and model:
        try:
            find_model(model, "--model")
        except Refused:
            # It is only the name under which they serve it.
            model = None
    is_known = len(servers) < 2 or bool(model or options.rules)
    manifest, pool = comparison_rules(
        host,
        options.rules or bundled,
        is_bundled=not options.rules,
        model=model,
        workload=options.workload,
        concurrency=options.concurrency,
        counts_tokens=is_known,
    )
    if options.quick and not (options.rules or options.concurrency) and manifest.replay.arrivals == "clients":
        manifest = manifest.but(timing=manifest.timing.but(concurrency=QUICK_CLIENTS))
    return manifest.but(scoring=manifest.scoring.but(margin=options.margin)), pool, is_known


def _rig(
    guest: Platform, manifest: Manifest, pool: Pool, sides: Sequence[Built | Running], is_known: bool, in_pairs: bool
) -> Rig:
    """The judge's rig, whose rules have the model and the context that both sides have."""
    built, servers = [s for s in sides if isinstance(s, Built)], [s for s in sides if isinstance(s, Running)]
    lacking = next((server for server in servers if server.lacks), None)
    if lacking and built:
        raise Refused(
            f"{lacking.name} is not {KNOWN}, since {lacking.lacks}. It can be compared only with another URL."
        )
    contexts = [s.campaign.manifest.engine.max_model_len for s in built] + [s.max_model_len or 2**31 for s in servers]
    context = min(contexts if built else [*contexts, manifest.engine.max_model_len])
    model = built[0].campaign.manifest.model if built else manifest.model
    if not built and is_known:
        model = model.but(revision=guest.hub.pin(model.repo, model.revision))
    manifest = manifest.but(model=model, engine=manifest.engine.but(max_model_len=context))
    a, b = (server.as_any_server() for server in servers) if lacking else sides
    rig = Rig(
        baseline=a,
        candidate=b,
        referee=None if lacking else a,
        rules=manifest,
        pool=pool,
        model=guest.hub.weights(model.repo, model.revision, tensors=False) if is_known else servers[0],
        host=Machine(guest, "whole" if servers or in_pairs else manifest.timing.chosen_mode),
        seed=secrets.token_hex(32),
        as_tokens=a.server is not b.server,
    )
    for side in () if lacking else sides:
        rig.unasked = {
            **rig.unasked,
            **side.server.lacks(on_gpus=side.on_gpus),
            **(side.server.own_ways if rig.as_tokens else {}),
        }
    return rig
