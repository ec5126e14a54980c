"""A home of its own for unranked work, and a campaign in one."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from paddock.adapters.clock import now
from paddock.adapters.images.layers import TREE, layer_chunks
from paddock.adapters.ledger import leases, patches, reservations
from paddock.adapters.servers import server_of
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.manifest import Admission
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.scheduling.devices import CPU
from paddock.domain.scheduling.plan import Work
from paddock.domain.workload import Pool
from paddock.services.contest import intake
from paddock.services.contest.bundles import require_within_the_tree
from paddock.services.contest.campaigns import open_campaign
from paddock.services.contest.engines import cannot_run, too_few_gpus
from paddock.services.contest.submissions import Received, submit
from paddock.services.devices import devices_of_round
from paddock.services.exclusive_use import alone, between_measurements
from paddock.services.platform import Guest, Platform
from paddock.services.scheduling import work
from paddock.services.scheduling.backlog import engines_in_use

WARM_TERM = timedelta(minutes=10)


@contextmanager
def guest_home(
    host: Platform, job: str, gpus: int, *, timed: bool = True, folder: Path | None = None, stays: Collection[str] = ()
) -> Iterator[Platform]:
    """A home for engines of its own, on the host's device, so that it neither disturbs a round nor is disturbed.

    Guests that are not `timed` can share a CPU, and one that needs no `gpus` takes nothing. Only a named `folder` is
    kept. The engines of the owners that `stays` holds at the end are left frozen there, for `WARM_TERM`.
    """
    with ExitStack() as held:
        if problem := too_few_gpus(host, gpus):
            raise Refused(problem)
        if gpus and (timed or host.site.has_gpus):
            held.enter_context(work.holding(host, Work(job), gpus=gpus))
        if gpus:
            held.enter_context(alone(host) if timed else between_measurements(host))
            if host.layout.shared_gpu:
                _pause_rounds(host)
        root = folder or Path(held.enter_context(tempfile.TemporaryDirectory(prefix=f"paddock-{job}-")))
        guest = Guest(host, root, devices_of_round(host, job, gpus) if gpus else (CPU,))
        try:
            with work.renewing(guest, None):
                yield guest
        finally:
            if gpus:
                guest.engines.reap(keep=stays)
            with guest.ledger.write() as db:
                for lease in leases.every(db):
                    leases.update(db, lease.engine_id, expires_at=now() + WARM_TERM)


@contextmanager
def scratch_campaign(
    host: Platform, job: str, bundle: CampaignBundle, pool: Pool, *, keeps_evidence: bool = False
) -> Iterator[tuple[Platform, Campaign]]:
    require_within_the_tree(bundle)
    manifest = bundle.manifest.but(
        deadline=None,
        workload=bundle.manifest.workload.but(sha256=sha256(pool.canonical()), private=False),
        admission=Admission(attempts_per_submitter=1000),
        chain=None,
    )
    if host.site.local:
        # A cluster's campaign is tried on the wheel of the same release.
        manifest = manifest.but(baseline=manifest.baseline.but(image=None))
        host = host.on_its_cpu() if manifest.baseline.profile == "cpu" and host.site.has_gpus else host
    if problem := cannot_run(host, manifest):
        raise Refused(problem)
    with guest_home(host, job, manifest.engine.gpus) as scratch:
        if keeps_evidence:
            scratch.objects = host.objects
        for changed in (bundle.baseline_edits, bundle.promoted_files):
            scratch.objects.save(changed)
        contents = bundle.promoted_layers
        if contents and manifest.baseline != bundle.manifest.baseline:
            contents = (
                b"".join(
                    layer_chunks(server_of(manifest.baseline).tree.package_files(bundle.promoted_files.files), TREE)
                ),
            )
        layers = [scratch.home.root / f"promoted-{number}.tar" for number in range(len(contents))]
        for layer, content in zip(layers, contents, strict=True):
            layer.write_bytes(content)
        yield scratch, open_campaign(scratch, manifest, pool, layers)


def _pause_rounds(host: Platform) -> None:
    """Frees an open round's part of the GPU. Its next step starts its engines again."""
    with host.ledger.read() as db:
        kept = engines_in_use(db, lambda _: False)
    host.engines.reap(kept)
    with host.ledger.write() as db:
        reservations.keep_only(db, kept)


def gate_and_build(scratch: Platform, campaign: Campaign, received: Received, submitter: str) -> Patch:
    """The patch, which is still pending if it has an image."""
    patch, _ = submit(scratch, received, campaign.name, submitter)
    intake.verify_artifact(scratch, patch.id)
    intake.patch_source(scratch, patch.id)
    intake.build_image(scratch, patch.id)
    with scratch.ledger.read() as db:
        return patches.get(db, patch.id)
