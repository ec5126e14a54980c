import pytest

from paddock.domain.errors import Refused
from paddock.domain.patch.source import Change, check_syntax, fingerprint


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        ("x.py", "x = 1\ndef f(:\n", "x.py line 2 is not valid Python"),
        ("x.py", "return 1\n", "line 1 .* outside function"),
        ("x.py", "# coding: nope\n", "x.py is not valid Python: unknown encoding"),
        ("x.json", '{\n"a": 1,}', "x.json line 2 is not valid JSON"),
        pytest.param("x.json", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_does_not_parse_is_refused_with_its_line(path, text, cause):
    with pytest.raises(Refused, match=cause):
        check_syntax([Change(path, None, text)])


def test_patched_code_is_never_run(tmp_path):
    check_syntax([Change("x.py", None, f"open({str(tmp_path / 'ran')!r}, 'w')\n")])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("path", "one", "other", "same"),
    [
        ("x.py", "def f(a):\n  return 'x', 16", 'def f( a, ):\n\t"Doc."\n\treturn (u"x", 0x10)  # why', True),
        ("x.json", '{"a": 1, "b": 2}', '{\n"b":2,"a":1}', True),
        ("x.py", "x = 1", "x = 1.0", False),
        pytest.param("x.py", f"0x{'f' * 6000}.real", f"0o{'7' * 8000}.real", True, id="one long number"),
        pytest.param("x.py", f"x = 0x{'f' * 6000}", f"x = 0x{'f' * 5999}e", False, id="two long numbers"),
        ("x.py", "x = 'a'", "x = a", False),
        ("x.py", "def f(*, a): pass", "def f(*, a=None): pass", False),
        ("x.py", "if a:\n b\n c", "if a:\n b\nc", False),
        ("x.py", "", None, False),
        ("x.jinja", "a", "a ", False),
    ],
)
def test_a_fingerprint_follows_meaning_and_not_form(path, one, other, same):
    assert (fingerprint([Change(path, "0", one)]) == fingerprint([Change(path, "0", other)])) is same


def test_a_comment_in_one_more_file_makes_no_new_fingerprint():
    real = Change("x.py", "x = 1", "x = 2")
    assert fingerprint([Change("y.py", "y = 1", "y = 1  # mine"), real]) == fingerprint([real])
