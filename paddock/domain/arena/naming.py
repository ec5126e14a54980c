"""What a model's submission is called: in the ledger, in Kubernetes and on the leaderboard."""

import re
from pathlib import PurePosixPath

from paddock.domain.arena.submission import is_folder
from paddock.domain.frozen import sha256

_ID_LENGTH = 32
_WHOLE_NAME = _ID_LENGTH - len("_v9999")
_CUT_NAME = _ID_LENGTH - len("_12345_v1")
_GROUP_LENGTH = 24
_SERVICE_LENGTH = 63


def submission_stem(model_repo: str) -> str:
    """What all versions of a repo's submissions share. Repos that differ only in punctuation may share it too."""
    name = _slug(PurePosixPath(model_repo).name if is_folder(model_repo) else model_repo) or "model"
    if len(name) <= _WHOLE_NAME:
        return name
    return f"{name[:_CUT_NAME]}_{10_000 + int(sha256(model_repo.encode()), 16) % 90_000}"


def submission_id(stem: str, version: int) -> str:
    """A version's id. A shortened stem loses letters as the version grows, to keep the id within 32 characters."""
    name, numbered, number = stem.partition("_")
    if not numbered:
        return f"{stem}_v{version}"
    ending = f"_{number}_v{version}"
    return name[: max(1, _ID_LENGTH - len(ending))] + ending


def readable_name(submission_id: str, name: str, model_repo: str) -> str:
    """A name for people that tells a model's versions apart: the one that it was given or its repo's, then `v2`."""
    given = PurePosixPath(model_repo).name if name == submission_id else name
    return f"{given} v{submission_id.rpartition('_v')[2]}"


def service_name(submission_id: str) -> str:
    """An RFC 1035 label, as Kubernetes wants for a service."""
    name = _slug(submission_id)
    if not name[:1].isalpha():
        name = f"model-{name}".rstrip("-")
    if len(name) <= _SERVICE_LENGTH:
        return name
    ending = f"-{sha256(name.encode())[:8]}"
    return name[: _SERVICE_LENGTH - len(ending)].rstrip("-") + ending


def model_group(repo: str) -> str:
    return repo[:_GROUP_LENGTH]


def model_size(num_parameters: float) -> str:
    """A parameter count as models are named: 135M, 1.7B, 24B."""
    size = float(num_parameters)
    for unit in ("", "K", "M", "B"):
        if round(size) < 1000:
            return _short(size) + unit
        size /= 1000
    return _short(size) + "T"


def _short(size: float) -> str:
    return f"{round(size, 1 if size < 10 else 0):g}"


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
