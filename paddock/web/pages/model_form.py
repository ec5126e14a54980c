"""A model's submission as a form's fields, and back."""

import json
from collections.abc import Mapping
from typing import Any

from paddock.domain.arena.submission import Formatter, GenerationParams, ModelSubmission
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate

PLAIN = ("model_repo", "model_name", "revision", "quantization", "reward_model")
NUMBERS = tuple(name for name in GenerationParams.model_fields if name != "stopping_words")
TEMPLATES = tuple(name for name in Formatter.model_fields if name.endswith("_template"))


def fields_of(spec: ModelSubmission) -> dict[str, str]:
    own = not spec.formatter.uses_chat_template
    # Naming one template gives the others their plain forms, as a start for someone who writes their own.
    templates = spec.formatter if own else Formatter(response_template="{bot_name}:")
    return {
        **{name: getattr(spec, name) or "" for name in PLAIN},
        **{name: str(getattr(spec.generation_params, name)) for name in NUMBERS},
        **{name: getattr(templates, name) for name in TEMPLATES},
        "stopping_words": json.dumps(spec.generation_params.stopping_words, ensure_ascii=False),
        "own_templates": "on" * own,
        "truncate_by_message": "on" * spec.formatter.truncate_by_message,
    }


def spec_of(fields: Mapping[str, str]) -> ModelSubmission:
    """The submission in a form's fields. A field that is left empty takes its default."""

    def filled(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := fields.get(name, "").strip())}

    try:
        words = json.loads(fields.get("stopping_words", "").strip() or "[]")
    except (ValueError, RecursionError):
        raise Refused('Write a list in JSON, such as ["\\n", "You:"].', field="stopping_words") from None
    # A browser sends each new line as CRLF.
    templates = {name: fields.get(name, "").replace("\r\n", "\n") for name in TEMPLATES if fields.get("own_templates")}
    values = {
        **filled(PLAIN),
        "generation_params": {**filled(NUMBERS), "stopping_words": words},
        "formatter": {**templates, "truncate_by_message": bool(fields.get("truncate_by_message"))},
    }
    return validate(ModelSubmission, values, "The form")
