"""The source of a baseline that differs from its release, by promoted patches or a checkout's edits."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from paddock.adapters.cache import once
from paddock.adapters.files import link_or_copy


def promoted_tree(release: Path, key: str, files: Mapping[str, str | None]) -> Path:
    """The release with these files changed, or deleted where they are None. `key` is a hash of them."""
    folder = release.with_name(f"{release.name}-{key[:16]}")

    def build() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(release, folder, symlinks=True, copy_function=link_or_copy)
        # Each is a link to the release's own file, which writing to it would change.
        for file in filter(Path.is_file, (folder / path for path in files)):
            file.unlink()
        for path, text in files.items():
            if text is not None:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(text.encode())

    return once(folder, build)
