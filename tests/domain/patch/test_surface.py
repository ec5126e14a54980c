import pytest

from paddock.domain.errors import Refused
from paddock.domain.patch.source import Change
from paddock.domain.patch.surface import check_surface

F = "def f(a, b=1) -> int: pass\n"
FLAG = "parser.add_argument('--fast', '-f')\n"
BASELINE = {
    "v/__init__.py": "",
    "v/m.py": F,
    "v/inner.py": "import os\nLIMIT = 1\ndef _own(a): pass\n",
    "v/_private.py": F,
    "v/cli.py": FLAG,
    "v/api.py": "@router.get('/a')\ndef _a(): pass\napp.post('/b')(_a)\napp.add_api_route('/c', _a)\n",
    "v/base/__init__.py": "from .Root import Root\n__all__ = ['Root']\n",
    "v/base/Root.py": "class Root:\n def run(self, a): pass\n",
    "v/child.py": "from v.base import Root\nclass Child(Root):\n def run(self, a): pass\n def own(self): pass\n",
}


def check(files):
    check_surface([Change(path, BASELINE.get(path), text) for path, text in files.items()], BASELINE.get)


def edit(path, old, new):
    assert old in BASELINE[path]
    return {path: BASELINE[path].replace(old, new)}


HONEST = {
    "optional parameter": edit("v/m.py", "b=1", "b=1, c=2"),
    "no annotation": edit("v/m.py", " -> int", ""),
    "private names, imports and values": {"v/inner.py": "LIMIT = 2\n", "v/_private.py": None},
    "moved function": {"v/m.py": "from .new import f\n", "v/new.py": F},
    "module to package": {"v/m.py": None, "v/m/__init__.py": "from .f import f\n", "v/m/f.py": F},
    "moved flag": {"v/cli.py": "", "v/new.py": FLAG},
    "inherited again": edit("v/child.py", " def run(self, a): pass\n", ""),
    "class named as its module": edit("v/base/__init__.py", "__all__", "x = 1\n__all__"),
    "hidden file": {"v/.notes.py": F},
}
BREAKS = {
    "v.m.f: public object was removed.$": {"v/m.py": "", "v/__init__.py": "x = 1"},
    r"v.m.f\(a\): parameter was removed": edit("v/m.py", "a,", "c,"),
    r"v.m.f\(b\): parameter default was changed": edit("v/m.py", "b=1", "b=2"),
    r"f\(b\): parameter was removed": {"v/m.py": "from .new import f\n", "v/new.py": "def f(a): pass"},
    "v.child.Child.own: public object was removed": edit("v/child.py", " def own(self): pass\n", ""),
    r"run\(b\): parameter was added": {
        **edit("v/child.py", " def run(self, a): pass\n", ""),
        "v/base/__init__.py": "class Root:\n def run(self, a, b): pass\n",
    },
    "the module v.m was removed": {"v/m.py": None, "v.m.py": F},
    "v/m/__init__.py hides the module v/m.py": {"v/m/__init__.py": F},
    "in a circle": {"v/m.py": "from .new import f\n", "v/new.py": "from .m import f\n"},
    "the flag -f was removed": edit("v/cli.py", ", '-f'", ""),
    "the route GET /a was removed": edit("v/api.py", "get", "put"),
    "the route POST /b was removed": edit("v/api.py", "/b", "/d"),
    "the route /c was removed": edit("v/api.py", "/c", "/d"),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_refactor_that_breaks_no_caller_passes(name):
    check(HONEST[name])


@pytest.mark.parametrize("cause", BREAKS)
def test_a_break_is_refused_by_name(cause):
    with pytest.raises(Refused, match=cause):
        check(BREAKS[cause])


def test_code_that_griffe_cannot_read_is_refused_rather_than_retried(monkeypatch):
    monkeypatch.setattr("griffe.visit", None)
    with pytest.raises(Refused, match=r"surface of v/m.py cannot be read"):
        check({"v/m.py": F + "x = 1"})
