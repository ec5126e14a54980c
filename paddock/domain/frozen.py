"""The base of every model that is validated or stored."""

import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Frozen(BaseModel):
    # A command uses few of the models that it imports, so each is built at its first use.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def but(self, **values: Any) -> Self:
        """A copy with these fields replaced. They are not validated."""
        return self.model_copy(update=values)

    def canonical(self) -> bytes:
        """The model as JSON, in the same bytes for equal models."""
        return canonical(self.model_dump(mode="json"))

    def as_stored(self) -> bytes:
        """The canonical bytes that it was loaded from, even if its class has gained fields since."""
        return canonical(self.model_dump(mode="json", exclude_unset=True))


def canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
