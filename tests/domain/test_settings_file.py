import pytest

from paddock.domain.arena.settings import ArenaSettings
from paddock.domain.errors import Refused
from paddock.domain.settings_file import read_toml, validate


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 400_000 + "a = 1", "more than 32 dotted parts"),
        ("[" + """'a' . "\\"b".""" * 20 + "a]", "more than 32 dotted parts"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a = " + "9" * 100_000, "not valid TOML"),
        ("\n".join(f"key{number} = 1" for number in range(1000)), "has 981 more problems"),
        (f"name = 'x'\nbattle_expiry_s = '{'x' * 100_000}'", r"battle_expiry_s is 'x+\.\.\."),
    ],
    ids=lambda value: value[:12],
)
def test_a_monstrous_file_gets_a_short_refusal(text, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        validate(ArenaSettings, read_toml(text.encode(), "a.toml"), "a.toml")
    assert len(str(refusal.value)) < 10_000


def test_a_name_may_have_as_many_parts_as_the_limit():
    assert list(read_toml(b"a." * 31 + b"a = 1.5", "a.toml")) == ["a"]
