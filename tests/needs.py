"""What some tests need from the machine. A user's run skips them without it, and CI does not."""

import os
import shutil

import pytest

from paddock.adapters.engines.sandbox import sandbox_problem

_CI = bool(os.environ.get("CI"))

sandbox = pytest.mark.skipif(not _CI and sandbox_problem() is not None, reason=str(sandbox_problem()))
skopeo = pytest.mark.skipif(not _CI and not shutil.which("skopeo"), reason="skopeo is not installed")
chromium = pytest.mark.skipif(not _CI and not shutil.which("chromium"), reason="chromium is not installed")
nginx = pytest.mark.skipif(not _CI and not shutil.which("nginx"), reason="nginx is not installed")
