"""What `paddock gc` and its daily run free of images and the cache."""

import os
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from dagster_project.direct import work_off
from paddock.adapters.building.releases import source_folder
from paddock.adapters.cache import is_done, once
from paddock.adapters.clock import now
from paddock.adapters.ledger import counters, patches
from paddock.domain.errors import PlatformFault
from paddock.services.contest.campaigns import close_campaign
from paddock.services.contest.intake import build_image
from paddock.services.contest.standings import patch_status
from paddock.services.contest.verification import verify
from paddock.services.platform import Platform
from paddock.services.upkeep import garbage
from tests.sample_votes import cast


@pytest.fixture
def own_cache(contest, tmp_path):
    """The same home, with a cache that may be emptied."""
    return Platform(replace(contest.home, cache=tmp_path / "cache"))


def age(folder):
    for file in folder.rglob("*"):
        os.utime(file, (0, 0))


def test_only_the_images_that_can_never_run_again_go_and_their_verdicts_still_verify(
    contest, script, own_cache, monkeypatch
):
    leader, rival, slower, wrong = (script.enter(speed) for speed in (0.3, 0.2, -0.1, 0.5))
    script.wrong.add(wrong)
    script.play("demo-r1", "demo-r2")
    # Blobs that are no images: the baseline's layer, and the leader's own.
    largest = max(contest.registry.blobs().values(), key=lambda blob: blob.stat().st_size)
    named = [largest.name, contest.registry.verify(patch_status(contest, leader).image_digest)[0].name]
    waiting, _ = (script.enter(0.1, name=name) for name in named)
    with contest.ledger.read() as db:
        images = {each.id: each.image_digest for each in patches.of_campaign(db, "demo")}
    age(contest.home.root)
    assert garbage.collect(own_cache).image_blobs == 0

    monkeypatch.setattr(garbage, "now", lambda: now() + timedelta(days=garbage.IMAGE_DAYS, hours=1))
    assert garbage.collect(own_cache, dry_run=True).image_blobs == 6 and contest.registry.verify(images[wrong])
    assert garbage.collect(own_cache).image_blobs == 6

    assert all(contest.registry.verify(images[each]) for each in (leader, rival, waiting))
    for each in (slower, wrong):
        with pytest.raises(PlatformFault, match="is missing"):
            contest.registry.verify(images[each])
        assert images[each] not in contest.registry.tagged() and verify(contest, each).ok
    assert garbage.collect(own_cache).image_blobs == 0
    assert build_image(contest, slower).digest == images[slower]


def test_the_cache_loses_what_nobody_has_used_for_a_month_unless_a_campaign_or_an_engine_needs_it(own_cache, campaign):
    def made(folder):
        return once(folder, lambda: (folder.mkdir(exist_ok=True), (folder / "file").write_text("12345")))

    cache, model = own_cache.home.cache, campaign.manifest.model
    source = made(source_folder(cache, campaign.manifest.baseline))
    weights = made(own_cache.hub.snapshot_folder(model.repo, model.revision))
    unused, used, running = (made(cache / "runtimes" / name) for name in ("unused", "used", "running"))
    age(cache)
    assert garbage.collect(own_cache).cache_parts == 0, "no use was noted before the first collection"
    age(cache), made(used)

    with subprocess.Popen([sys.executable, "-c", "input()", running], stdin=subprocess.PIPE) as engine:
        freed = garbage.collect(own_cache)
        engine.communicate(b"\n")

    assert (freed.cache_parts, freed.size_bytes) == (1, 5) and sorted(unused.parent.glob("[a-z]*")) == [running, used]
    assert all(map(is_done, (source, weights, used, running)))
    close_campaign(own_cache, "demo"), garbage.collect(own_cache)
    assert [each.exists() for each in (source, weights, used, running)] == [True, False, True, False]


def test_garbage_is_collected_once_a_day_with_nobody_asking(own_cache, monkeypatch):
    monkeypatch.setenv("PADDOCK_CACHE", str(own_cache.home.cache))
    left = own_cache.objects.path(own_cache.objects.put(b"garbage"))
    age(own_cache.objects.root)
    for _ in range(2):
        cast(own_cache, "a", "b"), work_off(own_cache)
    assert left.exists()

    with own_cache.ledger.write() as db:
        counters.save(db, garbage.LAST_COLLECTED, counters.find(db, garbage.LAST_COLLECTED) - garbage.DAY_S)
    cast(own_cache, "a", "b"), work_off(own_cache)
    assert not left.exists()
