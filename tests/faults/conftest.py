import gc
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.faults.audit import check_at_rest, records

ROOT = Path(__file__).parents[2]


class Faults:
    """Strikes, and counts for the summary at the end of the run."""

    def __init__(self, record_property):
        self._record, self.seen = record_property, set()

    def tried(self, count=1):
        self._record("faults", count)

    def lost(self, count):
        self._record("lost", count)
        assert count == 0

    def strike(self, *arguments, within=()):
        command = [*within, sys.executable, "-m", "tests.faults.striking", *arguments]
        result = subprocess.run([*map(str, command)], cwd=ROOT, capture_output=True, text=True, timeout=3000)
        print(result.stderr)
        report = SimpleNamespace(**json.loads(result.stdout), said=result.stderr)
        print(report.struck, report.codes)
        self.tried(len(report.struck))
        self.seen |= set(report.records)
        assert report.codes[-1] == 0 and "Traceback" not in result.stderr
        return report

    def fill_the_disk(self, platform, megabytes, *arguments):
        """The home moves to a small disk, which only these runs can see."""
        home = platform.home
        # An open connection would stay with the ledger's old file.
        platform.ledger._dialect.engine.dispose()
        gc.collect()
        aside = home.root.rename(home.root.with_name("aside"))
        home.root.mkdir()
        disk = ["bwrap", "--dev-bind", "/", "/", "--size", megabytes * 2**20, "--tmpfs", home.root]
        report = self.strike(
            "--fault=fill", f"--marker={home.root}/ballast", f"--copy={aside}", *arguments, within=disk
        )
        aside.replace(home.root)
        return report

    def audit(self, platform):
        self.lost(len(self.seen - records(platform.home)))
        check_at_rest(platform)


@pytest.fixture
def faults(record_property):
    return Faults(record_property)
