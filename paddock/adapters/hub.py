"""Models from the hub or a folder: safetensors and tokenizers, and code only where the operator allows it."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from paddock.adapters.cache import hashes_of, once
from paddock.adapters.files import file_sha256, link_or_copy, write_whole
from paddock.adapters.model_folders import CONFIG, require_safetensors
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical, sha256
from paddock.domain.text import printable

if TYPE_CHECKING:
    from huggingface_hub import HfApi

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

log = logging.getLogger("paddock")
_SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja"]
# A model's own code, and the vocabularies that it may read.
CODE = ["*.py", "*.model", "*.tiktoken"]


class Vocabulary(Protocol):
    """What the judge must know of a model to write prompts for it."""

    @property
    def vocab_size(self) -> int: ...

    def tokenizer(self) -> Any: ...


@dataclass(frozen=True)
class Weights:
    folder: Path

    @property
    def vocab_size(self) -> int:
        """A config may leave it to its class's default, as Gemma 3's does. The tokenizer then tells."""
        return int(self.setting("vocab_size") or self.tokenizer().get_vocab_size())

    def setting(self, name: str) -> Any:
        config = json.loads((self.folder / "config.json").read_bytes())
        return (config | (config.get("text_config") or {})).get(name)

    def holding(self, name: str, other: "Weights") -> Path:
        """A folder of links to these files, with the other model's in the subfolder `name`."""
        both = self.folder.with_name(f"{self.folder.name}-with-{other.folder.name}")

        def link() -> None:
            shutil.rmtree(both, ignore_errors=True)
            for source, target in ((self.folder, both), (other.folder, both / name)):
                shutil.copytree(source, target, ignore=shutil.ignore_patterns(".cache"), copy_function=link_or_copy)

        within = {f"{name}/{file}": key for file, key in hashes_of(other.folder).items()}
        return once(both, link, hashes=hashes_of(self.folder) | within)

    def tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        except Exception as error:  # The library raises no narrower kind.
            raise Refused(f"{self.folder / 'tokenizer.json'} cannot be read: {error}.") from None
        tokenizer.no_truncation()
        return tokenizer


@dataclass(frozen=True)
class HubFile:
    repo: str
    commit: str
    name: str
    size: int
    blob_id: str
    sha256: str | None
    """The hub knows it for large files. A small one has only its id in git."""


