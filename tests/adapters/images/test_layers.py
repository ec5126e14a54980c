import tarfile
import tracemalloc

from paddock.adapters.files import file_sha256
from paddock.adapters.images.layers import Program, Symlink, unpack_layer, write_layer


def test_a_layers_bytes_never_change(tmp_path):
    (big := tmp_path / "big").write_bytes(b"weights" * 400_000)
    entries = {"vllm/a.py": b"1", "vllm/empty.py": b"", "vllm/gone.py": None, "vllm/link": Symlink("a.py")}
    write_layer({**entries, f"vllm/{'é' * 90}/big.so": big}, tmp_path / "layer.tar")
    assert file_sha256(tmp_path / "layer.tar") == "49a5a67c2b907f5c5b41ac9bf6a2ed93210d9cec0c238d214773c80b57905f18"


def test_a_large_file_goes_under_the_given_root_without_being_read_whole(tmp_path):
    with (big := tmp_path / "big").open("wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    write_layer({"big.so": big}, tmp_path / "layer.tar", root="usr/lib")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20
    with tarfile.open(tmp_path / "layer.tar") as tar:
        assert [(each.name, each.size) for each in tar] == [("usr", 0), ("usr/lib", 0), ("usr/lib/big.so", 32 << 20)]


def test_a_program_can_still_be_run_once_it_is_unpacked(tmp_path):
    (file := tmp_path / "file").write_text("#!/bin/sh\n")
    write_layer({"vllm-rs": Program(file), "data": file}, tmp_path / "layer.tar", root="bin")
    unpack_layer(tmp_path / "layer.tar", tmp_path)
    assert [bool((tmp_path / "bin" / name).stat().st_mode & 0o100) for name in ("vllm-rs", "data")] == [True, False]
