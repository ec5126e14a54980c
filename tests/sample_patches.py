"""Patches for tests, written against the baseline's real source."""

import difflib
import io
import shutil
import subprocess
from pathlib import Path

from paddock import demo
from paddock.services.contest import intake
from paddock.services.contest.campaigns import choose_campaign
from paddock.services.contest.submissions import receive, submit

FASTER, WRONG, DENIED = (file.read_bytes() for file in demo.PATCHES)
FAULTY_ENGINE = Path(__file__).with_name("faulty_engine.py").read_text()


def new_file(path, text):
    return "".join(difflib.unified_diff([], text.splitlines(keepends=True), "/dev/null", f"b/{path}")).encode()


def runs_at_start(platform, code):
    """A patch that runs `code` as soon as vLLM is imported."""
    manifest = choose_campaign(platform, "demo").manifest
    old = (platform.baseline(manifest).source() / "vllm/version.py").read_text().splitlines(keepends=True)
    new = ['__import__("importlib").import_module("vllm._added")\n', *old]
    edit = "".join(difflib.unified_diff(old, new, "a/vllm/version.py", "b/vllm/version.py"))
    return edit.encode() + new_file("vllm/_added.py", code + "\n")


def checkout_of(build, folder):
    """A git checkout of the baseline with nothing committed, which is far quicker to make."""
    for name in ("vllm", "csrc", "cmake", "requirements"):
        shutil.copytree(build.source() / name, folder / name)
    for name in ("PKG-INFO", "CMakeLists.txt"):
        shutil.copy(build.source() / name, folder)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    return folder


def send(platform, data, submitter="ada", campaign="demo", name="test.patch"):
    return submit(platform, receive(io.BytesIO(data), name), campaign, submitter)[0].id


def send_and_build(platform, data, **options):
    patch_id = send(platform, data, **options)
    intake.verify_artifact(platform, patch_id)
    intake.patch_source(platform, patch_id)
    intake.build_image(platform, patch_id)
    return patch_id


def small_campaign(folder, name="small"):
    """The demo's manifest, with the least work that a round allows."""
    text = demo.CAMPAIGN.read_text().replace('name = "demo"', f'name = "{name}"')
    text = text.replace("checked_requests = 36", "checked_requests = 4\nmargin = 0.04")
    text = text.replace(
        '"traffic.jsonl"', f'"{demo.CAMPAIGN.with_name("prompts.jsonl")}"\nprompts_per_round = 4\nmax_tokens = 6'
    )
    text += "\n[timing]\nconcurrency = [1]\nmost_launches = 1\n"
    (file := folder / f"{name}.toml").write_text(text + "\n[engine]\nrequest_timeout_s = 15\n")
    return file
