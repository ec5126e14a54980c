"""The gates that read what a submitter wrote. They run in a limited child process, and need no ledger."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from paddock.adapters import git
from paddock.adapters.limited_process import is_out_of_memory
from paddock.domain.checks import Check
from paddock.domain.engine import Engine
from paddock.domain.errors import Refused
from paddock.domain.overrides import Allowed, Overrides, check_overrides
from paddock.domain.patch.diff import FileDiff, read_patch, without_strays
from paddock.domain.patch.entry import split_entry
from paddock.domain.patch.paths import Paths, check_allowed, check_kinds, place_all
from paddock.domain.patch.source import Change, check_syntax, fingerprint
from paddock.domain.patch.surface import check_surface
from paddock.domain.patch.tree import Tree
from paddock.domain.text import decode, printable

Evidence = dict[str, Any]


def failed(gate: str, refusal: object, **evidence: str) -> Check:
    return Check(name=gate, passed=False, reason=printable(str(refusal))[:2000], evidence=evidence)


@dataclass
class CodeGates:
    """Each gate is a method that returns its evidence, or raises `Refused`. It relies on those before it."""

    data: bytes
    layout: Tree
    tree: Path
    paths: Paths
    settings: Mapping[str, Allowed]
    engine: Engine

    def run(self, gates: Sequence[str]) -> Iterator[Check | list[Change]]:
        """Yields each gate's check for as long as the next can run, and the changes once the patch applies."""
        for gate in gates:
            try:
                evidence = getattr(self, f"_{gate}")()
            except Refused as refusal:
                if is_out_of_memory(refusal):
                    raise MemoryError from None
                yield failed(gate, refusal)
                # A patch that breaks the surface is still told its fingerprint.
                if gate == "surface":
                    continue
                return
            if gate == "applies":
                yield self.changes
            yield Check(name=gate, passed=True, evidence=evidence)

    @cached_property
    def changes(self) -> list[Change]:
        before: dict[str, str | None] = {}
        after: dict[str, str | None] = {}
        for path in dict.fromkeys(path for file in self._files for path in file.paths):
            if (self.tree / path).is_dir():
                raise Refused(f"{path} does not apply: in the baseline it is a folder.")
            before[path] = after[path] = self._read(path)
        # A series from `git format-patch` may change one file several times.
        for _, files in groupby(self._files, key=lambda file: file.commit):
            parent = dict(after)
            for file in files:
                try:
                    self._apply(file, after, parent)
                except Refused:
                    if self._is_applied(file, after):
                        raise Refused(
                            f"{file.path} does not apply: the baseline has this change already. "
                            "The patch is applied already, or reversed."
                        ) from None
                    raise
        for path in (path for path, text in after.items() if text is not None):
            for folder in map(str, Path(path).parents):
                if after.get(folder) is not None or (self.tree / folder).is_file():
                    raise Refused(f"{path} does not apply: {folder} is a file, and cannot be a folder too.")
        return [Change(path, before[path], after[path]) for path in sorted(after) if before[path] != after[path]]

    def _format(self) -> Evidence:
        return {"files": len(self._files), "hunks": sum(len(file.hunks) for file in self._files)}

    def _file_kinds(self) -> Evidence:
        check_kinds(self._files, self.layout)
        return {"new": sum(f.old is None for f in self._files), "deleted": sum(f.new is None for f in self._files)}

    def _paths(self) -> Evidence:
        paths = sorted({path for file in self._files for path in file.paths})
        if len({file.commit for file in self._files}) > 1:
            # A series is judged by its net change. If it does not apply, the next gate says so.
            with suppress(Refused):
                copied = {str(file.old) for file in self._files if file.copied}
                paths = sorted({change.path for change in self.changes} | copied)
        check_allowed(paths, self.paths, self.layout)
        return {"paths": paths, **({"settings": str(self._overrides)} if self._overrides else {})}

    def _applies(self) -> Evidence:
        if self._files and not self.changes:
            raise Refused("The patch applies, but leaves every file as it was.")
        if self._overrides and not self._overrides.changes(self.engine):
            raise Refused(f"The settings change nothing: the baseline runs with {self._overrides} already.")
        signs = [line[0] for file in self._files for hunk in file.hunks for line in hunk.lines]
        return {"lines_added": signs.count("+"), "lines_removed": signs.count("-")}

    def _syntax(self) -> Evidence:
        check_syntax(self.changes)
        return {"files_parsed": sum(c.after is not None and c.path.endswith((".py", ".json")) for c in self.changes)}

    def _surface(self) -> Evidence:
        check_surface(self.changes, self.layout, self._read, self.paths.public)
        return {"modules_compared": sum(change.path.endswith(".py") for change in self.changes)}

    def _unique(self) -> Evidence:
        """Only the fingerprint. Whether it is taken is in the ledger."""
        return {"fingerprint": fingerprint(self.changes, str(self._overrides))}

    @cached_property
    def _files(self) -> list[FileDiff]:
        files = read_patch(self.data) if split_entry(self.data)[1] else ()
        placed = place_all(files, self.layout, self._exists, lambda: self._folders_with(files), self._fits)
        return without_strays(placed)

    def _folders_with(self, files: Sequence[FileDiff]) -> list[str]:
        """The folders at or above any file that has the name of the patch's first."""
        wanted = next((re.split(r"[/\\]", file.old)[-1] for file in files if file.old), None)
        walks = (os.walk(self.tree / top) for top in self.layout.sources if wanted)
        own = (Path(at, "any").relative_to(self.tree) for walk in walks for at, _, names in walk if wanted in names)
        return sorted({self.layout.folder.rstrip("/"), *(str(folder) for path in own for folder in path.parents[:-1])})

    def _fits(self, file: FileDiff) -> bool:
        return not file.old or all(hunk.fits(self._read(file.old) or "") for hunk in file.hunks)

    @cached_property
    def _overrides(self) -> Overrides:
        return check_overrides(split_entry(self.data)[0], self.settings)

    def _exists(self, path: str) -> bool:
        return os.path.lexists(self.tree / path)

    def _read(self, path: str) -> str | None:
        file = self.tree / path
        return decode(file.read_bytes(), path) if self._exists(path) and file.is_file() else None

    @staticmethod
    def _is_applied(file: FileDiff, tree: dict[str, str | None]) -> bool:
        if file.new is None or (text := tree[file.new]) is None or not file.hunks:
            return False
        with suppress(Refused):
            undone = git.apply_hunks(file.new, text, [hunk.reversed() for hunk in file.hunks])
            return file.old is not None or not undone
        return False

    @staticmethod
    def _apply(file: FileDiff, tree: dict[str, str | None], parent: dict[str, str | None]) -> None:
        # git copies a file as it was before the commit, even if that commit changes it too.
        old = "" if file.old is None else (parent if file.copied else tree)[file.old]
        if old is None:
            raise Refused(f"{file.old} does not apply: the baseline has no such file.")
        if file.new is not None and file.new != file.old and tree[file.new] is not None:
            raise Refused(f"{file.new} does not apply: the patch creates it, but it exists already.")
        new = git.apply_hunks(file.path, old, file.hunks)
        if file.new is None and new:
            raise Refused(f"{file.old} does not apply: the patch deletes it, but not all of its lines.")
        if file.old is not None and not file.copied:
            tree[file.old] = None
        if file.new is not None:
            tree[file.new] = new
