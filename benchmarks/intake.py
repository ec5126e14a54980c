"""How long the gates and an image take, each beside a baseline, in one run.

    python -m benchmarks.intake

It opens the demo's campaign in a scratch home, and needs skopeo.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.contest_home import PADDOCK, command_seconds
from paddock import demo
from paddock.adapters.home import Home
from paddock.services.contest import intake
from paddock.services.contest.campaigns import open_campaign, read_manifest
from paddock.services.contest.submissions import receive_file, submit
from paddock.services.platform import Platform

REPEATS = 5
LARGE_FILE = "vllm/v1/worker/gpu_model_runner.py"


def seconds(action: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    return median(once() for _ in range(REPEATS))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        platform = Platform(Home.from_environment(Path(scratch, "home")))
        open_campaign(platform, *read_manifest(demo.CAMPAIGN))

        def run(*command: str | Path) -> float:
            return median(command_seconds(platform, *command) for _ in range(REPEATS))

        (large := Path(scratch, "large.patch")).write_text(
            f"--- a/{LARGE_FILE}\n+++ b/{LARGE_FILE}\n@@ -0,0 +1 @@\n+_ADDED = 1\n"
        )
        start = run(PADDOCK, "leaderboard", "contest")
        for name, patch in (("the demo's patch", demo.PATCHES[0]), (LARGE_FILE, large)):
            taken = run(PADDOCK, "check", patch)
            print(f"check of {name}: {taken:.2f} s (target 3), {taken / start:.1f} times `paddock leaderboard contest`")
        patch_id = submit(platform, receive_file(demo.PATCHES[0]), "demo", "benchmark")[0].id
        intake.verify_artifact(platform, patch_id)
        intake.patch_source(platform, patch_id)
        built = seconds(lambda: intake.build_image(platform, patch_id))
        source = f"oci:{platform.registry.root}:demo-{receive_file(demo.PATCHES[0]).patch_hash}"
        copied = run("skopeo", "--insecure-policy", "copy", source, f"dir:{scratch}/copy")
        print(f"image: {built:.2f} s (target 5), {built / copied:.2f} times a skopeo copy of it")


if __name__ == "__main__":
    main()
