import dagster as dg

from assets.arena.stress_metrics import stress_metrics
from assets.partitions import ACCELERATOR
from assets.step import PlatformResource
from paddock.services.arena.judging import judge_battles


@dg.asset(key_prefix="arena", group_name="arena", deps=[stress_metrics], kinds={"vllm"}, pool=ACCELERATOR)
def judged_battles(platform: PlatformResource) -> dg.MaterializeResult[None]:
    """A batch of battles on which a model votes, for models that people have not voted on enough."""
    return dg.MaterializeResult(metadata={"battles": judge_battles(platform)})
