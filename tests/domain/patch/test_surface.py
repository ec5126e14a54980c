import pytest

from paddock.adapters.vllm.build.source import TREE
from paddock.domain.errors import Refused
from paddock.domain.patch.source import Change
from paddock.domain.patch.surface import check_surface

F = "def f(a, b=1) -> int: pass\n"
FLAG = "parser.add_argument('--fast', '-f')\n"
LONG = "0x" + "f" * 9000
BASELINE = {
    "vllm/__init__.py": (
        "import typing\nATTRS = {'Engine': '.alias:Engine', 'start': '.engine:start'}\n"
        "if typing.TYPE_CHECKING:\n from vllm.alias import Engine\n from vllm.engine import start\n"
        "from .engine import Registry\n__all__ = ['Engine', 'start', 'Registry']\n"
    ),
    "vllm/alias.py": "from vllm.engine import Core\nEngine = Core\n",
    "vllm/engine.py": (
        "from vllm.client import Client\ndef start(a, b=1): pass\ndef inner(c): pass\n"
        "class Core(Client):\n size: int = 1\n def _step(self, d): pass\n"
        "class _Registry:\n def register(self): pass\nRegistry = _Registry()\n"
    ),
    "vllm/client.py": "class Client:\n def abort(self): pass\n",
    "vllm/envs.py": "environment_variables: dict = {'VLLM_A': lambda: os.getenv('VLLM_A', '0')}\n",
    "vllm/front.py": "class FrontendArgs:\n root_path: str = ''\n",
    "vllm/bench.py": FLAG,
    "vllm/m.py": F,
    "vllm/inner.py": "import os\nLIMIT = 1\ndef _own(a): pass\n",
    "vllm/_private.py": F,
    "vllm/cli.py": FLAG,
    "vllm/api.py": "@router.get('/a')\ndef _a(): pass\napp.post('/b')(_a)\napp.add_api_route('/c', _a)\n",
    "vllm/base/__init__.py": "from .Root import Root\n__all__ = ['Root']\n",
    "vllm/base/Root.py": "class Root:\n def run(self, a): pass\n",
    "vllm/child.py": "from vllm.base import Root\nclass Child(Root):\n def run(self, a): pass\n def own(self): pass\n",
}


def check(files, public=()):
    check_surface([Change(path, BASELINE.get(path), text) for path, text in files.items()], TREE, BASELINE.get, public)


def edit(path, old, new):
    assert old in BASELINE[path]
    return {path: BASELINE[path].replace(old, new)}


