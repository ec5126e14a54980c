"""A paced server that also keeps each request, and when it arrived by the kernel's clock.

    python -m benchmarks.recording_server FILE GAP_MS

It prints its URL. Each line of FILE is a request's id, its time and its body. With a gap of 0, a reply is sent whole.
"""

import gc
import re
import sys
from pathlib import Path

from benchmarks.paced_server import HEAD, MOST_STREAMS, TOKENS, Client, PacedServer
from paddock.adapters.load.open_files import allow_streams


class RecordingServer(PacedServer):
    def __init__(self, file: Path, gap_s: float) -> None:
        super().__init__(gap_s, gap_s)
        self.file = file.open("wb", buffering=0)

    def answer(self, client: Client, arrived: float) -> None:
        if asked := re.search(rb'"max_tokens": ?(\d+)', client.body):
            self.file.write(b"%s %f %s\n" % (client.request_id.encode(), arrived, client.body))
            # Parsing a long prompt would delay the reading of the next request.
            client.body = b"{%s}" % asked[0]
        if asked and not self.gap_s:
            client.tokens = int(asked[1])
            client.sent = [arrived] * (client.tokens - 1)
            client.socket.sendall(HEAD + TOKENS[0] * len(client.sent))
            self.send_token(arrived, 0, client)
        else:
            super().answer(client, arrived)


if __name__ == "__main__":
    allow_streams(MOST_STREAMS)
    gc.disable()
    server = RecordingServer(Path(sys.argv[1]), float(sys.argv[2]) / 1000)
    print(f"http://127.0.0.1:{server.listener.getsockname()[1]}", flush=True)
    server.serve()
