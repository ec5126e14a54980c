"""The settings that a search may change, and the values that it may give each."""

import shlex
from collections.abc import Mapping, Sequence

from paddock.domain.engine import Engine
from paddock.domain.overrides import Allowed, Overrides, group_flags, read_overrides, setting_of

UNSET = ""
Space = Mapping[str, Sequence[str]]
"""For each flag or variable, the likeliest gain first, its choices as a shell would take them."""
Choices = Mapping[str, str]
"""One choice for each."""
_VALUES_OF_A_RANGE = 5


def flag(name: str, *values: object) -> dict[str, list[str]]:
    """The engine's own default, and these values."""
    return {name: [UNSET, *(shlex.join([name, str(value)]) for value in values)]}


def switch(name: str) -> dict[str, list[str]]:
    return {setting_of(name): [UNSET, name]}


def space_of(allowed: Mapping[str, Allowed]) -> Space:
    """From a campaign's `[settings]`. A range gives a few values, evenly spread in their logarithm if they can be."""

    def choices(name: str, each: Allowed) -> list[str]:
        if not (values := each.choices or _spread(each)):
            return [name]
        return [shlex.join([name, v]) if name.startswith("-") else f"{name}={shlex.quote(v)}" for v in values]

    return {setting_of(name): choices(name, each) for name, each in allowed.items()}


def choices_in(settings: Engine, space: Space) -> dict[str, str]:
    own = {setting_of(words[0]): shlex.join(words) for words in group_flags(settings.flags)}
    own |= {name: f"{name}={shlex.quote(value)}" for name, value in settings.environment.items()}
    return {name: own.get(name, UNSET) for name in space}


def with_choices(settings: Engine, choices: Choices) -> Engine:
    flags = [word for words in group_flags(settings.flags) if setting_of(words[0]) not in choices for word in words]
    environment = {name: value for name, value in settings.environment.items() if name not in choices}
    return as_overrides(choices).applied_to(settings.but(flags=tuple(flags), environment=environment))


def as_overrides(choices: Choices) -> Overrides:
    variables_first = sorted(choices.values(), key=lambda text: text.startswith("-"))
    return read_overrides(" ".join(variables_first), "The space")


def changes(choices: Choices, base: Choices) -> dict[str, str]:
    return {name: choice for name, choice in choices.items() if choice != base[name]}


def in_words(changed: Choices) -> str:
    return ", ".join(choice or f"{name} left to the engine" for name, choice in changed.items())


def _spread(allowed: Allowed) -> list[str]:
    if (low := allowed.min) is None or (high := allowed.max) is None:
        return []
    shares = (step / (_VALUES_OF_A_RANGE - 1) for step in range(_VALUES_OF_A_RANGE))
    values = (low * (high / low) ** share if low > 0 else low + (high - low) * share for share in shares)
    is_whole = isinstance(low, int) and isinstance(high, int)
    return list(dict.fromkeys(str(round(value) if is_whole else float(f"{value:.3g}")) for value in values))[::-1]
