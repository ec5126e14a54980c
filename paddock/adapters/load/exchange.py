"""One request, and what has come back of its reply. The server is not trusted."""

from collections.abc import Callable

import httptools

from paddock.domain.stream import Read
from paddock.domain.text import printable

MAX_REPLY_BYTES = 16_000_000
MAX_HEAD_BYTES = 100_000
OnRead = Callable[[bytes], None]


class Exchange:
    """`due`, `started` and `ended` are on the generator's clock. The times of `reads` count from `due`.

    `ready` is when it was due and a client was free, so from then until `started` the delay is the generator's own.
    httptools calls the `on_` methods. It has no Python to run for a piece of the body.
    """

    def __init__(self, number: int, message: bytes, due: float, ready: float, started: float) -> None:
        self.number, self.message = number, message
        self.due, self.ready, self.started, self.ended = due, ready, started, started
        self.reads: list[Read] = []
        self.error: str | None = None
        self.size, self.status, self.keeps_alive = 0, 0, False
        self.was_sent_again = False
        self._pieces, self._has_length = list[bytes](), False
        self._last_piece: int | None = None
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, _: bytes) -> None:
        self._has_length = self._has_length or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if not self.status and not 100 <= (status := self._parser.get_status_code()) < 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status and self._last_piece is None:
            self._last_piece, self.keeps_alive = len(self._pieces), self._parser.should_keep_alive()
        else:
            self.keeps_alive = False

    def take(self, data: bytes, arrived: float, on_read: OnRead | None) -> bool:
        """Whether it is over. Empty `data` is the end of the connection."""
        is_http = True
        self.size += len(data)
        if self.size > MAX_REPLY_BYTES:
            self.reads = []
            return self.fail(f"the reply is longer than {MAX_REPLY_BYTES / 1e6:g} MB")
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            # Ctrl-C landed in a callback.
            raise (error.__context__ or error) from None
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            is_http = self.keeps_alive = False
        body, is_whole = b"".join(self._pieces[: self._last_piece]), self._last_piece is not None
        self._pieces.clear()
        if body and self.status == 200:
            self.reads.append(((arrived - self.due) * 1000, body))
            if on_read:
                on_read(body)
        elif self.status not in (0, 200) and (body or is_whole):
            self.error = f"HTTP {self.status}: {printable(body[:300].decode(errors='replace'))}"
        if is_whole or self.error:
            return True
        if not is_http or (not self.status and self.size > MAX_HEAD_BYTES):
            return self.fail("the connection broke (the reply is not valid HTTP)")
        if not data and (self.status != 200 or self._has_length):
            return self.fail("the connection broke (the server closed it)")
        return not data

    def fail(self, cause: str) -> bool:
        self.error = cause if self.status in (0, 200) else f"HTTP {self.status}: "
        return True

    def end(self, ended: float) -> None:
        self.ended, self.message = ended, b""
        # It and its parser refer to each other, and the garbage collector may be off.
        del self._parser, self.on_body
