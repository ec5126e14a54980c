"""Opens a campaign only once its baseline has answered a request."""

import logging
from pathlib import Path

from paddock.adapters.cache import once
from paddock.adapters.engines.engine import log_tail
from paddock.adapters.engines.launcher import FailedStart
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.records import Campaign
from paddock.domain.errors import Refused
from paddock.domain.frozen import canonical, sha256
from paddock.domain.workload import Pool
from paddock.services.contest.campaigns import add_campaign, build_campaign, list_campaigns
from paddock.services.contest.engines import baseline_owner, start_engine
from paddock.services.exclusive_use import between_measurements
from paddock.services.platform import Platform
from paddock.services.trials.scratch import guest_home

log = logging.getLogger("paddock")

JOB = "opening"


def open_if_it_answers(platform: Platform, manifest: Manifest, pool: Pool) -> Campaign:
    """The cache remembers which engines have answered. In a cluster none is started, since that needs the weights."""
    with between_measurements(platform):
        campaign = build_campaign(platform, manifest, pool)
    if platform.site.local and campaign not in list_campaigns(platform):
        rules = campaign.manifest.model_dump(mode="json", include={"baseline", "model", "draft", "engine"})
        del rules["engine"]["request_timeout_s"]
        marker = platform.home.cache / "answered" / sha256(canonical(rules))
        once(marker, lambda: _start(platform, campaign, marker), checked=False)
    return add_campaign(platform, campaign, pool)


def _start(host: Platform, campaign: Campaign, marker: Path) -> None:
    log.info("Seeing whether the baseline answers")
    with guest_home(host, JOB, campaign.manifest.engine.gpus) as guest:
        guest.registry, guest.objects = host.registry, host.objects
        try:
            start_engine(guest, campaign, baseline_owner(JOB), campaign.unpatched_image or campaign.baseline_image)
        except FailedStart as failure:
            raise Refused(
                f"{campaign.name} was not opened, since its baseline does not work: {failure}.\n"
                f"{log_tail(failure.log, 5)}\n`paddock doctor --engine --campaign FILE` names a remedy."
            ) from None
    marker.touch()
