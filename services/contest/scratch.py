"""A campaign in a home of its own, which is thrown away. Nothing done there is ranked or kept."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from domain.contest.kit import Kit
from domain.contest.manifest import Admission
from domain.contest.records import Campaign, Patch
from domain.contest.workload import Pool
from domain.frozen import sha256
from domain.plan import Work
from resources.home import Home
from resources.ledger import patches
from services import work
from services.contest import intake
from services.contest.campaigns import open_campaign
from services.contest.submissions import Received, submit
from services.platform import Platform
from services.quiet import alone


@contextmanager
def scratch_campaign(host: Platform, job: str, kit: Kit, pool: Pool) -> Iterator[tuple[Platform, Campaign]]:
    # It takes the host's device, so that it neither disturbs a round nor is disturbed by one.
    with work.holding(host, Work(job)), alone(host), tempfile.TemporaryDirectory(prefix=f"paddock-{job}-") as root:
        with suppress(FileNotFoundError):
            shutil.copy(host.home.root / "paddock.toml", root)
        scratch = Platform(Home(Path(root), host.home.cache))
        scratch.objects.save(kit.promoted_files)
        layers = [scratch.objects.path(scratch.objects.put(layer)) for layer in kit.promoted_layers]
        manifest = kit.manifest.but(
            deadline=None,
            workload=kit.manifest.workload.but(sha256=sha256(pool.canonical()), private=False),
            admission=Admission(attempts_per_submitter=1000),
        )
        campaign = open_campaign(scratch, manifest, pool, layers)
        with work.holding(scratch, Work(job)):
            try:
                yield scratch, campaign
            finally:
                scratch.engines.reap(keep=())


def gate_and_build(scratch: Platform, campaign: Campaign, received: Received, submitter: str) -> Patch:
    """The patch, which is still pending if it has an image."""
    patch, _ = submit(scratch, received, campaign.name, submitter)
    intake.verify_artifact(scratch, patch.id)
    intake.patch_source(scratch, patch.id)
    intake.build_image(scratch, patch.id)
    with scratch.ledger.read() as db:
        return patches.get(db, patch.id)
