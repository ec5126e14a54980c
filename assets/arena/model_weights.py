import dagster as dg

from assets.partitions import ACCELERATOR, models
from assets.step import PlatformResource, Results, report, step
from paddock.domain.checks import Check
from paddock.services.arena.weights import fetch_weights

CHECKS = {"usable": "The repo holds safetensors of an architecture that vLLM serves, and they fit the device."}


@step("arena/model_weights", models, checks=CHECKS, kinds=["huggingface"], pool=ACCELERATOR)
def model_weights(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The model's files at a pinned revision, stored by content, and quantised if that was asked for."""
    model = fetch_weights(platform, context.partition_key)
    if weights := model.facts.weights:
        metadata = weights.model_dump(mode="json", exclude={"files", "special_tokens", "labels"})
        yield from report(context, [Check(name="usable", passed=True)], metadata)
    elif model.status == "failed":
        yield from report(context, [Check(name="usable", passed=False, reason=model.reason)], None)
