"""A side of a comparison that runs here: a release, a checkout, a commit or a patch, with its own settings."""

import re
import shlex
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from paddock.adapters.building.build import tree_of
from paddock.adapters.building.checkouts import Checkout, require_buildable
from paddock.adapters.engines.server import Server, flag_value, unless_set
from paddock.adapters.images.layers import write_layer
from paddock.adapters.servers import SERVERS, USUAL, server_of
from paddock.domain.comparison.record import Side
from paddock.domain.contest.manifest import Manifest, Promotion
from paddock.domain.engine import Baseline
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import PlatformFault, Refused, Unbuildable
from paddock.domain.overrides import group_flags, read_overrides, split_words
from paddock.domain.patch.source import PatchedFiles
from paddock.domain.patch.tree import Edits
from paddock.domain.settings_file import validate
from paddock.domain.text import quoted
from paddock.domain.workload import Pool
from paddock.services.contest import engines
from paddock.services.contest.baselines import read_checkout, server_in, with_edits, with_own_torch, with_release
from paddock.services.contest.campaigns import build_campaign
from paddock.services.contest.gates import changed_by
from paddock.services.contest.submissions import receive_file
from paddock.services.contest.trust import BUNDLED_PATCHES
from paddock.services.platform import Platform
from paddock.services.trials.keeping import side_of

_RELEASE = re.compile(rf"(?:({'|'.join(SERVERS)}):)?v?([0-9]+\.[0-9]+(?:\.[0-9a-z]+)+)")


@dataclass(frozen=True)
class Source:
    """A release, and the files in which a checkout, a `commit` or a patch differs from it."""

    release: Baseline
    edits: Edits
    commit: str | None = None


@dataclass(frozen=True)
class Built(engines.Launched):
    """A side's image and settings, held as the baseline of a campaign that is in no ledger."""

    commit: str | None = None

    @property
    def server(self) -> Server:
        return server_of(self.campaign.manifest.baseline)

    @property
    def on_gpus(self) -> bool:
        return self.platform.site.has_gpus

    def with_settings(self, settings: EngineSettings) -> Self:
        return replace(self, campaign=self.campaign.but(manifest=self.campaign.manifest.but(engine=settings)))

    @property
    def described(self) -> Side:
        side = side_of(self.platform, self.name, self.campaign.manifest, self.campaign.baseline_image)
        return side.but(commit=self.commit)

    @property
    def identity(self) -> tuple[str, bytes, bytes]:
        """Equal for sides that would start the very same engine."""
        manifest = self.campaign.manifest
        return self.campaign.baseline_image, manifest.engine.canonical(), manifest.model.canonical()


def is_url(name: str) -> bool:
    return "://" in name


def is_patch(name: str) -> bool:
    return not (is_url(name) or _release(name) or Checkout.named(name))


def require_a_side(name: str) -> None:
    if not (is_url(name) or _release(name) or Checkout.named(name) or (name and Path(name).expanduser().exists())):
        raise Refused(
            f"{quoted(name)} is no release such as 0.31.0 or sglang:1.0.1, no checkout or PATH@REF, no patch and no "
            "http or https URL."
        )


def server_named(name: str, usual: Server) -> Server:
    """A patch is for the `usual` engine, unless its paths are only another's."""
    if release := _release(name):
        return SERVERS[release[1] or USUAL.name]
    if checkout := Checkout.named(name):
        return server_in(checkout)
    text = (receive_file(path).data or b"") if (path := Path(name).expanduser()).is_file() else b""
    paths = b" ".join(re.findall(rb"^\+\+\+ .*", text, re.MULTILINE))
    return next((each for each in (usual, *SERVERS.values()) if each.tree.folder.encode() in paths), usual)


