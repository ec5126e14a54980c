"""An engine's official releases, from the package index."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from paddock.adapters.cache import once
from paddock.adapters.files import file_sha256
from paddock.domain.engine import Baseline
from paddock.domain.errors import PlatformFault, Refused

log = logging.getLogger("paddock")


def pinned_version(package: str) -> str:
    """From the `engine` extra in pyproject.toml."""
    pins = (line.partition(";")[0].strip().partition("==") for line in requires("paddock") or [])
    return next(version for name, _, version in pins if name == package)


def source_folder(cache: Path, baseline: Baseline) -> Path:
    return cache / "sources" / f"{baseline.server}-{baseline.release}-{(baseline.source_sha256 or '')[:16]}"


@dataclass(frozen=True)
class Releases:
    """A release's source is in the archive whose name matches `archive`. `known` are such archives' hashes."""

    project: str
    title: str
    archive: str
    known: Mapping[str, str]
    unpack: Callable[[Path, Path], None]

    @property
    def pinned(self) -> str:
        return pinned_version(self.project)

    def baseline(self, version: str | None = None) -> Baseline:
        version = version or self.pinned
        pins = {"torch": pinned_version("torch"), "source_sha256": self.archive_hash(version)}
        return Baseline.model_validate({self.project: version, **pins})

    def archive_hash(self, version: str) -> str:
        return self.known.get(version) or self.find_archive(version)

    def find_archive(self, version: str) -> str:
        """The hash that the package index gives."""
        with self._archive(version) as (_, archive):
            return str(archive.digests["sha256"])

    def published_at(self, version: str) -> datetime | None:
        """A mirror may not say."""
        with self._archive(version) as (_, archive):
            at: datetime | None = archive.upload_time
        return at

    def source(self, cache: Path, baseline: Baseline) -> Path:
        folder, name = source_folder(cache, baseline), f"{self.title} {baseline.release}"

        def download() -> None:
            log.info("Downloading the source of %s", name)
            file = folder.with_name(folder.name + ".archive")
            with self._archive(baseline.release) as (index, archive):
                index.download_package(archive, file, verify=False, timeout=120)
            try:
                if (found := file_sha256(file)) != baseline.source_sha256:
                    raise Refused(
                        f"The archive of {name} has the SHA-256 {found}, "
                        f"but the campaign pins {baseline.source_sha256}."
                    )
                shutil.rmtree(folder, ignore_errors=True)
                self.unpack(file, folder)
            finally:
                file.unlink()

        return once(folder, download)

    @contextmanager
    def _archive(self, version: str) -> Iterator[tuple[Any, Any]]:
        import pypi_simple

        try:
            with pypi_simple.PyPISimple(os.environ.get("PIP_INDEX_URL") or pypi_simple.PYPI_SIMPLE_ENDPOINT) as index:
                files = index.get_project_page(self.project, timeout=120).packages
                archive = next((f for f in files if f.version == version and re.search(self.archive, f.filename)), None)
                if archive is None:
                    raise Refused(f"The package index has no source archive of {self.title} {version}.")
                yield index, archive
        except (OSError, pypi_simple.NoSuchProjectError) as error:
            raise PlatformFault(f"Cannot get {self.title} {version} from the package index: {error}") from error
