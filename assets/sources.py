"""What people put into the ledger through the portal, the command line and the inbox."""

import dagster as dg


def _source(key: str, description: str, *deps: str) -> dg.AssetSpec:
    upstream = [dep.split("/") for dep in deps]
    return dg.AssetSpec(key.split("/"), description=description, deps=upstream, group_name="sources")


campaign = _source("contest/campaign", "A campaign's rules, prompts, baseline image and secret seeds.")
submitted_patch = _source("contest/submitted_patch", "A patch's bytes, and when it was committed.", "contest/inbox")
comparison = _source("contest/comparison", "What `paddock compare` and `paddock try` measured.")
arena_settings = _source("arena/settings", "An arena's rules, prompts and own models.")
submitted_model = _source("arena/submitted_model", "A model's repo and generation settings.")
votes = _source("arena/votes", "The votes that people cast, import or void.")

SOURCES = [campaign, submitted_patch, comparison, arena_settings, submitted_model, votes]
