"""Flags and variables that replace an engine's own, and which of them a campaign lets an entry set."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from paddock.domain.engine import Engine, Environment, Flags
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.settings_file import validate
from paddock.domain.text import listed, quoted

MAX_CHARACTERS = 10_000
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# Python also reads 1_0, +1 and other scripts' digits, which an engine may take for something else.
_WHOLE, _DECIMAL = r"-?[0-9]{1,18}", r"-?[0-9]{0,18}\.?[0-9]{1,18}"


class Overrides(Frozen):
    flags: Flags = ()
    environment: Environment = Field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.flags or self.environment)

    def __str__(self) -> str:
        return " ".join(
            [*(f"{k}={shlex.quote(v)}" for k, v in self.environment.items()), *map(shlex.quote, self.flags)]
        )

    @property
    def names(self) -> list[str]:
        return [*self.environment, *(name for name, *_ in group_flags(self.flags))]

    def over(self, earlier: "Overrides | Engine") -> Self:
        """These, after those of `earlier` that they do not replace."""
        replaced = {setting_of(name) for name, *_ in group_flags(self.flags)}
        kept = [word for words in group_flags(earlier.flags) if setting_of(words[0]) not in replaced for word in words]
        return self.but(flags=(*kept, *self.flags), environment=earlier.environment | self.environment)

    def applied_to(self, engine: Engine) -> Engine:
        return engine.but(**dict(self.over(engine))) if self else engine

    def changes(self, engine: Engine) -> bool:
        before, after = group_flags(engine.flags), group_flags((new := self.applied_to(engine)).flags)
        return sorted(before) != sorted(after) or new.environment != engine.environment


class Allowed(Frozen):
    """The values that an entry may give a setting: some `choices`, a range, or none, for a switch."""

    choices: tuple[str, ...] = ()
    min: int | float | None = None
    max: int | float | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        if isinstance(value, list) and value:
            return {"choices": [str(each).lower() if isinstance(each, bool) else str(each) for each in value]}
        if value is not True and not (value and isinstance(value, dict | Allowed)):
            raise ValueError('Give choices such as ["a", "b"], a range such as { min = 1, max = 8 }, or true')
        return {} if value is True else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        ends = [end for end in (self.min, self.max) if end is not None]
        if ends and (self.choices or len(ends) == 1 or ends[0] > ends[1]):
            raise ValueError("A range needs a min, a max that is no smaller, and no choices")
        return self

    def __str__(self) -> str:
        if self.min is None:
            return f"one of {', '.join(self.choices)}" if self.choices else "no value"
        return f"a {'whole ' * self._is_whole}number from {self.min} to {self.max}"

    def read(self, values: Sequence[str]) -> list[str] | None:
        """The values in their one spelling, or None if they are not allowed."""
        if self.min is None or self.max is None:
            return list(values) if list(values) in ([[each] for each in self.choices] or [[]]) else None
        if len(values) != 1 or not re.fullmatch(_WHOLE if self._is_whole else _DECIMAL, values[0]):
            return None
        number = int(values[0]) if self._is_whole else float(values[0])
        return [str(number)] if self.min <= number <= self.max else None

    @property
    def _is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)


def _settable(allowed: dict[str, Allowed]) -> dict[str, Allowed]:
    for name, values in allowed.items():
        if not (_VARIABLE.fullmatch(name) or (_FLAG.fullmatch(name) and group_flags([name]) == [[name]])):
            raise ValueError(f'{quoted(name)} is neither a flag, written as in "--max-num-seqs", nor a variable')
        if _VARIABLE.fullmatch(name) and values.read([]) is not None:
            raise ValueError(f"The variable {name} needs choices or a range")
        try:
            read_overrides(name if name.startswith("-") else f"{name}=", name)
        except Refused:
            raise ValueError(f"Paddock sets {name} itself. Leave it out") from None
    return allowed


AllowedSettings = Annotated[dict[str, Allowed], AfterValidator(_settable)]


def split_words(text: str, source: str) -> list[str]:
    if len(text) > MAX_CHARACTERS:
        raise Refused(f"{source} has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}.", "flags")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise Refused(f"{source} cannot be split into words: {str(error).lower()}.", "flags") from None


def read_overrides(text: str, source: str) -> Overrides:
    """Reads `NAME=value --flag value` as a shell would: variables first, and then flags."""
    words, environment = split_words(text, source), {}
    while words and "=" in words[0] and not words[0].startswith("-"):
        name, _, environment[name] = words.pop(0).partition("=")
    if words and not _FLAG.match(words[0]):
        raise Refused(f"{source}: {quoted(words[0])} is no flag. Write as in NAME=1 --dtype float16.", "flags")
    if any("\0" in word for word in words):
        raise Refused(f"{source} holds a NUL.", "flags")
    return validate(Overrides, {"flags": words, "environment": environment}, source)


def check_overrides(given: Overrides, allowed: Mapping[str, Allowed]) -> Overrides:
    """The same settings in their one spelling and order. A switch may also be turned off, as in --no-NAME."""
    found: dict[str, list[str]] = {}
    for name, *values in [*map(list, given.environment.items()), *group_flags(given.flags)]:
        listed_as = next((each for each in allowed if setting_of(each) == setting_of(name)), None)
        if listed_as is None:
            choice = f"Entries may set {listed(list(allowed))}." if allowed else "This campaign takes patches only."
            raise Refused(f"{name} may not be set. {choice}")
        if (own := allowed[listed_as].read(values)) is None or (own and name != listed_as):
            raise Refused(
                f"{quoted(' '.join([name, *values]))} is not allowed: {listed_as} takes {allowed[listed_as]}."
            )
        if listed_as in found:
            raise Refused(f"{listed_as} is set twice.")
        found[listed_as] = [name, *own]
    ordered = [found[name] for name in sorted(found)]
    return Overrides(
        flags=tuple(word for words in ordered if words[0].startswith("-") for word in words),
        environment={words[0]: words[1] for words in ordered if not words[0].startswith("-")},
    )


def group_flags(words: Sequence[str]) -> list[list[str]]:
    """Each flag with its values. --a_b=1 is read as --a-b 1."""
    groups: list[list[str]] = []
    for word in words:
        name, equals, value = word.partition("=")
        if _FLAG.fullmatch(name):
            head, dot, rest = name.partition(".")
            groups.append([head.replace("_", "-") + dot + rest, *[value] * bool(equals)])
        elif groups:
            groups[-1].append(word)
    return groups


def setting_of(name: str) -> str:
    """A switch and its --no-NAME are one setting."""
    return name.replace("--no-", "--", 1)
