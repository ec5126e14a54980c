import pytest

from paddock.domain.patch.source import Change, check_syntax, fingerprint


def of(files, before=None):
    files = {"v/m.py": files} if isinstance(files, str) else files
    changes = [Change(path, before, text) for path, text in files.items()]
    check_syntax(changes)
    return fingerprint(changes)


def spelled(code, name):
    if isinstance(code, str):
        return code.replace("§", name)
    return {path: spelled(text, name) for path, text in code.items()}


HIDDEN = {
    "local": "def f(x):\n § = x + 1\n return §",
    "loop, with and except": "def f(x):\n for § in x: pass\n with x as §: pass\n try: 1/x\n except E as §: g(§)",
    "pattern": "def f(x):\n match x:\n  case [§]: return §\n  case {**§}: return §",
    "comprehension": "y = [§ for § in x if §]",
    "walrus": "def f(x):\n [(§ := i) for i in x]\n return §",
    "closure": "def f():\n § = 0\n def g():\n  nonlocal §\n  § += 1\n return g",
    "import as": "def f():\n import torch as §\n return §.x",
    "inner function": "def f(x):\n def §(y): return y\n x.run = §",
    "parameter of an inner function": "def f(x):\n def g(§): return §\n return g(x)",
    "private global": "_§ = {}\ndef f():\n global _§\n _§ = g(_§)",
    "private function and its parameter": "def _§(§): return §\ndef f(): return _§(1)",
    "private function of another file": {"v/a.py": "from .b import _§\n_§(1)", "v/b.py": "def _§(§): return §"},
}
SHOWN = {
    "public name": "§ = 1",
    "public parameter": "def f(§): return §",
    "parameter given by keyword": "def f():\n def g(§=1, **k): return §\n return g(a=2)",
    "parameter given by a mapping": "def f(k):\n def g(§): return §\n return g(**k)",
    "parameter of a function that gets out": "def f(x):\n def g(§): return §\n x.run = g",
    "parameter of a decorated function": "def f():\n @inject\n def g(§): return §\n return g()",
    "parameter of a lambda": "f(lambda §: §)",
    "private function's keyword": {"v/a.py": "from v.b import _f\n_f(a=1)", "v/b.py": "def _f(§=0, **k): return §"},
    "global": "def f():\n global §\n § = 1",
    "global that is hidden from an inner function": "def f():\n § = 1\n def g():\n  global §\n  return §",
    "local that hides a global": "def f():\n § = 1\n return a",
    "first iterable": "def f(): return [§ for § in §]",
    "default": "def f():\n def g(§=§): return §\n return g()",
    "attribute": "def f(x): x._§ = 1",
    "class attribute": "def f():\n class C:\n  § = 1\n return C",
    "module": "def f():\n import §\n return §",
    "locals()": "def f():\n § = 1\n return locals()",
    "locals under another name": "peek = locals\ndef f():\n § = 1\n return peek()",
    "eval": "def f():\n § = 1\n return eval(text)",
    "frame": {"v/a.py": "def f():\n § = 1\n g()", "v/b.py": "def g(): return sys._getframe(1).f_locals"},
    "self-documenting string": "def f():\n § = 1\n return f'{§=}'",
    "registered function": "def f():\n def §(): pass\n register(§)",
    "function whose name is read": "def f():\n def §(): pass\n return §\nprint(f().__name__)",
    "private class": "class _§: pass",
    "private name in a string": "_§ = 1\ngetattr(m, '_a')",
    "private name in globals()": "_§ = 1\nglobals()[key]",
    "private name as an attribute": {"v/a.py": "b._a", "v/b.py": "_§ = 1"},
    "private name of a library": {"v/a.py": "from torch import _§\n_§()", "v/b.py": "_§ = 1"},
    "private name imported late": {"v/a.py": "def f():\n from .b import _a", "v/b.py": "_§ = 1"},
    "private name in a data file": {"v/a.json": '"v.b._a"', "v/b.py": "_§ = 1"},
}


@pytest.mark.parametrize("name", HIDDEN)
def test_renaming_what_no_other_code_can_see_makes_no_new_fingerprint(name):
    assert of(spelled(HIDDEN[name], "a")) == of(spelled(HIDDEN[name], "b"))


@pytest.mark.parametrize("name", SHOWN)
def test_a_name_that_may_matter_is_part_of_the_fingerprint(name):
    assert of(spelled(SHOWN[name], "a")) != of(spelled(SHOWN[name], "b"))


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n a, b = g()\n return {}",
        "def f():\n def g(a, b): return {}\n return g(1, 2)",
        "def f():\n a = 1\n def g():\n  b = 2\n  return {}\n return g()",
        "def _f(a, b): return {}",
        "_a, _b = 1, 2\ndef f(): return _{}",
    ],
)
def test_using_one_variable_for_another_makes_a_new_fingerprint(code):
    assert of(code.format("a")) != of(code.format("b"))


def test_a_private_name_of_the_baseline_keeps_its_spelling():
    assert of("_a = 2", before="_a = 1") != of("_b = 2", before="_a = 1")


def test_renaming_a_local_in_one_more_file_makes_no_new_fingerprint():
    real, renamed = Change("x.py", "x = 1", "x = 2"), Change("y.py", "def f(): a = 1", "def f(): b = 1")
    assert fingerprint([real, renamed]) == fingerprint([real])
