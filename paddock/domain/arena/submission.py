"""What a submitter gives the arena: a model, its sampling settings and its prompt format."""

import difflib
import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from paddock.domain.bench.endpoint import read_endpoint
from paddock.domain.engine import MAX_STOP_STRINGS
from paddock.domain.errors import Refused
from paddock.domain.frozen import Frozen
from paddock.domain.names import MAX_LABEL

_PLAIN_TEMPLATES = {
    "memory_template": "{memory}\n",
    "prompt_template": "{prompt}\n",
    "bot_template": "{bot_name}: {message}\n",
    "user_template": "{user_name}: {message}\n",
    "response_template": "{bot_name}:",
}
_MAX_REPEATS = 3
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_HUB_PART = r"\w([\w.-]{0,94}\w)?"


def is_folder(repo: str) -> bool:
    return repo.startswith(("/", "./", "../", "~"))


def check_server(url: str | None, key_env: str | None) -> None:
    """For the validator of a model or a judge that may be at a URL."""
    if key_env and url is None:
        raise ValueError("key_env is for a model at a url. Give one, or leave key_env out")
    try:
        if url is not None:
            read_endpoint(url, "chat")
    except Refused:
        raise ValueError("Give a url such as https://host/v1, with no user name. A key goes in key_env") from None


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Use a number")
    return value


_Number = Annotated[float, BeforeValidator(_not_a_switch)]
_Count = Annotated[int, BeforeValidator(_not_a_switch)]
KeyVariable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
_Template = Annotated[str, Field(max_length=10_000)]
# Repeated for each turn of a long chat.
_TurnTemplate = Annotated[str, Field(max_length=500)]


class _Section(Frozen):
    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            # An unknown field stays even when it is null, so that it is reported.
            given = {name: value for name, value in given.items() if value is not None or name not in cls.model_fields}
            return cls._completed(given)
        if not isinstance(given, cls):
            raise ValueError(f"Give a section with any of {', '.join(cls.model_fields)}")
        return given

    @classmethod
    def _completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given


class GenerationParams(_Section):
    temperature: _Number = Field(default=1.0, ge=0, le=2)
    top_p: _Number = Field(default=1.0, gt=0, le=1)
    min_p: _Number = Field(default=0.0, ge=0, le=1)
    top_k: _Count = Field(default=40, ge=-1, le=1_000_000)
    """0 and -1 both mean every token."""
    presence_penalty: _Number = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: _Number = Field(default=0.0, ge=-2, le=2)
    stopping_words: tuple[Annotated[str, Field(min_length=1, max_length=100)], ...] = ()
    max_input_tokens: _Count = Field(default=1024, ge=1, le=131_072)
    best_of: _Count = Field(default=1, ge=1, le=32)
    max_output_tokens: _Count = Field(default=64, ge=1, le=4096)

    @field_validator("stopping_words", mode="before")
    @classmethod
    def _a_short_list(cls, words: Any) -> Any:
        if isinstance(words, str):
            return (words,)
        # vLLM takes only 4 unless its environment has VLLM_MAX_STOP_STRINGS.
        if not isinstance(words, list | tuple) or len(words) > MAX_STOP_STRINGS:
            raise ValueError(f"Give a list of up to {MAX_STOP_STRINGS} words")
        return words

    @model_validator(mode="after")
    def _greedy_has_one_reply(self) -> Self:
        if self.temperature == 0 and self.best_of > 1:
            raise ValueError(
                f"at temperature 0 all {self.best_of} replies would be the same. Raise temperature, or set best_of to 1"
            )
        return self


