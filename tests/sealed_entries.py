"""Sealed entries for tests, and a clock that can be moved on."""

from datetime import UTC, datetime, timedelta

from paddock.adapters import clock
from paddock.domain.contest import sealing
from paddock.services.contest import intake
from paddock.services.contest.reveals import commit_sealed
from paddock.services.scheduling import work


class Clock:
    def __init__(self, monkeypatch):
        self._ahead = timedelta()
        monkeypatch.setattr(clock, "datetime", self)

    def now(self, zone=UTC):
        return datetime.now(zone) + self._ahead

    def move(self, **length):
        self._ahead += timedelta(**length)


def seal(platform, patch, author="ada", campaign="cup", **options):
    """The entry's id, and the file that reveals it."""
    file = sealing.reveal_file(patch, "5a" * 16)
    entry, _ = commit_sealed(platform, campaign, author, sealing.sealed_hash(campaign, author, file), **options)
    return entry.id, file


def planned_intakes(platform):
    return [each.partition for each in work.planned(platform) if each.job == "intake"]


def take_in(platform):
    """Does the planned work of intake."""
    while waiting := planned_intakes(platform):
        if intake.verify_artifact(platform, waiting[0]).passed:
            intake.patch_source(platform, waiting[0]), intake.build_image(platform, waiting[0])
