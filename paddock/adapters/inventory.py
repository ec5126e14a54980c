"""What a file or a folder held when it was made, by which damage to it is found."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from paddock.adapters.files import file_sha256
from paddock.adapters.processes import this_boot


class Entry(NamedTuple):
    size: int
    modified_ns: int
    sha256: str


class Inventory(BaseModel):
    """A result's files, named from its parent folder. `boot` is the boot in which they were last read."""

    boot: str
    files: dict[str, Entry]

    @classmethod
    def of(cls, result: Path, hashes: Mapping[str, str] | None = None) -> "Inventory":
        """A file whose path within `result` is in `hashes` is not read."""
        files = {}
        for file in _files_of(result):
            found, known = file.stat(), (hashes or {}).get(str(file.relative_to(result)))
            files[str(file.relative_to(result.parent))] = Entry(
                found.st_size, found.st_mtime_ns, known or file_sha256(file)
            )
        return cls(boot=this_boot(), files=files)

    def check(self, result: Path) -> tuple[list[Path], "Inventory"]:
        """The files that are missing or changed, and the inventory to keep if there are none.

        Size and time vouch for a file, but not across a boot: a power cut can keep both and lose the content.
        """
        damaged, files, boot, parent = [], dict(self.files), this_boot(), str(result.parent)
        for name, entry in self.files.items():
            try:
                found = os.stat(f"{parent}/{name}")  # noqa: PTH116 (a Path for each would double the time)
            except (FileNotFoundError, NotADirectoryError):
                damaged.append(result.parent / name)
                continue
            if (found.st_size, found.st_mtime_ns, boot) != (entry.size, entry.modified_ns, self.boot):
                files[name] = entry._replace(modified_ns=found.st_mtime_ns)
                if file_sha256(result.parent / name) != entry.sha256:
                    damaged.append(result.parent / name)
        return damaged, Inventory.model_construct(boot=boot, files=files)


def _files_of(result: Path) -> Iterator[Path]:
    """A result's files, without the locks and notes of nested steps and of the hub's client."""
    for file in [result] if result.is_file() else result.rglob("*"):
        is_note = file.name.startswith(".") and file.suffix in (".done", ".lock", ".draft")
        if not is_note and file.is_file() and ".cache" not in file.parts[len(result.parts) :]:
            yield file
