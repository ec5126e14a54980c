from assets.arena.ratings import ratings
from assets.step import Report, step
from paddock.services.arena.life_cycle import apply_rules
from paddock.services.platform import Platform


def _apply(platform: Platform) -> Report:
    changed = {model.id: model.status for model in apply_rules(platform)}
    return Report({"changed": changed}, is_repeat=not changed)


@step("arena/life_cycle", None, deps=[ratings], update=lambda platform: [("", _apply(platform))])
def life_cycle(platform: Platform, _: str) -> Report:
    """Deactivates models that are surely below their arena's cut, and tears down those long inactive."""
    return _apply(platform)
