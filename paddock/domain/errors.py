"""The errors that Paddock explains to people. Anything else is a bug."""


class PaddockError(Exception):
    """An error that is shown without a traceback. Its message names the thing, the cause and the way out."""


class Refused(PaddockError):
    """The input or the request is wrong. Trying again will not help. `field` is the input at fault, if one is."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFound(Refused):
    """Nothing has this name."""


class PlatformFault(PaddockError):
    """The platform failed. The work is retried, and it never counts against a submitter."""


class Busy(PaddockError):
    """The request is fine, and can be answered later."""

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Unbuildable(Refused):
    """A side's own source cannot be built."""
