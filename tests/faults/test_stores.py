"""Each shared store goes out of reach in the middle of a patch's intake."""

import socket
import threading
from contextlib import contextmanager, suppress
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest

from paddock import demo
from paddock.services.contest.campaigns import open_campaign, read_manifest
from tests.faults.audit import check_patch, records
from tests.sample_patches import FASTER, send

pytestmark = [pytest.mark.cluster, pytest.mark.benchmark]


@contextmanager
def relay(port, marker):
    """Passes connections on to the port, and drops them while the file `marker` is there."""

    class Relay(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as store:
                other = {store: self.request, self.request: store}
                while (ready := select(other, [], [])[0][0]) and (data := ready.recv(2**20)) and not marker.exists():
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.mark.parametrize(("store", "stage"), [("ledger", "applied"), ("s3", "applied"), ("registry", "building")])
def test_a_store_is_unreachable_for_a_whole_run(store, stage, stores, worker, faults, tmp_path):
    urls = {"ledger": f"//:{stores.postgres_port}", "s3": stores.s3_url, "registry": f"//{stores.registry.host}"}
    port, settings = urlsplit(urls[store]).port, tmp_path / "paddock.toml"
    with relay(port, marker := tmp_path / "cut") as relayed:
        settings.write_text(settings.read_text().replace(f"127.0.0.1:{port}", f"127.0.0.1:{relayed}"))
        open_campaign(platform := worker(), *read_manifest(demo.CAMPAIGN))
        patch_id = send(platform, FASTER)
        faults.seen |= records(platform.home)
        assert faults.strike("--fault=cut", f"--marker={marker}", "--no-rounds", "--at", stage).codes == [1, 0]
        faults.audit(platform)
        check_patch(platform, patch_id, "pending", "round_queued")
