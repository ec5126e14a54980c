import json
import os
import socket
import sys
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import psutil
import pytest

from paddock.adapters import processes
from paddock.adapters.clock import now
from paddock.adapters.engines.engine import EngineFailure
from paddock.adapters.engines.launcher import FailedStart, has_settled
from paddock.adapters.ledger import leases
from paddock.domain.errors import PlatformFault
from paddock.domain.scheduling.plan import Work
from paddock.services.exclusive_use import alone
from paddock.services.scheduling import work
from tests import needs
from tests.command_line import eventually, living, processes_of

pytestmark = needs.sandbox

USUAL_THRESHOLD = 2000 if sys.version_info >= (3, 13) else 700


@pytest.fixture
def spec(platform, one_script):
    yield partial(one_script, platform)
    platform.engines.reap(keep=())
    assert not living(processes_of(platform.home))


def below(engine):
    return processes.find(engine.lease.keeper).children(recursive=True)


@pytest.mark.parametrize("sandboxed", [True, False])
def test_an_engine_starts_once_waits_frozen_and_leaves_nothing_behind(platform, spec, sandboxed):
    escapes = (
        "import os\nif not os.fork():\n    os.setsid()\n    os.fork() and os._exit(0)\n    time.sleep(600)\nserve(9)"
    )
    engine = platform.engines.start(wanted := spec(escapes, sandboxed))
    started = living(below(engine))
    assert {process.status() for process in started} == {psutil.STATUS_STOPPED}
    assert platform.engines.start(wanted).lease.engine_id == engine.lease.engine_id
    with engine.thawed():
        assert engine.complete([1], 3).token_ids == (7, 7, 7)

    platform.engines.stop("owner")

    assert not living(started) and not engine.folder.exists()
    with platform.ledger.read() as db:
        assert leases.every(db) == []


WAKES_ITSELF = """
import ctypes, signal, struct
signal.signal(signal.SIGCONT, lambda *_: None)
librt, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
librt.timer_create(time.CLOCK_MONOTONIC, struct.pack("Pii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
librt.timer_settime(timer, 0, struct.pack("4l", 0, 200_000_000, 0, 200_000_000), None)
"""
HIDES_AS_A_ZOMBIE = """
import ctypes, os, threading
if not os.fork():
    threading.Thread(target=lambda: [time.sleep(0.01) for _ in range(60_000)]).start()
    ctypes.CDLL(None).pthread_exit(None)
time.sleep(0.5)
"""


def test_an_engine_that_wakes_itself_while_frozen_fails(platform, spec):
    engine = platform.engines.start(spec(f"{WAKES_ITSELF}serve(9)"))
    with pytest.raises(EngineFailure, match="ran while it was frozen"), engine.kept_still():
        time.sleep(2)


def test_threads_that_outlive_their_first_are_frozen_and_ended_too(platform, spec):
    engine = platform.engines.start(spec(f"{HIDES_AS_A_ZOMBIE}serve(9)", sandboxed=False))
    [hidden] = (process for process in below(engine) if process.status() == psutil.STATUS_ZOMBIE)
    assert hidden.num_threads() == 2
    with engine.kept_still():
        time.sleep(0.5)
    platform.engines.stop("owner")
    eventually(lambda: not hidden.is_running() or hidden.num_threads() == 1, 30)


