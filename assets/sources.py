"""What people put into the ledger through the portal and the command line. No run makes these."""

import dagster as dg


def _source(key: str, description: str) -> dg.AssetSpec:
    return dg.AssetSpec(key.split("/"), description=description, group_name="sources")


campaign = _source("contest/campaign", "A campaign's rules, prompts, baseline image and secret seeds.")
submitted_patch = _source("contest/submitted_patch", "A patch's bytes, and the time that it was committed.")
arena_settings = _source("arena/settings", "An arena's rules, prompts and own models.")
submitted_model = _source("arena/submitted_model", "A model's repo and generation settings.")
votes = _source("arena/votes", "The votes that people cast, import or void.")

SOURCES = [campaign, submitted_patch, arena_settings, submitted_model, votes]
