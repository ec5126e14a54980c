"""A git checkout of an engine, or a commit in one, as a release and the files in which it differs from that."""

import re
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.processes import run_tool
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.patch.tree import Tree
from paddock.domain.text import quoted


@dataclass(frozen=True)
class Checkout:
    """With a `ref`, it is that commit. Without, it is the folder's files, committed or not."""

    folder: Path
    ref: str | None = None

    @classmethod
    def named(cls, name: str) -> "Checkout | None":
        """By PATH or PATH@REF, if that path is a folder. Either may hold an @."""
        ways = [(name, None), *((name[: at.start()], name[at.end() :]) for at in re.finditer("@", name))]
        found = (cls(Path(path).expanduser(), ref) for path, ref in ways if path)
        return next((each for each in found if each.folder.is_dir()), None)

    def holds(self, tree: Tree) -> bool:
        return (self.folder / tree.folder / "__init__.py").is_file() and (self.folder / ".git").exists()

    def commit(self) -> str | None:
        """None for files that are in no commit yet."""
        try:
            wanted = f"{'HEAD' if self.ref is None else self.ref}^{{commit}}"
            return self._git("rev-parse", "--verify", "--quiet", "--end-of-options", wanted).strip()
        except PlatformFault:
            if self.ref is None:
                return None
            raise Refused(f"{self.folder} has no commit {quoted(self.ref)}. A shallow clone may lack it.") from None

    def release(self) -> str | None:
        """The one that it was made from, or else the last before its nearest tag."""
        if (metadata := self.folder / "PKG-INFO").is_file() and (
            stated := re.search(rb"^Version: (\d+(\.\d+)+(\.post\d+)?)$", metadata.read_bytes(), re.MULTILINE)
        ):
            return stated[1].decode()
        tag, commit = "", self.commit() or "HEAD"
        with suppress(PlatformFault):
            tag = self._git("describe", "--tags", "--abbrev=0", "--match", "v[0-9]*", commit)
        if released := re.fullmatch(r"v(\d+\.\d+\.\d+(\.post\d+)?)\n", tag):
            return released[1]
        # A main branch is tagged v0.31.1rc0 once 0.31.0 has branched off, and v0.32.0rc1 before 0.32.0 is out.
        coming = re.match(r"v(\d+)\.(\d+)\.(\d+)", tag)
        return f"{coming[1]}.{int(coming[2]) - (coming[3] == '0')}.0" if coming else None

    def edits(self, tree: Tree, release: Path, version: str) -> dict[str, str | None]:
        """The files that go into an engine, and differ from those in the `release`'s source."""
        files = (file for name in tree.built for file in (release / name, *(release / name).rglob("*")))
        theirs = {file.relative_to(release).as_posix(): file.read_bytes() for file in files if file.is_file()}
        own = self._on_disk(tree, set(theirs)) if self.ref is None else self._committed(tree)
        require_buildable(tree, self._since(version, tree.prebuilt), str(self.folder))
        edits: dict[str, str | None] = {}
        # A build writes `_version.py`, so a release has it and a checkout need not.
        for path in sorted((own.keys() | theirs.keys()) - {f"{tree.folder}_version.py"}):
            if own.get(path) != theirs.get(path) and not path.startswith(tree.prebuilt):
                try:
                    edits[path] = own[path].decode() if path in own else None
                except UnicodeDecodeError:
                    if not path.endswith(_PICTURES):
                        raise Refused(
                            f"{self.folder / path} is not text. Only source is built: have git ignore it."
                        ) from None
        return edits

    def _on_disk(self, tree: Tree, known: set[str]) -> dict[str, bytes]:
        listed = self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *tree.built)
        paths = {*listed.split("\0"), *known}
        return {path: (self.folder / path).read_bytes() for path in paths if (self.folder / path).is_file()}

    def _committed(self, tree: Tree) -> dict[str, bytes]:
        commit = str(self.commit())
        present = self._git("ls-tree", "--name-only", commit, "--", *(name.rstrip("/") for name in tree.built))
        if tree.folder.rstrip("/") not in present.splitlines():
            raise Refused(f"{self.folder} has no {tree.folder} at {self.ref}.")
        with tempfile.NamedTemporaryFile() as file:
            self._git("archive", "--format=tar", "-o", file.name, commit, *present.splitlines())
            with tarfile.open(file.name) as tar:
                read = ((each.name, tar.extractfile(each)) for each in tar if each.isfile())
                return {name: content.read() for name, content in read if content}

    def _since(self, version: str, paths: tuple[str, ...]) -> list[str]:
        """The changed files among these, if the release's tag is there to tell."""
        ends = [f"v{version}", *[str(self.commit())] * (self.ref is not None)]
        with suppress(PlatformFault):
            return self._git("diff", "--name-only", "--no-ext-diff", *ends, "--", *paths).splitlines() if paths else []
        return []

    def _git(self, *words: str) -> str:
        # A checkout's own settings can name a program for git to run as it lists the files.
        return run_tool(f"Reading {self.folder}", ["git", "-c", "core.fsmonitor=", *words], self.folder)


# A repository holds these for its docs, and a release may leave them out.
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def require_buildable(tree: Tree, changed: list[str], name: str) -> None:
    if prebuilt := [path for path in changed if path.startswith(tree.prebuilt)]:
        raise Refused(
            f"{name} changes {prebuilt[0]}, which comes compiled with the release, so the change would not be "
            "measured. Serve your own build, and compare its URL."
        )
