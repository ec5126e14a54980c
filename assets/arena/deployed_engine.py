import dagster as dg

from assets.arena.model_weights import model_weights
from assets.partitions import ACCELERATOR, models
from assets.step import PlatformResource, Results, report, step
from paddock.domain.arena.capacity import owner_of
from paddock.domain.checks import Check
from paddock.services.arena.deployment import deploy_engine
from paddock.services.arena.progress import get_model

CHECKS = {"runs": "The device can serve the model, and its engine answers a real request."}


@step("arena/deployed_engine", models, deps=[model_weights], checks=CHECKS, kinds=["vllm"], pool=ACCELERATOR)
def deployed_engine(context: dg.AssetExecutionContext, platform: PlatformResource) -> Results:
    """The engines that write and pick the model's replies. While the device is full there are none."""
    if model := deploy_engine(platform, context.partition_key):
        engines = {checkpoint.repo: owner_of(checkpoint) for checkpoint in model.facts.served}
        yield from report(context, [Check(name="runs", passed=True)], {"engines": engines})
    elif (model := get_model(platform, context.partition_key)).status == "failed":
        yield from report(context, [Check(name="runs", passed=False, reason=model.reason)], None)
