"""vLLM's official source archive, from the package index."""

import logging
import os
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from paddock.adapters.cache import once
from paddock.adapters.files import file_sha256
from paddock.domain.engine import Baseline
from paddock.domain.errors import PlatformFault, Refused

log = logging.getLogger("paddock")

KNOWN_ARCHIVES = {"0.31.0": "dde46f1efbe846e5bd0c5c4ec6ec71842c42254c7ff3d9bebb2a57028715d380"}


def pinned_version(package: str) -> str:
    """From the `engine` extra in pyproject.toml."""
    pins = (line.partition(";")[0].strip().partition("==") for line in requires("paddock") or [])
    return next(version for name, _, version in pins if name == package)


def pinned_baseline() -> Baseline:
    version = pinned_version("vllm")
    return Baseline(vllm=version, torch=pinned_version("torch"), source_sha256=archive_hash(version))


def archive_hash(version: str) -> str:
    if version in KNOWN_ARCHIVES:
        return KNOWN_ARCHIVES[version]
    return find_archive(version)


def find_archive(version: str) -> str:
    """The hash that the package index gives for a release's source archive."""
    with _archive(version) as (_, archive):
        return str(archive.digests["sha256"])


def source_folder(cache: Path, baseline: Baseline) -> Path:
    return cache / "sources" / f"vllm-{baseline.vllm}-{(baseline.source_sha256 or '')[:16]}"


def source_tree(cache: Path, baseline: Baseline) -> Path:
    folder = source_folder(cache, baseline)

    def download() -> None:
        log.info("Downloading the source of vLLM %s", baseline.vllm)
        file = folder.with_name(folder.name + ".tar.gz")
        with _archive(baseline.vllm) as (index, archive):
            index.download_package(archive, file, verify=False, timeout=120)
        try:
            if (found := file_sha256(file)) != baseline.source_sha256:
                raise Refused(
                    f"The archive of vLLM {baseline.vllm} has the SHA-256 {found}, "
                    f"but the campaign pins {baseline.source_sha256}."
                )
            shutil.rmtree(folder, ignore_errors=True)
            with tarfile.open(file) as tar:
                tar.extractall(folder, filter=_without_top_folder)
        finally:
            file.unlink()

    return once(folder, download)


def _without_top_folder(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
    name = member.name.partition("/")[2]
    return tarfile.data_filter(member.replace(name=name), target) if name else None


@contextmanager
def _archive(version: str) -> Iterator[tuple[Any, Any]]:
    import pypi_simple

    try:
        with pypi_simple.PyPISimple(os.environ.get("PIP_INDEX_URL") or pypi_simple.PYPI_SIMPLE_ENDPOINT) as index:
            packages = index.get_project_page("vllm", timeout=120).packages
            archive = next((p for p in packages if p.version == version and p.package_type == "sdist"), None)
            if archive is None:
                raise Refused(f"The package index has no source archive of vLLM {version}.")
            yield index, archive
    except (OSError, pypi_simple.NoSuchProjectError) as error:
        raise PlatformFault(f"Cannot get vLLM {version} from the package index: {error}") from error
