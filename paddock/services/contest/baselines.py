"""A release or a checkout of an engine as a baseline, with the torch that its own files ask for."""

from pathlib import Path

from paddock.adapters.building.checkouts import Checkout
from paddock.adapters.building.releases import pinned_version
from paddock.adapters.engines.server import Server
from paddock.adapters.servers import SERVERS, USUAL, server_of
from paddock.domain.engine import Baseline
from paddock.domain.errors import Refused
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.patch.tree import Edits
from paddock.services.platform import Platform


def with_release(baseline: Baseline, server: Server, version: str) -> Baseline:
    if (server.name, version) != (baseline.server, baseline.release):
        return server.releases.baseline(version).but(profile=baseline.profile)
    if baseline.source_sha256 and not baseline.edits:
        return baseline
    return baseline.but(source_sha256=server.releases.archive_hash(version), edits=None)


def server_in(checkout: Checkout) -> Server:
    if server := next((each for each in SERVERS.values() if checkout.holds(each.tree)), None):
        return server
    titles = " or ".join(each.title for each in SERVERS.values())
    folders = " or ".join(each.tree.folder for each in SERVERS.values())
    raise Refused(
        f"{checkout.folder} is not a git checkout of {titles}. Name the folder that holds .git and {folders}."
    )


def read_checkout(cache: Path, baseline: Baseline, checkout: Checkout) -> tuple[Baseline, Edits]:
    """The checkout's release, and its edits."""
    server = server_in(checkout)
    release = with_release(baseline, server, checkout.release() or server.releases.pinned)
    return release, checkout.edits(server.tree, server.releases.source(cache, release), release.release)


def with_edits(platform: Platform, release: Baseline, edits: Edits) -> Baseline:
    return release.but(edits=platform.objects.save(PatchedFiles(files=edits))) if edits else release


def with_archive(baseline: Baseline) -> Baseline:
    pinned = baseline.source_sha256 or server_of(baseline).releases.archive_hash(baseline.release)
    return baseline.but(source_sha256=pinned)


def with_own_torch(cache: Path, baseline: Baseline, edits: Edits) -> Baseline:
    """The release that Paddock's own pin of torch is for is not downloaded for this."""
    if (baseline.server, baseline.release) == (USUAL.name, USUAL.releases.pinned) and not baseline.edits:
        return baseline.but(torch=pinned_version("torch"))
    baseline = with_archive(baseline)
    return baseline.but(torch=server_of(baseline).build(cache, baseline, edits).torch())
