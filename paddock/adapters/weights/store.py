"""Submitted models, checked before their tensors are transferred, and kept by content."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from paddock.adapters.cache import once
from paddock.adapters.files import place, write_whole
from paddock.adapters.hub import CODE, Hub
from paddock.adapters.images.registry import Registry
from paddock.adapters.images.weight_layers import weights_tag
from paddock.adapters.model_folders import CONFIG, require_safetensors, weights_in
from paddock.adapters.objects import ObjectStore
from paddock.adapters.weights.architectures import Architectures
from paddock.adapters.weights.config import SCHEME_FILES, Config, read_scheme
from paddock.adapters.weights.footprint import read_footprint
from paddock.adapters.weights.origin import FolderOrigin, HubOrigin
from paddock.adapters.weights.recipe import choose_recipe
from paddock.adapters.weights.shards import read_shards
from paddock.adapters.weights.tokenizer import TOKENIZER_FILES, read_tokenizer
from paddock.domain.arena.checkpoint import Checkpoint, digest_of
from paddock.domain.arena.tensors import Tensor, count_parameters
from paddock.domain.memory import Footprint

_SETTINGS_FILES = {
    *(CONFIG, "generation_config.json", *SCHEME_FILES, *TOKENIZER_FILES),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
}


@dataclass(frozen=True)
class Fetched:
    checkpoint: Checkpoint
    transferred_bytes: int
    """Of whole files downloaded from the hub, or copied from the folder."""


@dataclass(frozen=True)
class Survey:
    """A model that was checked, and not yet transferred. Its checkpoint has no hashes."""

    checkpoint: Checkpoint
    origin: FolderOrigin | HubOrigin
    config: Config
    tensors: dict[str, Tensor]

    def quantized(self) -> Checkpoint:
        """The checkpoint with the footprint that it will have in W4A16."""
        if (found := self.checkpoint).quantization:
            return found
        packed = choose_recipe(found.repo, found.architecture, self.tensors).applied_to(self.tensors)
        caches = found.in_memory.kv_layers > 0
        return found.but(footprint=read_footprint(self.config, packed, found.kind, caches=caches))


class WeightStore:
    def __init__(
        self, cache: Path, objects: ObjectStore, *, endpoint: str | None = None, images: Registry | None = None
    ) -> None:
        """`endpoint` names another hub than the one in the client's own settings.

        With `images`, tensors are kept there and not in `objects`, since that is where a cluster's nodes get them.
        """
        self._images = images
        self.cache = cache / "weights"
        self.objects = objects
        self._hub, self._public_hub = Hub(cache, endpoint), Hub(cache, endpoint, anonymous=True)

    def survey(
        self,
        repo: str,
        revision: str,
        architectures: Architectures,
        with_code: Collection[str] = (),
        *,
        anonymous: bool = False,
    ) -> Survey:
        """Checks a model from its settings and its tensors' headers. Each REPO@COMMIT in `with_code` keeps its code.

        `repo` is a name on the hub, or the absolute path of a folder.
        """
        hub = self._public_hub if anonymous else self._hub
        commit = None if Path(repo).is_absolute() else hub.pin(repo, revision)
        origin = self._on_the_hub(hub, repo, commit) if commit else FolderOrigin(weights_in(Path(repo)))
        require_safetensors(repo, origin.sizes)
        config, remote_code = Config(origin), f"{repo}@{commit}" in with_code
        architecture, kind = config.architecture(architectures, remote_code=remote_code)
        labels = config.labels if kind == "classify" else ()
        scheme, shards = read_scheme(origin, config), read_shards(origin)
        num_parameters = count_parameters(shards.tensors, tied=config.tied, packings=scheme.packings)
        has_chat_template, special_tokens = read_tokenizer(origin, remote_code=remote_code)
        code = {file for file in origin.sizes if remote_code and any(fnmatch(file, pattern) for pattern in CODE)}
        settings = sorted(_SETTINGS_FILES & origin.sizes.keys() | code)
        for file in settings:
            origin.check_small(file)
        caches = architecture not in architectures.encoders
        checkpoint = Checkpoint(
            repo=repo,
            revision=commit or "",
            digest="",
            files=dict.fromkeys((*settings, *shards.files), ""),
            size_bytes=sum(origin.sizes[file] for file in (*settings, *shards.files)),
            architecture=architecture,
            kind=kind,
            num_parameters=num_parameters,
            max_positions=config.max_positions,
            kv_bytes_per_token=config.kv_bytes_per_token if caches else 0,
            labels=labels,
            quantization=scheme.name,
            has_chat_template=has_chat_template,
            special_tokens=special_tokens,
            footprint=read_footprint(config, shards.tensors, kind, caches=caches),
        )
        return Survey(checkpoint, origin, config, shards.tensors)

    def store(self, survey: Survey, *, for_good: bool = True) -> Fetched:
        """Unless it is `for_good`, a hub's model gets only its folder in the cache."""
        origin, found = survey.origin, survey.checkpoint
        if isinstance(origin, FolderOrigin):
            files = {file: origin.store(file, self.objects) for file in found.files}
            checkpoint = found.but(revision=digest_of(files), digest=digest_of(files), files=files)
        else:
            files = {file: origin.key(file) for file in found.files}
            checkpoint = found.but(digest=digest_of(files), files=files)
            (self.keep if for_good else self._linked)(checkpoint, origin.path)
        return Fetched(checkpoint, origin.transferred_bytes)

    def keep(self, checkpoint: Checkpoint, path_of: Callable[[str], Path]) -> None:
        """Stores a checkpoint. `path_of` gives a file that has just matched its key, so none is hashed again."""
        for file, key in checkpoint.files.items():
            if not (self._images and file.endswith(".safetensors")):
                self.objects.adopt(path_of(file), key)
        if self._images:
            self._images.push_files(lambda: self._linked(checkpoint, path_of), weights_tag(checkpoint.digest))
        else:
            self._linked(checkpoint, path_of)

    def footprint(self, repo: str, commit: str) -> Footprint:
        """The footprint of a campaign's model, which the cache keeps."""
        file = self.cache / "footprints" / f"{self._hub.snapshot_folder(repo, commit).parent.name}-{commit}.json"

        def read() -> None:
            hub = self._hub
            is_local = Path(repo).is_absolute()
            origin = FolderOrigin(hub.weights(repo, commit).folder) if is_local else self._on_the_hub(hub, repo, commit)
            config = Config(origin)
            write_whole(file, read_footprint(config, read_shards(origin, mistral_format=True).tensors).canonical())

        return Footprint.model_validate_json(once(file, read).read_bytes())

    def folder(self, checkpoint: Checkpoint) -> Path:
        """A folder of the checkpoint's files, never to be written to. Symbolic links would break in a sandbox."""
        return self._linked(checkpoint, lambda file: self.objects.verified_path(checkpoint.files[file]))

    def _linked(self, checkpoint: Checkpoint, path_of: Callable[[str], Path]) -> Path:
        folder = self.cache / "folders" / checkpoint.digest

        def fill() -> None:
            # File by file, so that a running engine's mount stays valid.
            for file in checkpoint.files:
                place(path_of(file), folder / file)

        return once(folder, fill, hashes=checkpoint.files)

    def _on_the_hub(self, hub: Hub, repo: str, commit: str) -> HubOrigin:
        return HubOrigin(hub, repo, commit, self.cache / "downloads", self.objects)
