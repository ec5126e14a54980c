"""A model's submission from YAML or JSON.

Numbers are read as text and each field converts its own, so revision 1e5 and model_name 007 stay as they were typed.
"""

import json
import re
from typing import Any

import yaml

from paddock.domain.arena.submission import ModelSubmission
from paddock.domain.errors import Refused
from paddock.domain.settings_file import validate
from paddock.domain.text import decode, printable

MAX_SUBMISSION_BYTES = 256_000
_MAX_VALUES = 500
_MAX_DEPTH = 8
_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map", "timestamp")}
_NULL = "tag:yaml.org,2002:null"
_QUOTE = "Put text that has braces, a colon or # in double quotes"


def read_submission(data: bytes, source: str) -> ModelSubmission:
    try:
        return validate(ModelSubmission, _read_fields(data, source), source)
    except Refused as error:
        raise Refused(printable(str(error))) from None


def _read_fields(data: bytes, source: str) -> dict[str, Any]:
    if len(data) > MAX_SUBMISSION_BYTES:
        raise Refused(f"{source} is over {MAX_SUBMISSION_BYTES:,} bytes. A submission names a model, and holds none.")
    text = decode(data, source)
    try:
        fields = _parse(text, source)
    except RecursionError:
        raise _too_deep(source) from None
    if not isinstance(fields, dict):
        raise Refused(f"{source} has no fields. Start with a line like: model_repo: owner/model")
    return fields


def _parse(text: str, source: str) -> Any:
    # YAML is not quite a superset of JSON: it refuses tabs, and splits an escaped emoji in two.
    if text.lstrip().startswith("{") or source.lower().endswith(".json"):
        try:
            return _read_json(text, source)
        except json.JSONDecodeError as error:
            # Read as YAML, a comment in JSON would become part of a value.
            if not source.lower().endswith((".yaml", ".yml")):
                raise Refused(
                    f"{source} line {error.lineno}: not valid JSON ({error.msg}). "
                    "Use double quotes, no comments, and commas only between items."
                ) from None
    return _read_yaml(text, source)


def _read_json(text: str, source: str) -> Any:
    def section(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, value in pairs:
            if name in fields:
                raise Refused(f"{source}: {name} is given twice. Keep one.")
            fields[name] = value
        return fields

    fields = json.loads(text, object_pairs_hook=section, parse_int=str, parse_float=str)
    if _depth(fields) > _MAX_DEPTH:
        raise _too_deep(source)
    return fields


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _too_deep(source: str) -> Refused:
    return Refused(f"{source} is nested too deeply. A submission's only sections are generation_params and formatter.")


def _read_yaml(text: str, source: str) -> Any:
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.MarkedYAMLError as error:
        # An open quote or bracket is noticed only at the end, far from where it began.
        marks = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
        raise Refused(
            f"{source} line {marks[-1]}: not valid YAML ({error.problem}"
            + (f", {error.context} from line {marks[0]}" if len(marks) > 1 else "")
            + f"). Indent with spaces. {_QUOTE}."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Refused(f"{source} line {line}: there is a control character. Remove it.") from None
    except (ValueError, OverflowError):
        raise Refused(f"{source} has an escape or a directive that is out of range. Remove it.") from None
    if len(documents) > 1:
        line = documents[1].start_mark.line + 1
        raise Refused(f"{source} line {line}: a second document starts here. Give each submission its own file.")
    return _Tree(text, source).value(documents[0], "", 0) if documents else None


class _Tree:
    """YAML's nodes as dicts, lists and text. Nothing is constructed from a tag."""

    def __init__(self, text: str, source: str) -> None:
        self._text, self._source, self._values = text, source, 0

    def value(self, node: yaml.Node, field: str, depth: int) -> Any:
        self._values += 1
        if depth > _MAX_DEPTH:
            raise _too_deep(self._source)
        if self._values > _MAX_VALUES:
            raise self._refuse(node, f"there are over {_MAX_VALUES} values, counting aliases. Keep only the settings")
        if node.tag.startswith("!") or (node.tag not in _TAGS and not _is_symbol(node)):
            raise self._refuse(node, f"the tag {node.tag} is not allowed. Remove it, or put the text in double quotes")
        if isinstance(node, yaml.MappingNode):
            return self._section(node, field, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self._item(item, field, depth + 1) for item in node.value]
        return self._scalar(node, field)

    def _section(self, node: yaml.Node, field: str, depth: int) -> dict[str, Any]:
        if _is_free_text(field):
            raise self._refuse(node, f"{field} was read as a section, not as text. {_QUOTE}")
        fields: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refuse(key, f"a field's name is not plain text. {_QUOTE}")
            if key.value in fields:
                raise self._refuse(key, f"{key.value} is given twice. Keep one")
            fields[key.value] = self.value(value, key.value, depth + 1)
        return fields

    def _item(self, node: yaml.Node, field: str, depth: int) -> Any:
        value = self.value(node, field, depth)
        if value is None and not node.value:
            raise self._refuse(node, f"an item of {field or 'the list'} is empty. {_QUOTE}")
        # An item has no default, so `null` and `~` can only be words.
        return node.value if value is None else value

    def _scalar(self, node: Any, field: str) -> str | None:
        if _is_free_text(field) and node.style != '"' and "\\n" in node.value:
            raise self._refuse(
                node, f'\\n in {field} is a new line only in double quotes. Write "\\n", or "\\\\n" for the two letters'
            )
        rest_of_line = self._text[node.end_mark.index :].partition("\n")[0]
        if field.endswith("_template") and not node.style and re.match(r"\s*#.*\{\w+\}", rest_of_line):
            raise self._refuse(node, f"# starts a comment in the middle of {field}. {_QUOTE}")
        return None if node.tag == _NULL else str(node.value)

    def _refuse(self, node: yaml.Node, problem: str) -> Refused:
        return Refused(f"{self._source} line {node.start_mark.line + 1}: {problem}.")


def _is_free_text(field: str) -> bool:
    return field == "stopping_words" or field.endswith("_template")


def _is_symbol(node: yaml.Node) -> bool:
    """Whether the node is one of the two words that YAML 1.1 gives tags of their own."""
    return node.value in ("=", "<<")