def test_the_sandbox_has_no_network_no_secrets_and_nothing_to_write_to(platform, spec, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    (secret := tmp_path / "secret").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        attempts = {
            "network": f"socket.create_connection({ours.getsockname()}, 2)",
            "environment": "os.environ['HF_TOKEN']",
            "host file": f"open({str(secret)!r})",
            "ledger": f"open({platform.ledger.location!r})",
            "host process": f"os.kill({os.getpid()}, 0)",
            "image": "open(__file__, 'a')",
            "weights": "open(sys.orig_argv[4] + '/new', 'w')",
        }
        code = f"import os, socket\nworked = []\nfor name, attempt in {attempts!r}.items():\n"
        code += "    try:\n        eval(attempt)\n        worked.append(name)\n"
        code += "    except (OSError, KeyError):\n        pass\n"
        code += "print(json.dumps(worked))\nserve(1)"
        inside = json.loads(platform.engines.start(spec(code)).log())
        platform.engines.stop("owner")
        outside = json.loads(platform.engines.start(spec(code, sandboxed=False)).log())
    assert inside == []
    assert set(outside) == attempts.keys() - {"environment"}


@pytest.mark.parametrize(
    ("code", "settings", "cause"),
    [
        ("serve(0)", {"request_timeout_s": 1}, "its first request failed: no whole reply within 1 s"),
        ("import os\nos.fork()\nos.fork()\nheld = b'x' * 10**8\ntime.sleep(600)", {"memory_gib": 0.25}, "of memory"),
        (
            "import os\nfor _ in range(80):\n    os.fork() or time.sleep(600)\ntime.sleep(600)",
            {"max_threads": 64},
            "64 pro",
        ),
        ("print('x' * 7 * 10**7)\ntime.sleep(600)", {}, "64 MB of output"),
        (
            "import os\nos.chdir('/run/engine')\nfor _ in range(1500):\n"
            "    os.mkdir('d'), os.chdir('d')\ntime.sleep(600)",
            {},
            "in 1000 files",
        ),
    ],
)
def test_an_engine_that_fails_or_passes_a_limit_is_ended_with_the_cause(platform, spec, code, settings, cause):
    with pytest.raises(FailedStart, match=cause):
        platform.engines.start(spec(code, **settings))
    assert not living(processes_of(platform.home)) and not any((platform.home.root / "engines").iterdir())


def test_a_hang_is_the_engines_failure_but_a_lost_lease_is_the_platforms(platform, spec):
    engine = platform.engines.start(spec("serve(1)", request_timeout_s=1))
    with engine.thawed(), pytest.raises(EngineFailure, match="no whole reply"):
        engine.complete([1], 2)
    started = below(engine)

    with platform.ledger.write() as db:
        leases.update(db, engine.lease.engine_id, expires_at=now() - timedelta(seconds=1))

    eventually(lambda: not living(started))
    with pytest.raises(PlatformFault, match="its lease ran out"):
        engine.complete([1], 2)


def test_no_engine_starts_from_an_image_that_was_altered(platform, spec):
    wanted = spec()
    blobs = (platform.home.root / "registry" / "blobs" / "sha256").iterdir()
    [layer] = (blob for blob in blobs if b"serve(100)" in blob.read_bytes())
    layer.write_bytes(layer.read_bytes().replace(b"serve(100)", b"serve(101)"))
    with pytest.raises(PlatformFault, match="does not match its digest"):
        platform.engines.start(wanted)


def test_a_cache_keeps_what_was_compiled_late_and_is_dropped_if_it_may_be_at_fault(platform, spec):
    def found(then="serve(1)"):
        looks = "import os\ncache = os.path.expanduser('~/.cache')\nprint(*os.listdir(cache))\n"
        return platform.engines.start(replace(spec(looks + then), trusted=True))

    (found().folder / "home/.cache/late").touch()
    platform.engines.stop("owner")
    assert found().log() == "late\n"
    with pytest.raises(FailedStart):
        found("sys.exit(1)")
    assert found().log() == "\n"
    platform.engines.stop("owner")
    (spec().host().compiled / "empty.tar").write_bytes(b"damaged" * 100)
    assert found().is_ready


def test_slow_first_requests_are_over_before_an_engine_counts_as_started(platform, spec):
    compiles = """
slow, loads = [0, 0, 0.8, 0.4], json.loads
json.loads = lambda text: (time.sleep(slow.pop(0) if slow else 0.1), print(len(slow)), loads(text))[2]
serve(99)"""
    engine = platform.engines.start(replace(spec(compiles, request_timeout_s=0.5), warm_up=(1,)))
    assert engine.log().split()[:6] == ["3", "2", "1", "0", "0", "0"]
    assert has_settled([9, 1.05, 1]) and not any(map(has_settled, ([1], [9, 1], [1, 9])))


def test_an_engine_started_ahead_is_the_one_that_serves_unless_other_work_came_first(platform, spec):
    def ahead():
        platform.engines.start_ahead(wanted), platform.engines.start_ahead(wanted)
        with platform.ledger.read() as db:
            [lease] = leases.every(db)
        return lease

    wanted = spec()
    first = ahead()
    assert platform.engines.start(wanted).lease.engine_id == first.engine_id
    with alone(platform):
        assert platform.engines.running("owner", 0)
    platform.engines.stop("owner")

    for other in (alone(platform), work.holding(platform, Work("deploy", "model"))):
        second = ahead()
        with other:
            assert not living(processes_of(platform.home))
    assert platform.engines.start(wanted).lease.engine_id != second.engine_id


@pytest.mark.parametrize("sandboxed", [True, False])
@pytest.mark.parametrize(("own", "serving"), [("", USUAL_THRESHOLD), ("gc.set_threshold(123)", 123)])
def test_the_collector_rests_only_while_an_engine_starts(platform, spec, sandboxed, own, serving):
    shows = "loads = json.loads\njson.loads = lambda text: (print(gc.get_threshold()[0]), loads(text))[1]"
    engine = platform.engines.start(spec(f"import gc\n{own}\n{shows}\nserve(9)", sandboxed))
    with engine.thawed():
        engine.complete([1], 1)
    assert list(map(int, engine.log().split())) == [123 if own else 5_000_000, serving]
