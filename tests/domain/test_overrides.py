import pytest
from pydantic import TypeAdapter, ValidationError

from paddock.domain.engine import Engine
from paddock.domain.errors import Refused
from paddock.domain.overrides import AllowedSettings, Overrides, check_overrides, read_overrides
from paddock.domain.patch.entry import join_entry, split_entry

read_allowed = TypeAdapter(AllowedSettings).validate_python
ALLOWED = read_allowed(
    {
        "--dtype": ["float16", "bfloat16"],
        "--max-num-seqs": {"min": 1, "max": 64},
        "--share": {"min": 0.5, "max": 1},
        "--enforce-eager": True,
        "LEVEL": [0, 1],
    }
)


def checked(text):
    return str(check_overrides(read_overrides(text, "It"), ALLOWED))


def test_settings_replace_an_engines_own_and_leave_the_rest():
    engine = read_overrides("A='b c' --dtype=half --no-enforce_eager --x -1", "It").applied_to(
        Engine(flags=("--dtype", "float32", "--y", "2", "--enforce-eager"))
    )
    assert (engine.flags, engine.environment) == (
        ("--y", "2", "--dtype=half", "--no-enforce_eager", "--x", "-1"),
        {"A": "b c"},
    )


def test_every_spelling_and_order_of_the_same_settings_gives_one():
    assert checked("LEVEL=1 --share=.50 --max_num_seqs 08") == checked("LEVEL=1 --max-num-seqs=8 --share 0.5")
    assert checked("--no-enforce-eager --dtype float16") == "--dtype float16 --no-enforce-eager"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("--max-num-seqs 65", "--max-num-seqs takes a whole number from 1 to 64"),
        *((f"--max-num-seqs {odd}", "from 1 to 64") for odd in ("1.5", "1_0", "1k", "\u0668", "", "1 2", "-1")),
        ("--share nan", "a number from 0.5 to 1"),
        ("--dtype float8", "one of float16, bfloat16"),
        ("--no-dtype float16", "one of float16, bfloat16"),
        ("--enforce-eager yes", "takes no value"),
        ("--dty float16", "--dty may not be set"),
        ("LD_PRELOAD=x", "LD_PRELOAD may not be set"),
        ("LEVEL=2", "one of 0, 1"),
        ("--enforce-eager --no-enforce-eager", "set twice"),
        ("--model other", "Paddock sets --model itself"),
        ("float16", "is no flag"),
        ("--dtype 'float16", "no closing quotation"),
        ("--x " * 3000, "over the limit"),
    ],
)
def test_what_is_not_allowed_is_refused_with_what_is(text, cause):
    with pytest.raises(Refused, match=cause):
        checked(text)


@pytest.mark.parametrize(
    "stated",
    [{"--port": True}, {"PATH": ["x"]}, {"X": True}, {"--a_b": True}, {"--a": []}, {"--a": False}, {"--a": {"min": 1}}],
)
def test_a_list_of_settings_that_cannot_be_meant_is_refused(stated):
    with pytest.raises(ValidationError):
        read_allowed(stated)


def test_a_stored_list_of_settings_reads_back_the_same():
    assert read_allowed({name: each.model_dump(mode="json") for name, each in ALLOWED.items()}) == ALLOWED


def test_an_entry_is_settings_a_patch_or_both_in_one_file():
    flags = Overrides(flags=("--dtype", "a b"))
    assert split_entry(join_entry("--dtype\n'a b'", b"")) == (flags, False)
    assert split_entry(join_entry("--dtype 'a b'", "--- a\n".encode("utf-16"))) == (flags, True)
    assert split_entry(b"--- a\n") == (Overrides(), True)
    with pytest.raises(Refused, match="must be the first line"):
        split_entry(b"\n" + join_entry("--x", b"--- a\n"))
