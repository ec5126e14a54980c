"""The words in which the pages name a form's fields, and a model's record."""

import re

LABELS = {
    "name": "Your name",
    "key": "Key",
    "patch": "Patch",
    "flags": "Settings",
    "sealed_hash": "Sealed hash",
    "url": "URL",
    "hotkey": "Hotkey",
    "signature": "Signature",
    "payment_tx": "Payment",
    "model_repo": "Model on the hub",
    "model_name": "Name",
    "revision": "Revision",
    "reward_model": "Reward model",
    "quantization": "Quantisation",
    "temperature": "Temperature",
    "top_p": "Top-p",
    "min_p": "Min-p",
    "top_k": "Top-k",
    "presence_penalty": "Presence penalty",
    "frequency_penalty": "Frequency penalty",
    "stopping_words": "Stop at",
    "max_input_tokens": "Longest prompt, in tokens",
    "max_output_tokens": "Longest reply, in tokens",
    "best_of": "Best of",
    "memory_template": "Template of the memory",
    "prompt_template": "Template of the prompt",
    "bot_template": "Template of the bot's turn",
    "user_template": "Template of the user's turn",
    "response_template": "Template that starts the reply",
    "model_architecture": "Architecture",
    "model_size": "Parameters",
    "family_friendly_score": "Share of family-friendly replies",
}
_NAMED = re.compile(r"^The (?:form|commitment): (?:\w+\.)*?([a-z_]+)(?:\.\d+)*(?=[ :])", re.MULTILINE)
# What most readers want of a model's record, in that order.
MAIN_FACTS = (
    *("model_repo", "revision", "model_size", "model_architecture", "quantization", "best_of", "reward_model"),
    *("temperature", "top_p", "top_k", "max_input_tokens", "max_output_tokens", "family_friendly_score"),
)


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " ").capitalize())


def with_labels(message: str, field: str | None) -> str:
    """A refusal of a form's field, with its label in place of its name."""
    said = message.removeprefix(f"{field}: ")
    if (named := _NAMED.sub(lambda found: label(found[1]), said)) != said:
        return named
    if field not in LABELS:
        return said if said.startswith("No ") else message
    return said if said.startswith("The ") else f"{LABELS[field]}: {said}"