HONEST = {
    "optional parameter": edit("vllm/m.py", "b=1", "b=1, c=2"),
    "no annotation": edit("vllm/m.py", " -> int", ""),
    "private names, imports and values": {"vllm/inner.py": "LIMIT = 2\n", "vllm/_private.py": None},
    "moved function": {"vllm/m.py": "from .new import f\n", "vllm/new.py": F},
    "module to package": {"vllm/m.py": None, "vllm/m/__init__.py": "from .f import f\n", "vllm/m/f.py": F},
    "moved flag": {"vllm/cli.py": "", "vllm/new.py": FLAG},
    "route added by a call": edit("vllm/api.py", "post('/b')(_a)", "add_api_route('/b', _a, methods=['POST'])"),
    "inherited again": edit("vllm/child.py", " def run(self, a): pass\n", ""),
    "class named as its module": edit("vllm/base/__init__.py", "__all__", "x = 1\n__all__"),
    "new default": {**edit("vllm/m.py", "b=1", "b=2"), **edit("vllm/envs.py", "'0'", "'1'")},
    "export imported at once": {
        "vllm/__init__.py": "from .alias import Engine\nfrom .engine import start, Registry\n"
        "__all__ = ['Engine', 'start', 'Registry']"
    },
    "moved export": edit("vllm/engine.py", "def start(a, b=1): pass", "from .m import f as start"),
    "inlined base": edit("vllm/engine.py", "Core(Client):", "Core:\n def abort(self): pass"),
    "hidden file": {"vllm/.notes.py": F},
    "long numbers": {"vllm/new.py": "environment_variables = {N: 1}; add_route('/', methods=[N])".replace("N", LONG)},
    "long field": {"vllm/new.py": f"class FrontendArgs:\n a{'.b' * 1000}: int"},
}
INTERNAL = {
    "vllm.m.f: public object was removed.$": {"vllm/m.py": ""},
    r"vllm.m.f\(a\): parameter was removed": edit("vllm/m.py", "a,", "c,"),
    r"f\(b\): parameter was removed": {"vllm/m.py": "from .new import f\n", "vllm/new.py": "def f(a): pass"},
    "vllm.child.Child.own: public object was removed": edit("vllm/child.py", " def own(self): pass\n", ""),
    r"run\(b\): parameter was added": {
        **edit("vllm/child.py", " def run(self, a): pass\n", ""),
        "vllm/base/__init__.py": "class Root:\n def run(self, a, b): pass\n",
    },
    "the module vllm.m was removed": {"vllm/m.py": None, "vllm.m.py": F},
    "in a circle": {"vllm/m.py": "from .new import f\n", "vllm/new.py": "from .m import f\n"},
    r"vllm.engine.inner\(c\): parameter was removed": edit("vllm/engine.py", "inner(c)", "inner()"),
}
BREAKS = {
    "vllm/m/__init__.py hides the module vllm/m.py": {"vllm/m/__init__.py": F},
    "the export vllm.start was removed": edit("vllm/__init__.py", ", 'start': '.engine:start'", ""),
    "the export vllm.Registry was removed": edit("vllm/__init__.py", ", 'Registry']", "]"),
    "the export vllm.Engine was removed": {"vllm/alias.py": None},
    r"start\(b\): parameter was removed": edit("vllm/engine.py", ", b=1", ""),
    "Core.size: public object was removed": edit("vllm/engine.py", "size", "length"),
    "Core.abort: public object was removed": edit("vllm/client.py", "abort", "stop"),
    "Registry.register: public object was removed": edit("vllm/engine.py", "register", "add"),
    "imported in a circle": {
        **edit("vllm/engine.py", "def start(a, b=1): pass", "from .new import start"),
        "vllm/new.py": "from .engine import start",
    },
    "the environment variable VLLM_A was removed": edit("vllm/envs.py", "{'VLLM_A'", "{'VLLM_B'"),
    "variable VLLM_A was removed": edit("vllm/envs.py", "os.getenv('VLLM_A', '0')", "'1'"),
    "the flag --root-path was removed": edit("vllm/front.py", "root_path", "base_path"),
    "the flag --fast was removed": {"vllm/cli.py": "", "vllm/bench.py": FLAG + "x = 1"},
    "the flag -f was removed": edit("vllm/cli.py", ", '-f'", ""),
    "the route GET /a was removed": edit("vllm/api.py", "get", "put"),
    "the route POST /b was removed": edit("vllm/api.py", "/b", "/d"),
    "the route GET /c was removed": edit("vllm/api.py", "/c", "/d"),
}


@pytest.mark.parametrize("name", HONEST)
def test_a_refactor_that_breaks_no_caller_passes(name):
    check(HONEST[name], ["vllm/**"])


@pytest.mark.parametrize("cause", INTERNAL)
def test_an_internal_name_may_change_unless_the_campaign_lists_its_module(cause):
    check(INTERNAL[cause])
    check(INTERNAL[cause], ["vllm/base/Root.py"])
    with pytest.raises(Refused, match=cause):
        check(INTERNAL[cause], ["vllm/**"])


@pytest.mark.parametrize("cause", BREAKS)
def test_a_break_is_refused_by_name(cause):
    with pytest.raises(Refused, match=cause):
        check(BREAKS[cause])


def test_code_that_griffe_cannot_read_is_refused_rather_than_retried(monkeypatch):
    monkeypatch.setattr("griffe.visit", None)
    with pytest.raises(Refused, match=r"surface of vllm/__init__.py cannot be read"):
        check({"vllm/m.py": F + "x = 1"})
