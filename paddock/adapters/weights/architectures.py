"""The architectures that a vLLM release serves, read from its source without importing it."""

import ast
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from paddock.domain.arena.checkpoint import Kind
from paddock.domain.errors import PlatformFault

_CLASSIFIER = "ForSequenceClassification"
_GENERATORS = ("ForCausalLM", "ForConditionalGeneration", "ChatModel", "LMHeadModel")


@dataclass(frozen=True)
class Architectures:
    generate: frozenset[str]
    classify: frozenset[str]
    encoders: frozenset[str] = frozenset()
    """The classifiers that keep no key-value cache."""
    self_contained: frozenset[str] = frozenset()
    """Those that load without a repository's own code, even where it offers some."""

    def kind(self, architecture: str) -> Kind | None:
        if architecture in self.generate:
            return "generate"
        return "classify" if architecture in self.classify else None


@cache
def supported_architectures(source: Path) -> Architectures:
    """The architectures that vLLM's own registry names.

    vLLM hands any other architecture to its Transformers backend, which may or may not load it. That backend has no
    place for DistilBERT's `pre_classifier`, for one.
    """
    registry = source / "vllm" / "model_executor" / "models" / "registry.py"
    tables = _tables(registry)
    if not tables.get("_TEXT_GENERATION_MODELS"):
        raise PlatformFault(f"Cannot find vLLM's list of models in {registry}. Use the release that Paddock pins.")
    others = {**tables.get("_MULTIMODAL_MODELS", {}), **tables.get("_TRANSFORMERS_SUPPORTED_MODELS", {})}
    generate = {*tables["_TEXT_GENERATION_MODELS"], *(name for name in others if name.endswith(_GENERATORS))}
    native = {
        name: ast.unparse(entry)
        for name, entry in tables.get("_SEQUENCE_CLASSIFICATION_MODELS", {}).items()
        if name.endswith(_CLASSIFIER)
    }
    # The registry's `_normalize_arch` finds a classifier's language model by swapping these suffixes.
    converted = {
        name.removesuffix(suffix) + _CLASSIFIER: name
        for suffix in reversed(_GENERATORS)
        for name in generate
        if name.endswith(suffix)
    }
    plain = _tested_without_remote_code(source)
    return Architectures(
        generate=frozenset(generate),
        classify=frozenset({*native, *converted}),
        encoders=frozenset(name for name, entry in native.items() if "bert" in entry or "Bidirectional" in name),
        self_contained=frozenset(plain | {name for name, base in converted.items() if base in plain}),
    )


def _tested_without_remote_code(source: Path) -> set[str]:
    """The architectures whose example in vLLM's tests needs no `trust_remote_code`."""
    tables = _tables(source / "tests" / "models" / "registry.py")
    examples = [(name, ast.unparse(entry)) for table in tables.values() for name, entry in table.items()]
    return {name for name, _ in examples} - {name for name, entry in examples if "trust_remote_code=True" in entry}


def _tables(file: Path) -> dict[str, dict[str, ast.expr]]:
    tables = {}
    for statement in ast.parse(file.read_bytes()).body if file.is_file() else ():
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict() as table)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Dict() as table)
            ):
                entries = zip(table.keys, table.values, strict=True)
                tables[name] = {str(key.value): value for key, value in entries if isinstance(key, ast.Constant)}
    return tables
