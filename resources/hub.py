"""Models from the Hugging Face Hub: safetensors and tokenizers, and no code."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from domain.errors import PlatformFault, Refused
from resources.cache import once

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

log = logging.getLogger("paddock")
_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]


@dataclass(frozen=True)
class Weights:
    folder: Path

    @property
    def vocab_size(self) -> int:
        config = json.loads((self.folder / "config.json").read_bytes())
        return int(config.get("text_config", config)["vocab_size"])

    @property
    def has_chat_template(self) -> bool:
        config = self.folder / "tokenizer_config.json"
        in_config = config.exists() and json.loads(config.read_bytes()).get("chat_template")
        return bool(in_config) or (self.folder / "chat_template.jinja").exists()

    def count_tokens(self, texts: list[str]) -> list[int]:
        """Empty where the model has no tokenizer.json."""
        from tokenizers import Tokenizer

        if not (file := self.folder / "tokenizer.json").exists():
            return []
        tokenizer = Tokenizer.from_file(str(file))
        return [len(tokenizer.encode(text).ids) for text in texts]


class Hub:
    def __init__(self, cache: Path) -> None:
        self._root = cache / "models"

    def pin(self, repo: str, revision: str) -> str:
        """The commit that a branch or a tag names now."""
        if re.fullmatch(r"[0-9a-f]{40}", revision):
            return revision
        from huggingface_hub import model_info

        with _explained(repo, revision):
            return str(model_info(repo, revision=revision).sha)

    def weights(self, repo: str, commit: str) -> Weights:
        folder = self._root / repo.replace("/", "--") / commit

        def download() -> None:
            from huggingface_hub import snapshot_download

            log.info("Downloading %s", repo)
            with _explained(repo, commit):
                snapshot_download(repo, revision=commit, local_dir=folder, allow_patterns=_FILES, ignore_patterns="*/*")
            if not any(folder.glob("*.safetensors")) or not (folder / "config.json").exists():
                raise Refused(f"{repo} has no config.json with safetensors weights. Pickled weights are never loaded.")

        once(folder, download)
        return Weights(folder)


@contextmanager
def _explained(repo: str, revision: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise Refused(f"The model {repo} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise Refused(f"The model {repo} has no revision {revision}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise Refused(f"The hub has no model {repo}. Check its name, or set HF_TOKEN if it is private.") from None
    except Exception as error:
        # The hub's client lets its HTTP library's own errors through, and changes that library between releases.
        raise PlatformFault(f"Cannot get {repo} at revision {revision} from the hub: {error}") from error
