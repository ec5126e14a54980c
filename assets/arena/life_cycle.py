import dagster as dg

from assets.arena.ratings import ratings
from assets.step import PlatformResource
from paddock.services.arena.life_cycle import apply_rules


@dg.asset(key_prefix="arena", group_name="arena", deps=[ratings])
def life_cycle(platform: PlatformResource) -> dg.MaterializeResult[None]:
    """Deactivates models that are surely below their arena's cut, and tears down those long inactive."""
    return dg.MaterializeResult(metadata={"changed": {model.id: model.status for model in apply_rules(platform)}})
