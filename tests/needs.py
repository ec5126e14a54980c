"""What some tests need from the machine. A user's run skips them without it, and CI does not."""

import os
import shutil

import pytest

from paddock.adapters.engines.sandbox import GPU_PATH, sandbox_problem

_CI = bool(os.environ.get("CI"))

sandbox = pytest.mark.skipif(not _CI and sandbox_problem() is not None, reason=str(sandbox_problem()))
skopeo = pytest.mark.skipif(not _CI and not shutil.which("skopeo"), reason="skopeo is not installed")
chromium = pytest.mark.skipif(not _CI and not shutil.which("chromium"), reason="chromium is not installed")
nginx = pytest.mark.skipif(not _CI and not shutil.which("nginx"), reason="nginx is not installed")
# The CUDA toolkit is gigabytes, so CI does not install it.
nvcc = pytest.mark.skipif(not shutil.which("nvcc", path=GPU_PATH), reason="nvcc is not installed")
