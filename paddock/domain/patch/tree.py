"""What is where in an engine's source."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Edits = Mapping[str, str | None]
"""The text of each changed file, by its path. None deletes one."""


@dataclass(frozen=True, kw_only=True)
class Tree:
    """The Python `package` lies in the folder `root`. `example` is one of its files, for messages."""

    package: str
    root: str = ""
    example: str
    denied: tuple[str, ...]
    """The API decides what a request asks for, so by default a patch must be faster behind it."""
    kernels: tuple[str, ...] = ()
    """Folders of compiled code, which is built again for a patch."""
    build_files: tuple[str, ...] = ()
    prebuilt: tuple[str, ...] = ()
    """Source that comes compiled with a release, so that an edit to it would reach no engine."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """Paths that no entry may change, with the reason."""
    compiler: str
    """A compiled graph is found by the model's source and settings, so it would hide a change in this folder."""
    flag_class: str
    """The end of the name, or an attribute, of each class whose fields are flags."""
    variable_table: str
    """The dict or the class that lists the environment variables."""

    @property
    def folder(self) -> str:
        return f"{self.root}{self.package}/"

    @property
    def sources(self) -> tuple[str, ...]:
        """The folders that a patch can change."""
        return self.folder, *self.kernels

    @property
    def built(self) -> tuple[str, ...]:
        """All that goes into an engine."""
        return *self.sources, *self.build_files

    def kernel_edits(self, edits: Edits) -> dict[str, str | None]:
        return {path: text for path, text in edits.items() if path.startswith(self.kernels)}

    def package_files(self, edits: Edits) -> dict[str, bytes | None]:
        """Those of the edits that an image holds as they are, by their paths there."""
        own = {path.removeprefix(self.root): text for path, text in edits.items() if path.startswith(self.folder)}
        return {path: None if text is None else text.encode() for path, text in own.items()}
