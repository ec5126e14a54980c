"""The words in which the pages name a form's fields, and a model's record."""

import re

LABELS = {
    "name": "Your name",
    "key": "Key",
    "patch": "Patch",
    "flags": "Settings",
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
# What most readers want of a model's record, in that order.
MAIN_FACTS = (
    *("model_repo", "revision", "model_size", "model_architecture", "quantization", "best_of", "reward_model"),
    *("temperature", "top_p", "top_k", "max_input_tokens", "max_output_tokens", "family_friendly_score"),
)


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " ").capitalize())


def with_labels(message: str, field: str | None) -> str:
    """A refusal without the name of the field before it, and with labels for the names that begin its lines."""
    message = message.removeprefix(f"{field}: ")
    named = re.sub(
        r"(?m)^The (?:form|commitment|query): (?:\w+\.)*?([a-z_]+)(?:\.\d+)*(?=[ :])", lambda m: label(m[1]), message
    )
    is_bare = (
        named == message and field in LABELS and message.startswith(("It ", "Write ", "Field ", "Input ", "String "))
    )
    return f"{label(str(field))}: {named}" if is_bare else named
