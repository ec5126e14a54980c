import pytest

from paddock.adapters.vllm.build.kernels import hides_a_header, units_reached
from paddock.adapters.vllm.build.source import GENERATED, GENERATOR, TREE
from paddock.domain.errors import Refused
from paddock.domain.patch.paths import Paths, check_allowed

READS = {
    "a": {"csrc/cpu/a.cpp", "csrc/cpu/types.hpp", "csrc/ops.h"},
    "b": {"csrc/cpu/b.cpp", "csrc/cpu/types.hpp", "/usr/include/omp.h"},
}


@pytest.mark.parametrize(
    ("path", "is_new", "units"),
    [
        ("csrc/cpu/a.cpp", False, ["a"]),
        ("csrc/cpu/types.hpp", False, ["a", "b"]),
        ("csrc/rocm/ops.h", False, []),
        ("csrc/cpu/ops.h", True, ["a"]),
        ("csrc/omp.h", True, ["b"]),
        ("csrc/cpu/unused.h", True, []),
    ],
)
def test_a_change_reaches_the_units_that_read_the_file_or_may_now_find_it(path, is_new, units):
    assert units_reached(READS, [path], [path] if is_new else []) == units


def test_only_a_file_on_the_include_path_hides_one_of_torchs_headers():
    headers = ["/torch/include/ATen/ATen.h"]
    assert hides_a_header(["csrc/ATen/ATen.h"], headers) and not hides_a_header(["csrc/cpu/ATen.h"], headers)


@pytest.mark.parametrize("path", [GENERATOR, GENERATED, f"{GENERATED}/x.h"])
def test_the_generated_header_and_its_script_cannot_be_changed(path):
    with pytest.raises(Refused, match="generated once"):
        check_allowed([path], Paths(allowed=["csrc/**"]), TREE)
