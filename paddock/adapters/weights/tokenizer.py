"""A model's tokenizer: whether it can be loaded without code, and which of its tokens steer the model."""

import re
from collections.abc import Iterator
from typing import Any

from paddock.adapters.weights.config import table
from paddock.adapters.weights.origin import Origin
from paddock.domain.errors import Refused
from paddock.domain.text import printable

_VOCABULARIES = (
    {"tokenizer.json"},
    {"vocab.json", "merges.txt"},
    {"vocab.txt"},
    {"tokenizer.model"},
    {"spiece.model"},
    {"sentencepiece.bpe.model"},
    {"tekken.json"},
)
TOKENIZER_FILES = frozenset().union(
    *_VOCABULARIES,
    ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    ("chat_template.jinja", "chat_template.json"),
)
# Tags such as <think> are added without being marked special. So are runs of spaces, which are plain text.
_TAG = re.compile(r"<.+>|\[.+\]")
_BUILT_IN = ("[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]", "<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")


def read_tokenizer(origin: Origin, *, remote_code: bool = False) -> tuple[bool, tuple[str, ...]]:
    """Whether it has a chat template, and its special tokens."""
    settings = origin.json("tokenizer_config.json")
    remote = settings.get("auto_map")
    is_own = isinstance(remote, list) or "AutoTokenizer" in table(settings, "auto_map")
    if is_own and not remote_code:
        raise Refused(
            f"The tokenizer of {origin.name} needs remote code (auto_map in tokenizer_config.json), and a model's own "
            "code is not run. Save it as a plain tokenizer.json, or ask the operator to allow it."
        )
    if not is_own and not any(files <= origin.sizes.keys() for files in _VOCABULARIES):
        raise Refused(f"{origin.name} has no tokenizer. Save its tokenizer.json beside the weights.")
    tokens = {*_named(settings), *_named(origin.json("special_tokens_map.json")), *_added(origin, settings)}
    has_chat_template = bool(settings.get("chat_template") or origin.sizes.get("chat_template.jinja"))
    return has_chat_template, tuple(sorted(token for token in tokens if token.strip() and printable(token) == token))


def _named(settings: dict[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        if key.endswith("_special_tokens") and isinstance(value, list | dict):
            tokens = list(value.values()) if isinstance(value, dict) else value
        else:
            tokens = [value] if key.endswith("_token") else []
        for token in tokens:
            if isinstance(text := token.get("content") if isinstance(token, dict) else token, str):
                yield text


def _added(origin: Origin, settings: dict[str, Any]) -> Iterator[str]:
    added = [*table(settings, "added_tokens_decoder").values()]
    added += [{"content": text} for text in origin.json("added_tokens.json")]
    if "tokenizer.json" in origin.sizes:
        added += _added_in_tokenizer(origin)
    else:
        # Such a tokenizer takes its special tokens from its class.
        words = origin.read("vocab.txt").decode(errors="replace").split() if "vocab.txt" in origin.sizes else []
        yield from {*words, *origin.json("vocab.json")}.intersection(_BUILT_IN)
    for token in added:
        match token:
            case {"content": str(text)} if token.get("special") or _TAG.fullmatch(text):
                yield text


def _added_in_tokenizer(origin: Origin) -> list[dict[str, Any]]:
    from tokenizers import Tokenizer

    data = origin.read("tokenizer.json")
    try:
        tokens = Tokenizer.from_buffer(data).get_added_tokens_decoder().values()
    except BaseException as error:
        # A panic in the library's Rust is no `Exception`.
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        raise Refused(f"{origin.what('tokenizer.json')} is damaged: {printable(str(error)[:200])}.") from None
    return [{"content": token.content, "special": token.special} for token in tokens]
