"""The real compiler and the real sandbox."""

import shutil

import pytest

from paddock.adapters.files import write_whole
from paddock.adapters.vllm.build.builder import CpuBuild
from paddock.adapters.vllm.build.confined import Limits
from paddock.adapters.vllm.build.kernels import BINDINGS, LIBRARY, PRELUDE, Objects, rebuild
from paddock.adapters.vllm.build.source import RELEASES
from paddock.domain.errors import PlatformFault
from tests import needs

pytestmark = [pytest.mark.engine, needs.sandbox]

UNIT, OTHER = "csrc/cpu/a.cpp", "csrc/cpu/b.cpp"
SOURCES = {
    PRELUDE: "#include <cstdint>\n",
    UNIT: "int a() { return 1; }\n",
    OTHER: '#include "value.h"\nint b() { return VALUE; }\n',
    "csrc/value.h": "#define VALUE 2\n",
}


@pytest.fixture(scope="module")
def baseline(cache):
    return CpuBuild(cache, RELEASES.baseline())


@pytest.fixture(scope="module")
def small(baseline, tmp_path_factory):
    """Two units without torch's headers, which cost seconds each time."""
    objects = Objects(tmp_path_factory.mktemp("small objects"), (UNIT, OTHER), baseline.objects().toolchain)
    for path, text in SOURCES.items():
        write_whole(objects.folder / path, text.encode())
    objects.run(PRELUDE, objects.toolchain.precompile())
    for unit in objects.units:
        objects.run(unit, objects.toolchain.compile(unit, objects.file(unit)))
    return objects


@pytest.fixture
def adding(small):
    def build(code, sandboxed=True, **limits):
        return rebuild(small, {UNIT: f"{SOURCES[UNIT]}{code}\n"}, sandboxed=sandboxed, limits=Limits(**limits))

    return build


def test_sources_that_mean_the_same_give_the_baselines_own_library_and_leave_the_cache_alone(baseline):
    def cached():
        return {file: file.stat().st_mtime_ns for file in baseline.objects().folder.rglob("*")}

    before = cached()
    files = {BINDINGS: (baseline.source() / BINDINGS).read_text() + "// The end.\n"}
    built = rebuild(baseline.objects(), files, sandboxed=True)
    assert (built.failure, built.compiled, built.reused) == (None, (BINDINGS,), 12)
    assert built.files == {LIBRARY: baseline.library().read_bytes()}
    assert cached() == before


def test_the_library_depends_on_neither_the_time_nor_the_sandbox(adding):
    code = "const char* built_at = __DATE__ __TIME__ __TIMESTAMP__ __FILE__;"
    assert adding(code).files == adding(code, sandboxed=False).files != {}


@pytest.mark.parametrize("code", ['#include "{}"', 'asm(".incbin \\"{}\\"");'])
def test_the_compiler_finds_none_of_the_machines_files(adding, tmp_path, code):
    (secret := tmp_path / "secret").write_text("int hunter2;\n")
    built = adding(code.format(secret))
    assert not built.files and "hunter2" not in built.log
    assert "No such file" in built.failure or "file not found" in built.failure


def test_an_undefined_symbol_fails_the_build(adding):
    built = adding("void missing(); void call() { missing(); }")
    assert built.failure == "The kernels do not link: undefined reference to `missing()'"


@pytest.mark.parametrize(
    ("header", "units"), [("csrc/value.h", (OTHER,)), ("csrc/cpu/value.h", (OTHER,)), ("csrc/cstdint", (UNIT, OTHER))]
)
def test_a_header_that_is_changed_or_hides_another_is_compiled_into_its_readers(small, header, units):
    built = rebuild(small, {header: "#error mine\n"}, sandboxed=True)
    assert built.compiled == units and f"{header}:1:2: error: #error mine" in built.failure


@pytest.mark.parametrize("path", [UNIT, "csrc/value.h"])
def test_deleting_a_file_that_is_in_use_fails_the_build(small, path):
    assert "No such file" in rebuild(small, {path: None}, sandboxed=True).failure


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        ("#include <regex>", {"seconds": 0.01}, "its limit of 0.01 s"),
        ("#error " + "x" * 5000, {"output_bytes": 1000}, "MB of messages"),
        ('#include "/dev/zero"', {"memory_bytes": 2**30}, "memory"),
        ('asm(".fill 30000000, 1, 1");', {"file_bytes": 10**7}, "size limit exceeded"),
    ],
    ids=["time", "output", "memory", "file size"],
)
def test_passing_a_limit_fails_the_build(adding, code, limits, cause):
    assert cause in adding(code, **limits).failure


def test_a_full_disk_is_the_platforms_fault_and_a_claim_of_one_is_not(adding, monkeypatch):
    assert "No space" in adding("#error No space left on device").failure
    full = shutil.disk_usage("/")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(PlatformFault, match="too full"):
        adding("#error No space left on device")


def test_a_missing_or_broken_compiler_is_the_platforms_fault(adding, monkeypatch, tmp_path):
    for program in ("bwrap", "prlimit"):
        (tmp_path / program).symlink_to(shutil.which(program))
    false = shutil.which("false")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PlatformFault, match=r"g\+\+ is not installed"):
        adding("")
    (tmp_path / "g++").symlink_to(false)
    with pytest.raises(PlatformFault, match="fails even without the patch"):
        adding("")
