"""Where in the baseline a patch lands, and whether it may."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pydantic import Field, field_validator

from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.patch.diff import FileDiff
from paddock.domain.patch.tree import Tree
from paddock.domain.text import listed

Exists = Callable[[str], bool]

_PREFIX = re.compile(r"^[a-z12]/")
_SPECIAL_MODES = {"120000": "a symbolic link", "160000": "a submodule"}
# Compiled code would be loaded without having been parsed, and ".wh." marks a deletion in an image's layer.
_RESERVED = re.compile(r"\.git|\.wh\..*|__pycache__|.*\.(pyc|pyo|pyd|so|pth)", re.IGNORECASE)
_MAX_PATH = 240


class Paths(Frozen):
    """A manifest that leaves these out gets those of its engine's tree."""

    allowed: tuple[str, ...] = Field(default=(), min_length=1)
    denied: tuple[str, ...] = ()
    # Not written while it is empty, so that the hash of a campaign without it stays the same.
    public: tuple[str, ...] = Field(default=(), exclude_if=lambda patterns: not patterns)

    @field_validator("allowed", "denied", "public")
    @classmethod
    def _can_match(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        # A denial that matched nothing would leave its path open, and nobody would notice.
        for pattern in patterns:
            if re.search(r"^[\s#]|^!?\s*$|\\|//|(^|/)\.\.?(/|$)", pattern):
                raise ValueError(f"{pattern!r} can match no path. Write it as in FOLDER/**")
        return patterns

    def require_within(self, tree: Tree, source: object) -> None:
        if any(not pattern.removeprefix("!").startswith(tree.folder) for pattern in self.public):
            raise Refused(f"{source}: paths.public: Name modules by their files, as in {tree.example}.")
        if any(not pattern.startswith(tree.sources) for pattern in self.allowed):
            raise Refused(
                f"{source}: paths.allowed: Only the package and its kernels are built, "
                f"so a pattern must start with {' or '.join(tree.sources)}."
            )


def place_all(
    files: Sequence[FileDiff],
    tree: Tree,
    exists: Exists,
    folders: Callable[[], Iterable[str]],
    fits: Callable[[FileDiff], bool],
) -> list[FileDiff]:
    """Places each file. A patch that was made inside one of the tree's `folders` is moved there, if only one fits."""
    at_root = [place(file, exists) for file in files]
    if any(path.startswith(tree.sources) or _leaves_tree(path) for file in at_root for path in file.paths):
        return at_root

    def found(way: Sequence[FileDiff]) -> int:
        return sum(_is_in(file.old, exists) for file in way if file.old)

    ways = {folder: _inside(folder, files, exists) for folder in folders()}
    if (most := max(map(found, ways.values()), default=0)) <= found(at_root):
        return at_root
    best = [folder for folder, way in ways.items() if found(way) == most]
    fitting = [folder for folder in best if all(map(fits, ways[folder]))] if len(best) > 1 else best
    distinct = {tuple(file.old for file in ways[folder]): folder for folder in reversed(fitting or best)}
    if len(distinct) > 1:
        raise Refused(
            f"{at_root[0].path} could be in any of {listed(sorted(distinct.values()))}. "
            f"Write the patch from the root of the tree, so that its paths start with {tree.folder}."
        )
    return ways[(fitting or best)[0]]


def _inside(folder: str, files: Sequence[FileDiff], exists: Exists) -> list[FileDiff]:
    placed = (place(file, lambda path: exists(f"{folder}/{path}")) for file in files)
    return [replace(f, old=f.old and f"{folder}/{f.old}", new=f.new and f"{folder}/{f.new}") for f in placed]


def place(file: FileDiff, exists: Exists) -> FileDiff:
    """Rewrites a file's names to start at the root of the baseline. A name that leaves the tree stays as it is."""
    if file.from_git:
        old, new = (name and _PREFIX.sub("", name) for name in (file.old, file.new))
        names = {name for name in (old, new) if name}
        # Two names with no move are from `git diff --no-index`, which names files as `diff -u` does.
        if file.renamed or file.copied or len(names) == 1 or any(map(_leaves_tree, names)):
            return replace(file, old=old, new=new)
    old, new = (name and _from_root(name, exists) for name in (file.old, file.new))
    if old and new and not _leaves_tree(new):
        # `diff -u` compares two copies of one file, and only one of them need have its real name.
        old = new = old if not _is_in(new, exists) and _is_in(old, exists) else new
    return replace(file, old=old, new=new)


def check_kinds(files: Sequence[FileDiff], tree: Tree) -> None:
    """Only the text of ordinary files inside the tree may change."""
    for file in files:
        for path in file.paths:
            if _leaves_tree(path):
                raise Refused(f"{path} leaves the source tree. Paths must start at its root, as in {tree.example}.")
            if not _is_plain(path):
                raise Refused(f"{path[:_MAX_PATH]!r} is not a plain path of up to {_MAX_PATH} bytes.")
            if any(_RESERVED.fullmatch(part) for part in path.split("/")):
                raise Refused(f"{path} has a name reserved for compiled code, git or the image. Change source only.")
        for mode in (file.old_mode, file.new_mode):
            if mode in _SPECIAL_MODES:
                raise Refused(f"{file.path} is {_SPECIAL_MODES[mode]}. A patch may change ordinary files only.")
        if file.binary or any("\0" in line for hunk in file.hunks for line in hunk.lines):
            raise Refused(f"{file.path} is binary. A patch may change text only.")
        before = file.old_mode or "100644"
        if file.new is not None and (file.new_mode or before) != before:
            raise Refused(
                f"{file.path} has a mode change, from {before} to {file.new_mode}. "
                "Undo it, or write the patch with `git -c core.fileMode=false diff`."
            )


def check_allowed(changed: Sequence[str], paths: Paths, tree: Tree) -> None:
    """A denial wins."""
    from pathspec import GitIgnoreSpec

    allowed, denied = GitIgnoreSpec.from_lines(paths.allowed), GitIgnoreSpec.from_lines(paths.denied)
    for path in changed:
        if (match := denied.check_file(path)).include and match.index is not None:
            raise Refused(f"{path} is a denied path: it matches {paths.denied[match.index]}.")
        if not allowed.match_file(path):
            raise Refused(f"{path} is outside the allowed paths: {', '.join(paths.allowed)}.")
    for path in changed:
        if why := next((why for fixed, why in tree.fixed.items() if f"{path}/".startswith(f"{fixed}/")), None):
            raise Refused(f"{path} cannot be changed: {why}")


def _leaves_tree(path: str) -> bool:
    return path.startswith("/") or ".." in re.split(r"[/\\]", path)


def _is_plain(path: str) -> bool:
    odd_part = any(part in ("", ".") for part in path.split("/"))
    return path.isprintable() and "\\" not in path and len(path.encode()) <= _MAX_PATH and not odd_part


def _is_in(path: str, exists: Exists) -> bool:
    return _is_plain(path) and not _leaves_tree(path) and exists(path)


def _from_root(name: str, exists: Exists) -> str:
    """Drops the leading folders after which the name follows the baseline's tree furthest."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    if ".." in parts or not 0 < len(parts) < 50:
        return name

    def depth(tail: list[str]) -> int:
        return sum(_is_in("/".join(tail[: end + 1]), exists) for end in range(len(tail)))

    # A checkout is usually named as the package inside it is, so in a tie NAME/NAME/new.py is NAME/new.py.
    tails = (parts[start:] for start in range(len(parts)))
    best = max(tails, key=lambda tail: (depth(tail), tail[:1] != tail[1:2]))
    return "/".join(best) if depth(best) else _PREFIX.sub("", name)
