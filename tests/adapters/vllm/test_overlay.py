"""Real edits to vLLM's CUDA kernels, built by the real nvcc. No test here runs a kernel."""

import subprocess

import pytest

from paddock.adapters.vllm.build.cuda import Overlay, Sources
from tests import needs

UNIT = "csrc/libtorch_stable/pos_encoding_kernels.cu"


def edited(build, path, more):
    return Sources(build.source(), {path: (build.source() / path).read_text() + more})


@pytest.fixture
def overlay(build, tmp_path):
    # A CPU's torch lacks these two, of which its headers need only a name.
    (tmp_path / "cublas_v2.h").write_text("typedef struct cublasContext* cublasHandle_t;\n")
    return lambda sources: Overlay(sources, build.installed_runtime().packages / "torch", [tmp_path], ["9.0"])


def test_a_change_reaches_the_units_that_read_it_and_one_that_needs_cutlass_is_named(build):
    assert (edited(build, UNIT, "\n").reached(), edited(build, UNIT, "\n").out_of_reach()) == ([UNIT], None)
    common = edited(build, "csrc/libtorch_stable/dispatch_utils.h", "\n")
    assert UNIT in common.reached()
    assert common.out_of_reach() in common.reached()


@needs.sandbox
@needs.nvcc
@pytest.mark.long
def test_an_edit_is_compiled_and_linked_into_a_library_that_registers_its_operator(build, overlay, tmp_path):
    built = overlay(edited(build, UNIT, "__global__ void planted(float* x) { *x += 1; }\n")).build(sandboxed=True)
    assert (built.failure, built.compiled) == (None, (UNIT,)), built.log
    (library := tmp_path / "changed.so").write_bytes(built.files["vllm/_C_stable_libtorch/changed.so"])
    names = subprocess.run(["nm", "--demangle", library], capture_output=True, text=True, check=True).stdout
    assert all(name in names for name in (" planted(float*)", " rotary_embedding(", "STABLE_TORCH_LIBRARY_IMPL"))


@needs.sandbox
@needs.nvcc
def test_an_edit_that_does_not_compile_fails_with_the_compilers_words(build, overlay):
    built = overlay(edited(build, UNIT, '#include "no_such_header.h"\n')).build(sandboxed=True)
    assert f"{UNIT} does not compile" in built.failure
    assert "no_such_header.h" in built.log
