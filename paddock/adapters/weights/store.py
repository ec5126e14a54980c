"""Submitted models, checked before their tensors are transferred, and kept by content."""

from dataclasses import dataclass
from pathlib import Path

from paddock.adapters.cache import once
from paddock.adapters.files import place
from paddock.adapters.hub import Hub
from paddock.adapters.objects import ObjectStore
from paddock.adapters.weights.architectures import Architectures
from paddock.adapters.weights.config import CONFIG, Config
from paddock.adapters.weights.hub_origin import HubOrigin
from paddock.adapters.weights.origin import FolderOrigin, Origin
from paddock.adapters.weights.scheme import SCHEME_FILES, read_scheme
from paddock.adapters.weights.shards import read_shards
from paddock.adapters.weights.tokenizer import TOKENIZER_FILES, read_tokenizer
from paddock.domain.arena.checkpoint import Checkpoint, digest_of
from paddock.domain.arena.tensors import count_parameters
from paddock.domain.errors import Refused

_SETTINGS_FILES = {
    *(CONFIG, "generation_config.json", *SCHEME_FILES, *TOKENIZER_FILES),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
}
# Float32, stored twice. Without a bound on bytes, tensors named like buffers could fill the disk uncounted.
_MOST_BYTES_PER_PARAMETER = 8
_ROOM_FOR_BUFFERS = 2**28


@dataclass(frozen=True)
class Fetched:
    checkpoint: Checkpoint
    transferred_bytes: int
    """Of whole files downloaded from the hub, or copied from the folder."""


class WeightStore:
    def __init__(self, cache: Path, objects: ObjectStore, *, endpoint: str | None = None) -> None:
        """`endpoint` names another hub than the one in the client's own settings."""
        self.cache = cache / "weights"
        self.objects = objects
        self._hub = Hub(cache, endpoint)

    def fetch(self, repo: str, revision: str, *, architectures: Architectures, max_parameters: int) -> Fetched:
        """Checks and stores a model. `repo` is a name on the hub, or the absolute path of a folder."""
        commit = None if Path(repo).is_absolute() else self._hub.pin(repo, revision)
        origin: Origin = (
            HubOrigin(self._hub, repo, commit, self.cache / "downloads", self.objects)
            if commit
            else FolderOrigin(Path(repo))
        )
        config = Config(origin)
        architecture, kind = config.architecture(architectures)
        labels = config.labels if kind == "classify" else ()
        scheme, shards = read_scheme(origin, config), read_shards(origin)
        num_parameters = count_parameters(shards.tensors, tied=config.tied, packings=scheme.packings)
        _check_fit(origin, num_parameters, sum(origin.sizes[file] for file in shards.files), max_parameters)
        tokenizer = read_tokenizer(origin)
        settings = sorted(_SETTINGS_FILES & origin.sizes.keys())
        for file in settings:
            origin.check_small(file)

        files = {file: origin.store(file, self.objects) for file in (*settings, *shards.files)}
        checkpoint = Checkpoint(
            repo=repo,
            revision=commit or digest_of(files),
            digest=digest_of(files),
            files=files,
            size_bytes=sum(origin.sizes[file] for file in files),
            architecture=architecture,
            kind=kind,
            num_parameters=num_parameters,
            max_positions=config.max_positions,
            kv_bytes_per_token=0 if architecture in architectures.encoders else config.kv_bytes_per_token,
            labels=labels,
            quantization=scheme.name,
            has_chat_template=tokenizer.has_chat_template,
            special_tokens=tokenizer.special_tokens,
        )
        return Fetched(checkpoint, origin.transferred_bytes)

    def folder(self, checkpoint: Checkpoint) -> Path:
        """A folder of the checkpoint's files, never to be written to. Symbolic links would break in a sandbox."""
        folder = self.cache / "folders" / checkpoint.digest

        def fill() -> None:
            # File by file, so that a running engine's mount stays valid.
            for file, key in checkpoint.files.items():
                place(self.objects.verified_path(key), folder / file)

        return once(folder, fill)


def _check_fit(origin: Origin, num_parameters: int, size_bytes: int, max_parameters: int) -> None:
    if num_parameters > max_parameters:
        found, limit = f"it has {num_parameters:,} parameters", f"{max_parameters:,}"
    elif size_bytes > (most_bytes := max_parameters * _MOST_BYTES_PER_PARAMETER + _ROOM_FOR_BUFFERS):
        found, limit = f"its tensors take {size_bytes:,} bytes", f"{most_bytes:,}"
    else:
        return
    raise Refused(
        f"{origin.name} is too large for the device: {found}, and the limit is {limit}. Submit a smaller model."
    )
