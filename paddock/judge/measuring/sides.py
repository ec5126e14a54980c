"""What the judge needs of whoever calls it: two engines that it can start, and the machine that they run on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, Self

from paddock.adapters.engines.engine import Engine, EngineFailure, RequestFailed, log_tail, with_exception
from paddock.adapters.engines.launcher import FailedStart
from paddock.adapters.objects import ObjectStore
from paddock.domain.engine import Hardware, Placement
from paddock.domain.errors import PlatformFault
from paddock.judge.evidence import Mode


class Side(Protocol):
    """One engine, which can be started again and again."""

    @property
    def name(self) -> str: ...

    def begin(self) -> bool:
        """Lets it start in the background, if there is room for that. Says whether it did."""

    def start(self, beside: Placement | None = None) -> Engine:
        """The engine, frozen, once it answers. One that runs already is kept. Raises `FailedStart`."""

    def stop(self) -> None: ...

    def profiled(self) -> Self:
        """The same engine, but that it starts with its profiler."""


class Host(Protocol):
    @property
    def objects(self) -> ObjectStore: ...

    @property
    def hardware(self) -> Hardware | None: ...

    def mode(self, baseline: Engine) -> Mode:
        """How a candidate can take turns with this running baseline."""

    def alone(self) -> AbstractContextManager[None]:
        """Keeps other engines off the device."""

    def undisturbed(self) -> AbstractContextManager[None]:
        """Keeps short work off it too, for the length of a slice."""


class BaselineFailure(PlatformFault):
    """The baseline crashed or hung, so nothing that was measured against it can be relied on.

    `cause` is public. `detail` may quote the engine, and is for the operator, as is its whole `log`.
    """

    def __init__(self, cause: str, detail: str = "", log: str = "") -> None:
        super().__init__(f"The baseline {cause}: {detail}".strip() if detail else f"The baseline {cause}.")
        self.cause, self.log = cause, log

    def kept(self, objects: ObjectStore) -> str:
        """The message, which says where the log has now been stored."""
        if not self.log:
            return str(self)
        return f"{self}\nIts log is {objects.locate(objects.put(self.log.encode()))}"


@contextmanager
def baseline_at_work(baseline: Engine) -> Iterator[None]:
    with baseline_faults(baseline), baseline.thawed():
        try:
            yield
        except RequestFailed as failure:
            baseline.raise_if_ending()
            raise EngineFailure(str(failure).removesuffix(".")) from None


@contextmanager
def baseline_faults(baseline: Engine | None = None) -> Iterator[None]:
    try:
        yield
    except EngineFailure as failure:
        said = failure.log if isinstance(failure, FailedStart) else baseline.log() if baseline else ""
        raise BaselineFailure("failed", f"{with_exception(str(failure), said)}.\n{log_tail(said)}", said) from None
