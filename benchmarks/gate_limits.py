"""The time and memory of `paddock check` on code that is costly to parse, and how the portal answers meanwhile.

    python -m benchmarks.gate_limits FOLDER

Each stands beside a patch of one line. An honest patch is then checked on a busy machine.
Memory is the largest sum over the command and its children, in samples.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median
from subprocess import PIPE

import httpx
import psutil

from benchmarks.contest_home import PADDOCK, new_file, open_home
from benchmarks.load_clients import running
from benchmarks.portal import portal_of
from paddock import demo
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.keys import issue_key


def nested_finally(depth: int) -> str:
    """Python compiles each `finally` twice, so the work doubles with each level."""
    return "".join(f"{' ' * n}try:\n{' ' * n} f()\n{' ' * n}finally:\n" for n in range(depth)) + " " * depth + "f()\n"


def elifs(count: int) -> str:
    return "def f(x):\n if x:\n  pass\n" + "".join(f" elif x == {n}:\n  return {n}\n" for n in range(count))


CODE = {
    "one line": "x = 1\n",
    "150 elifs": elifs(150),
    "a hexadecimal literal of a million digits": f"x = 0x{'f' * 10**6}\n",
    "100,000 keyword arguments": f"f({','.join(f'a{n}=1' for n in range(100_000))})\n",
    "19 nested try/finally": nested_finally(19),
    "a list of 2 million numbers": f"x = [{'1,' * 2 * 10**6}]\n",
}


def comments_in_the_largest_modules(tree: Path, count: int) -> bytes:
    files = sorted(tree.glob("vllm/v1/**/*.py"), key=lambda file: file.stat().st_size)[-count:]
    paths = (file.relative_to(tree) for file in files)
    return "".join(f"--- a/{path}\n+++ b/{path}\n@@ -0,0 +1 @@\n+# A comment.\n" for path in paths).encode()


def check(file: Path) -> tuple[float, float, float, str]:
    """Seconds, CPU seconds, peak megabytes and the verdict."""
    started, cpu_before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with psutil.Popen([PADDOCK, "check", file, "--json"], stdout=PIPE) as command, ThreadPoolExecutor() as pool:
        printed = pool.submit(command.stdout.read)
        while not printed.done():
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (command, *command.children(recursive=True))))
            time.sleep(0.02)
    verdict = json.loads(printed.result())["reason"] or "It passes."
    return time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before, peak / 1e6, verdict


def check_while_busy(file: Path) -> tuple[float, float, float, str]:
    with ExitStack() as spinners:
        for _ in range(5 * len(os.sched_getaffinity(0))):
            spinners.enter_context(running([sys.executable, "-c", "while True: pass"], Path(os.devnull), {}))
        return check(file)


def page_seconds(client: httpx.Client) -> float:
    time.sleep(0.05)
    return client.get("/api/v1/campaigns/demo").raise_for_status().elapsed.total_seconds()


def time_the_portal(url: str, key: str, patch: bytes) -> None:
    with (
        httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=300) as client,
        ThreadPoolExecutor() as pool,
    ):
        idle, busy = [page_seconds(client) for _ in range(50)][1:], []
        report = pool.submit(client.post, "/api/v1/campaigns/demo/checks", files={"patch": ("a.patch", patch)})
        while not report.done():
            busy.append(page_seconds(client))
        print(f"The portal's check: {report.result().raise_for_status().json()['reason']}")
    for name, times in (("idle", idle), ("meanwhile", busy)):
        print(f"{len(times)} answers {name}: median {median(times) * 1000:.0f} ms, slowest {max(times) * 1000:.0f} ms")


if __name__ == "__main__":
    campaign = open_campaign(
        platform := open_home(folder := Path(sys.argv[1]).resolve()), *read_manifest(demo.CAMPAIGN)
    )
    os.environ.update(platform.home.environment())
    source, least = platform.baseline(campaign.manifest).source(), None
    patches = {name: new_file("vllm/_new.py", code) for name, code in CODE.items()}
    patches |= {f"the {n} largest modules of vllm/v1": comments_in_the_largest_modules(source, n) for n in (10, 300)}
    for name, patch in patches.items():
        (folder / "a.patch").write_bytes(patch)
        seconds, cpu, megabytes, verdict = check(folder / "a.patch")
        least = least or (seconds, megabytes)
        ratios = f"{seconds / least[0]:.1f} and {megabytes / least[1]:.1f} times"
        print(f"{name}: {seconds:.1f} s ({cpu:.1f} of CPU) and {megabytes:.0f} MB, or {ratios}. {verdict}", flush=True)
    seconds, cpu, _, verdict = check_while_busy(folder / "a.patch")
    print(f"The last again, with five busy processes for each core: {seconds:.1f} s ({cpu:.1f} of CPU). {verdict}")
    with portal_of(platform) as portal_url:
        time_the_portal(
            portal_url, issue_key(platform, "benchmark", "submitter")[1], patches["100,000 keyword arguments"]
        )
