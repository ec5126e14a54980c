"""What a score means, in words. Saving a third of the time is being half as fast again."""


def gain_name(rule: str) -> str:
    return "goodput gained" if rule == "goodput" else "time saved"


def as_fast(score: float, rule: str) -> str:
    if rule == "goodput":
        return f"{1 + score:.2f} times the goodput"
    return f"{1 / max(1 - score, 1e-9):.2f} times as fast"
