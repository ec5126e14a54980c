"""Each stream takes a file descriptor, and a shell often allows only 1024."""

import resource

from paddock.domain.errors import Refused

_SPARE = 64


def allow_streams(count: int) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY or count + _SPARE <= allowed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count + _SPARE, most))
    except (ValueError, OSError):
        raise Refused(
            f"{count} streams need more open files than this system allows. Lower --concurrency, or raise `ulimit -Hn`."
        ) from None
