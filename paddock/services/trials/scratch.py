"""A campaign in a home of its own, which is thrown away. Nothing done there is ranked or kept."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paddock.adapters.images.layers import write_layer
from paddock.adapters.ledger import patches, reservations
from paddock.domain.contest.bundle import CampaignBundle
from paddock.domain.contest.manifest import Admission
from paddock.domain.contest.records import Campaign, Patch
from paddock.domain.errors import Refused
from paddock.domain.frozen import sha256
from paddock.domain.scheduling.plan import Work
from paddock.domain.workload import Pool
from paddock.services.contest import intake
from paddock.services.contest.campaigns import open_campaign
from paddock.services.contest.engines import cannot_run
from paddock.services.contest.submissions import Received, submit
from paddock.services.devices import devices_of_round
from paddock.services.exclusive_use import alone
from paddock.services.platform import Guest, Platform
from paddock.services.scheduling import work
from paddock.services.scheduling.backlog import engines_in_use


@contextmanager
def scratch_campaign(
    host: Platform, job: str, bundle: CampaignBundle, pool: Pool
) -> Iterator[tuple[Platform, Campaign]]:
    manifest = bundle.manifest.but(
        deadline=None,
        workload=bundle.manifest.workload.but(sha256=sha256(pool.canonical()), private=False),
        admission=Admission(attempts_per_submitter=1000),
    )
    if host.site.local:
        # A cluster's campaign is tried on the wheel of the same release.
        manifest = manifest.but(baseline=manifest.baseline.but(image=None))
    if problem := cannot_run(host, manifest):
        raise Refused(problem)
    gpus = manifest.engine.gpus
    # It takes the host's device, so that it neither disturbs a round nor is disturbed by one.
    with (
        work.holding(host, Work(job), gpus=gpus),
        alone(host),
        tempfile.TemporaryDirectory(prefix=f"paddock-{job}-") as root,
    ):
        if host.layout.shared_gpu:
            _pause_rounds(host)
        scratch = Guest(host, Path(root), devices_of_round(host, job, gpus))
        scratch.objects.save(bundle.promoted_files)
        layers = [scratch.objects.path(scratch.objects.put(layer)) for layer in bundle.promoted_layers]
        if layers and manifest.baseline != bundle.manifest.baseline:
            files = {
                path: None if text is None else text.encode() for path, text in bundle.promoted_files.files.items()
            }
            write_layer(files, (layers := [Path(root, "promoted.tar")])[0])
        campaign = open_campaign(scratch, manifest, pool, layers)
        with work.holding(scratch, Work(job)):
            try:
                yield scratch, campaign
            finally:
                scratch.engines.reap(keep=())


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