def read_settings(text: str, option: str, server: Server, manifest: Manifest) -> EngineSettings:
    """The rules' settings, as a side's variables and flags replace them. Another engine has only their precision."""
    usual, words = manifest.engine, split_words(text, option)
    if server.name != manifest.baseline.server:
        own = usual.but(flags=server.usual(manifest.baseline.profile).flags, environment={})
        dtype = unless_set(own.but(flags=()), ["--dtype"], flag_value(usual, "--dtype"))
        usual = read_overrides(shlex.join(dtype.flags), option).applied_to(own)
    first = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    groups, values = group_flags(words[first:]), usual.model_dump()
    # Flags that the platform must know of, and the settings that hold them.
    held = dict.fromkeys(server.flags.context, "max_model_len") | dict.fromkeys(server.flags.tensor_parallel, "gpus")
    before = server.demand_of(usual, 1)
    values["gpus"] //= before.copies * before.stages
    for name, *given in groups:
        values |= {held[name]: " ".join(given)} if name in held else {}
        values |= {"remote_code": True} if name == "--trust-remote-code" else {}
    rest = [word for each in groups if each[0] not in {*held, "--trust-remote-code"} for word in each]
    added = read_overrides(shlex.join([*words[:first], *(rest if groups else words[first:])]), option)
    server.require_settable(added.names, option)
    after = server.demand_of(settings := added.applied_to(validate(EngineSettings, values, option)), 1)
    gpus = settings.gpus * after.copies * after.stages
    return settings.but(gpus=gpus, max_threads=settings.max_threads * gpus // usual.gpus or settings.max_threads)


def read_source(
    platform: Platform,
    name: str,
    server: Server,
    manifest: Manifest,
    patched: Source | None = None,
    *,
    trust: bool = False,
) -> Source:
    """A patch is to `patched`, or else to the manifest's baseline, or else to its own engine's pinned release.

    Without `trust`, it refuses a side of which any code would run outside the sandbox.
    """
    source = _read_source(platform, name, server, manifest, patched)
    if trust or not source.edits:
        return source
    if rebuilt := server.build(platform.home.cache, source.release).needs_own_build(source.edits):
        cause = f"changes {rebuilt}, so its build would run outside the sandbox"
    elif (problem := platform.sandbox_problem) and not _is_bundled(name):
        cause = f"needs a sandbox, and {problem} (see `paddock doctor`)"
    else:
        return source
    raise Refused(f"{name} {cause}. If you would run every side's code with your own rights, give --trust.")


def _read_source(platform: Platform, name: str, server: Server, manifest: Manifest, base: Source | None) -> Source:
    if release := _release(name):
        return Source(with_release(manifest.baseline, server, release[2]), {})
    if checkout := Checkout.named(name):
        return Source(*read_checkout(platform.home.cache, manifest.baseline, checkout), checkout.commit())
    if not base or base.release.server != server.name:
        is_its_own = manifest.baseline.server == server.name
        version = manifest.baseline.release if is_its_own else server.releases.pinned
        edits = platform.edits_of(manifest).files if is_its_own else {}
        base = Source(with_release(manifest.baseline, server, version), edits)
    # A pull request's patch may well change tests and docs too. They go into no engine.
    rules = manifest.but(
        baseline=with_edits(platform, base.release, base.edits),
        paths=manifest.paths.but(allowed=("**",), denied=(), public=()),
        settings={},
    )
    files = changed_by(platform, rules, receive_file(Path(name).expanduser()))
    require_buildable(server.tree, list(files), name)
    return Source(base.release, {**base.edits, **{p: files[p] for p in files if p.startswith(server.tree.built)}})


def build_side(
    platform: Platform, name: str, source: Source, settings: EngineSettings, manifest: Manifest, pool: Pool
) -> Built:
    """Most edits are one more layer on their release's image. Those that change the build get a build of their own."""
    server, cache = server_of(source.release), platform.home.cache
    is_own_build = bool(server.build(cache, source.release).needs_own_build(source.edits))
    baseline, layers = with_edits(platform, source.release, source.edits if is_own_build else {}), []
    if baseline != manifest.baseline:
        baseline = with_own_torch(cache, baseline, source.edits if is_own_build else {})
    manifest = manifest.but(baseline=baseline, engine=settings)
    if source.edits and not is_own_build:
        key = platform.objects.save(PatchedFiles(files=source.edits))
        manifest = manifest.but(promoted=Promotion(submission_id=name, image_digest="", files=key))
    if is_own_build:
        try:
            platform.baseline(manifest).check()
            platform.baseline(manifest).layer()
        except (Refused, PlatformFault) as refusal:
            raise Unbuildable(str(refusal)) from None
    with tempfile.TemporaryDirectory() as folder:
        if manifest.promoted:
            layers = [Path(folder, "edits.tar")]
            files = server.tree.package_files(source.edits) | _kernels(platform, name, manifest, source)
            write_layer(files, layers[0], tree_of(baseline))
        campaign = build_campaign(platform, manifest, pool, layers)
    return Built(platform, name, campaign, "", campaign.baseline_image, commit=source.commit)


def _is_bundled(name: str) -> bool:
    return is_patch(name) and receive_file(Path(name).expanduser()).patch_hash in BUNDLED_PATCHES


def _kernels(platform: Platform, name: str, manifest: Manifest, source: Source) -> dict[str, bytes]:
    if not (changed := (build := platform.baseline(manifest)).tree.kernel_edits(source.edits)):
        return {}
    build.check()
    if (built := build.rebuild(changed, sandboxed=not platform.sandbox_problem)).failure:
        raise Unbuildable(f"The kernels of {name} do not build: {built.failure}")
    return dict(built.files)


def _release(name: str) -> re.Match[str] | None:
    return None if Path(name).exists() else _RELEASE.fullmatch(name)