class Hub:
    def __init__(self, cache: Path, endpoint: str | None = None, *, anonymous: bool = False) -> None:
        """An `anonymous` one sends no token, neither HF_TOKEN nor that of a login."""
        self._root = cache / "models"
        self._endpoint, self.anonymous = endpoint, anonymous
        self._token = False if anonymous else None

    def pin(self, repo: str, revision: str) -> str:
        """The commit that a branch or a tag names now. For a folder, it is a hash of what that holds."""
        if re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        if Path(repo).is_absolute():
            return self._content_of(Path(repo))
        with self._explained(repo, revision):
            return str(self._api().model_info(repo, revision=revision).sha)

    def files(self, repo: str, commit: str) -> list[HubFile]:
        """The files at the top of the repository."""
        from huggingface_hub import RepoFile

        with self._explained(repo, commit):
            return [
                HubFile(repo, commit, entry.path, entry.size, entry.blob_id, entry.lfs.sha256 if entry.lfs else None)
                for entry in self._api().list_repo_tree(repo, revision=commit)
                if isinstance(entry, RepoFile)
            ]

    def first_bytes(self, file: HubFile, count: int) -> bytes:
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

        if not (count := min(count, file.size)):
            return b""
        data = bytearray()
        with self._explained(file.repo, file.commit):
            url = hf_hub_url(file.repo, file.name, revision=file.commit, endpoint=self._endpoint)
            headers = {**build_hf_headers(token=self._token), "Range": f"bytes=0-{count - 1}"}
            with get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=120) as response:
                hf_raise_for_status(response)
                # A mirror may ignore the range, and send the whole file.
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) >= count:
                        return bytes(data[:count])
        raise PlatformFault(f"The hub broke off while sending {printable(file.name)} of {file.repo}.")

    def download(self, file: HubFile, folder: Path) -> Path:
        with self._explained(file.repo, file.commit):
            return Path(self._api().hf_hub_download(file.repo, file.name, revision=file.commit, local_dir=folder))

    def snapshot_folder(self, repo: str, commit: str) -> Path:
        return self._root / ("folders" if Path(repo).is_absolute() else repo.replace("/", "--")) / commit

    def weights(self, repo: str, commit: str, *, tensors: bool = True, code: bool = False) -> Weights:
        """With `code`, the repository's Python files come too."""
        folder = self.snapshot_folder(repo, commit + "-settings" * (not tensors) + "-code" * code)
        wanted = [*_SETTINGS, *["*.safetensors"] * tensors, *CODE * code]

        def copy() -> None:
            """Not links, because the folder's owner may write to its files again."""
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            for file in _served_files(Path(repo), wanted):
                shutil.copyfile(file, folder / file.name)
            if self._content_of(Path(repo)) != commit:
                raise Refused(f"{repo} no longer holds the weights that were pinned as {commit}. Put them back.")

        def download() -> None:
            log.info("Downloading the %s of %s", "weights" if tensors else "settings", repo)
            # Mistral's repositories hold their weights twice, and the second copy is in a format of their own.
            require_safetensors(repo, listed := [file.name for file in self.files(repo, commit)])
            names = [name for name in listed if name.endswith(".safetensors") and not name.startswith("adapter_")]
            twice = ["consolidated*"] * any(not name.startswith("consolidated") for name in names)
            with self._explained(repo, commit):
                self._api().snapshot_download(
                    repo,
                    revision=commit,
                    local_dir=folder,
                    allow_patterns=wanted,
                    ignore_patterns=["*/*", "adapter_*", *twice],
                )
            if (tensors and not any(folder.glob("*.safetensors"))) or not (folder / "config.json").exists():
                raise Refused(f"{repo} has no config.json with safetensors weights. Pickled weights are never loaded.")

        once(folder, copy if Path(repo).is_absolute() else download)
        return Weights(folder)

    def _content_of(self, folder: Path) -> str:
        """The files are read again only if their sizes or times have changed."""
        files = _served_files(folder, [*_SETTINGS, "*.safetensors", *CODE])
        stats = [(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files]
        known = self._root / "hashes" / sha256(canonical(stats))

        def read() -> None:
            names = [each.name for each in folder.iterdir()] if folder.is_dir() else []
            require_safetensors(str(folder), names)
            if CONFIG not in names or not any(file.suffix == ".safetensors" for file in files):
                way = "Merge the adapter into its base model" if "adapter_config.json" in names else "Save it so"
                raise Refused(f"{folder} has no {CONFIG} with safetensors weights, and no others are loaded. {way}.")
            write_whole(known, sha256(canonical({file.name: file_sha256(file) for file in files}))[:40].encode())

        return once(known, read).read_text()

    def _api(self) -> "HfApi":
        from huggingface_hub import HfApi

        return HfApi(endpoint=self._endpoint, token=self._token)

    @contextmanager
    def _explained(self, repo: str, revision: str) -> Iterator[None]:
        from huggingface_hub import errors

        repo, revision = printable(repo), printable(revision)
        way_in = "ask the operator to add it to portal.token_repos" if self.anonymous else "set HF_TOKEN"
        check = f"Check its name, or {way_in} if it is private."
        try:
            yield
        except errors.GatedRepoError:
            raise Refused(f"The model {repo} is gated. Accept its terms on the hub, and {way_in}.") from None
        except errors.RevisionNotFoundError:
            raise Refused(f"The model {repo} has no revision {revision}.") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise Refused(f"The hub has no model {repo}. {check}") from None
        except Exception as error:
            status = _status(error)
            if status in (401, 403):
                raise Refused(f"The hub denies access to {repo} (HTTP {status}). {check}") from None
            if status == 404:
                raise Refused(f"The hub has no model {repo} with a revision {revision}. Check both names.") from None
            # The hub's client lets its HTTP library's own errors through, and changes that library between releases.
            raise PlatformFault(f"Cannot get {repo} at revision {revision} from the hub: {error}") from error


def _served_files(folder: Path, patterns: list[str]) -> list[Path]:
    """A trainer's own state changes with each step, and is no part of the model."""
    found = {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}
    return sorted(file for file in found if not file.name.startswith(("adapter_", "trainer_state", "optimizer")))


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, also where the hub's client has wrapped it in another."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None
