"""Records in the ledger: what people put in, and what the steps that have no partitions leave there."""

import dagster as dg


def _source(key: str, description: str, *deps: str) -> dg.AssetSpec:
    upstream = [dep.split("/") for dep in deps]
    return dg.AssetSpec(key.split("/"), description=description, deps=upstream, group_name="sources")


campaign = _source("contest/campaign", "A campaign's rules, prompts, baseline image and secret seeds.")
chain = _source("contest/chain", "The commitments and fees that `read_chain` found in finalised blocks.")
submitted_patch = _source(
    "contest/submitted_patch", "A patch's bytes, and when it was committed.", "contest/inbox", "contest/chain"
)
comparison = _source("contest/comparison", "What `paddock compare` and `paddock try` measured.")
arena_settings = _source("arena/settings", "An arena's rules, prompts and own models.")
submitted_model = _source("arena/submitted_model", "A model's repo and generation settings.")
votes = _source("arena/votes", "The votes that people cast, import or void.")
# Dagster would call every partition unsynced that depends directly on an unpartitioned step which ran after it.
judged_votes = _source("arena/judged_votes", "The votes that a model judge cast.", "arena/judged_battles")
model_status = _source("arena/model_status", "Which models were deactivated or torn down.", "arena/life_cycle")
