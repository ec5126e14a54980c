"""Whatever a release let a program import, it still can."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = json.loads(Path(__file__).with_name("released_imports.json").read_text())
# Internals that the manual never named, and that something else has replaced. A module stands for all its names.
REPLACED = Path(__file__).with_name("replaced_internals.txt").read_text().split()


def run(code, folder):
    done = subprocess.run([sys.executable, "-"], input=code, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("form", ["from {package} import {module} as found", "import {package}.{module} as found"])
def test_each_released_name_imports_as_before(form, tmp_path):
    lines = []
    for path, names in RELEASED.items():
        package, _, module = path.rpartition(".")
        if path not in REPLACED:
            lines.append(form.format(package=package, module=module) if package else f"import {module} as found")
            lines += [f"found.{name}" for name in names.split() if f"{path}.{name}" not in REPLACED]
    run("\n".join(lines), tmp_path)


def test_a_former_path_gives_the_same_module_and_an_unknown_one_is_an_import_error(tmp_path):
    code = """
import importlib, pytest, services.platform, resources.ledger.holds, domain.contest.patch.diff
import paddock.services.platform, paddock.adapters.ledger.reservations, paddock.domain.patch.diff
assert services.platform is paddock.services.platform
assert resources.ledger.holds is paddock.adapters.ledger.reservations
assert domain.contest.patch.diff is paddock.domain.patch.diff
for unknown in ("services.nothing", "resources.nothing", "paddock.nothing", "domain.contest.nothing"):
    pytest.raises(ModuleNotFoundError, importlib.import_module, unknown)
"""
    run(code, tmp_path)