class Formatter(_Section):
    """A submission's prompt templates. If it gives any, those left out take a plain "Name: message" form."""

    memory_template: _Template | None = None
    prompt_template: _Template | None = None
    bot_template: _TurnTemplate | None = None
    user_template: _TurnTemplate | None = None
    response_template: _Template | None = None
    truncate_by_message: bool = True

    @property
    def uses_chat_template(self) -> bool:
        return all(getattr(self, name) is None for name in _PLAIN_TEMPLATES)

    def fill(self, name: str, **values: str) -> str:
        """The named template with its values in place. The plain form serves a model that has no chat template."""
        template: str | None = getattr(self, name)
        return (_PLAIN_TEMPLATES[name] if template is None else template).format_map(values)

    @classmethod
    def _completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _PLAIN_TEMPLATES | given if given.keys() & _PLAIN_TEMPLATES else given

    @field_validator(*_PLAIN_TEMPLATES)
    @classmethod
    def _known_placeholders(cls, template: str, info: ValidationInfo) -> str:
        own = [name for name in ("memory", "prompt", "message") if name in _PLAIN_TEMPLATES[str(info.field_name)]]
        known = (*own, "bot_name", "user_name")
        if sum(match[1] in own for match in _BRACES.finditer(template)) > _MAX_REPEATS:
            raise ValueError(f"Use {{{own[0]}}} at most {_MAX_REPEATS} times")
        for match in _BRACES.finditer(template):
            if match[0] in ("{{", "}}") or match[1] in known:
                continue
            problem = f"A {match[0]} has no partner" if match[1] is None else f"{match[0]} is not a placeholder here"
            meant = template[match.end() :] if match[0] == "{" else match[1] or ""
            word = re.search(r"\w[\w -]*", meant.lower())
            near = difflib.get_close_matches(word[0], known, n=1) if word else []
            advice = f"Did you mean {{{near[0]}}}?" if near else f"Use {', '.join(f'{{{name}}}' for name in known)}."
            raise ValueError(f"{problem}. {advice} For a brace as text, write {{{{ or }}}}")
        return template


class ModelSubmission(_Section):
    """With a `url`, the model is served there already, and `model_repo` is that server's name for it."""

    url: str | None = None
    key_env: KeyVariable | None = None
    model_repo: str
    model_name: str | None = None
    revision: str = "main"
    quantization: Literal["w4a16"] | None = None
    reward_model: str = "default"
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()

    @classmethod
    def _completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        for section, model in (("generation_params", GenerationParams), ("formatter", Formatter)):
            if stray := [name for name in given if name in model.model_fields]:
                raise ValueError(f"Move {', '.join(stray)} under {section}")
        if "url" in given and isinstance(params := given.get("generation_params", {}), Mapping):
            # OpenAI's API has no top_k, so it is sent only where it is given.
            return {**given, "generation_params": {"top_k": 0, **params}}
        return given

    @model_validator(mode="after")
    def _its_server_can_do_that(self) -> Self:
        check_server(self.url, self.key_env)
        needs_weights = {
            "revision": self.revision != "main",
            "quantization": self.quantization,
            "reward_model": self.reward_model != "default",
            "formatter": self.formatter != Formatter(),
            "best_of": self.generation_params.best_of > 1,
            "max_input_tokens": self.generation_params.max_input_tokens != GenerationParams().max_input_tokens,
        }
        if self.url and (given := [name for name, is_given in needs_weights.items() if is_given]):
            raise ValueError(f"A model at a url is used as it is served. Leave out {', '.join(given)}")
        return self

    @field_validator("model_repo", "reward_model")
    @classmethod
    def _hub_name_or_folder(cls, given: str, info: ValidationInfo) -> str:
        repo = given.strip()
        if (is_folder(repo) or (repo and info.data.get("url"))) and repo.isprintable() and len(repo) <= 1024:
            return repo
        if re.fullmatch(f"({_HUB_PART}/)?{_HUB_PART}", repo, re.ASCII) and not re.search(r"--|\.\.", repo):
            return repo
        raise ValueError("Use a hub name like owner/model, or a folder that starts with /, ./, ../ or ~")

    @field_validator("model_name")
    @classmethod
    def _a_label(cls, given: str) -> str | None:
        name = " ".join(unicodedata.normalize("NFC", given).split())
        # Emoji and several scripts are spelled with joiners.
        if len(name) > MAX_LABEL or not re.sub("[\u200c\u200d]", "", name).isprintable():
            raise ValueError(f"Use up to {MAX_LABEL} printable characters")
        return name or None

    @field_validator("revision")
    @classmethod
    def _a_git_name(cls, given: str) -> str:
        revision = given.strip()
        if not re.fullmatch(r"\w[\w./+-]{0,199}", revision, re.ASCII) or ".." in revision:
            raise ValueError("Use the name of a branch or tag, or a commit's hash")
        return revision

    @field_validator("quantization", mode="before")
    @classmethod
    def _a_known_scheme(cls, given: Any) -> str | None:
        scheme = str(given).strip().lower()
        if scheme not in ("w4a16", "none"):
            raise ValueError("Use w4a16 or none")
        return None if scheme == "none" else scheme
