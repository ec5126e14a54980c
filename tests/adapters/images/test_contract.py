"""What holds for a folder and for a real registry alike."""

import json
import shutil
import subprocess

import pytest

from paddock.adapters.files import file_sha256
from paddock.adapters.images.blobs import Blob
from paddock.adapters.images.folder_registry import FolderRegistry
from paddock.adapters.images.layers import write_layer
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical
from tests.servers.registry import PASSWORD, USER
from tests.servers.running import program


@pytest.fixture(params=["folder", *(pytest.param(auth, marks=pytest.mark.cluster) for auth in ("basic", "token"))])
def server(request):
    return None if request.param == "folder" else request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def registry(server, remote, tmp_path):
    return remote(server) if server else FolderRegistry(tmp_path / "registry")


@pytest.fixture
def stored(server, registry):
    """Where the registry keeps the blob with this hex digest. A server's tests share it, so it is put back."""
    before = {}

    def find(name):
        blobs = server.storage / "docker/registry/v2/blobs" if server else registry.root / "blobs"
        path = blobs / "sha256" / (f"{name[:2]}/{name}/data" if server else name)
        before.setdefault(path, path.read_bytes())
        return path

    yield find
    for path, data in before.items():
        path.write_bytes(data)


@pytest.fixture
def image(registry, base_layer, patch_layer):
    return registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched")


@pytest.fixture
def weights(tmp_path):
    (folder := tmp_path / "weights").joinpath("extra").mkdir(parents=True)
    (folder / "extra/config.json").write_bytes(b"{}")
    (tmp_path / "cached").write_bytes(b"tensors")
    (tmp_path / "cached").chmod(0o600)
    (folder / "model.safetensors").symlink_to(tmp_path / "cached")
    return folder


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def unpacked_by_others(registry, server, digest, tag, folder):
    source = f"docker://{registry.reference(digest)}" if server else f"oci:{registry.root}:{tag}"
    login = ["--src-tls-verify=false", f"--src-creds={USER}:{PASSWORD}"] if server else []
    copy = [program("skopeo"), "--insecure-policy", "copy", "-q", *login, source, f"oci:{folder}/pulled:it"]
    subprocess.run(copy, check=True)
    subprocess.run([program("umoci"), "unpack", "--rootless", "--image", "pulled:it", "bundle"], check=True, cwd=folder)
    return folder / "bundle/rootfs"


def test_digests_depend_on_the_content_alone(registry, image, base_layer, patch_layer, weights, tmp_path):
    other = FolderRegistry(tmp_path / "other")
    base = other.push_base(base_layer, {}, "a")
    assert base == "sha256:5582d0c8d137fc827a23275d16611d1f63309e204dca86f9aa31666cb62bdb58"
    assert other.append(base, patch_layer, "b") == image
    copy = shutil.copytree(weights, tmp_path / "copy", copy_function=shutil.copyfile)
    assert other.push_files(lambda: copy, "c") == registry.push_files(lambda: weights, "weights")


def test_a_layer_replaces_and_deletes_files(registry, image, tmp_path):
    registry.unpack(image, tmp_path / "root")
    assert files_in(tmp_path / "root/opt/vllm/vllm") == {"kept.py": b"1", "changed.py": b"two"}


def test_skopeo_pulls_an_image_and_umoci_unpacks_it(registry, server, image, tmp_path):
    root = unpacked_by_others(registry, server, image, "patched", tmp_path)
    assert files_in(root / "opt/vllm/vllm") == {"kept.py": b"1", "changed.py": b"two"}


def test_verify_returns_only_appended_layers_oldest_first(registry, image, base_layer, patch_layer, tmp_path):
    assert registry.verify(registry.push_base(base_layer, {}, "base")) == []
    write_layer({"vllm/new.py": b"4"}, last := tmp_path / "last.tar")
    layers = registry.verify(registry.append(image, last, "last"))
    assert [(each.name, each.read_bytes()) for each in layers] == [
        (file_sha256(each), each.read_bytes()) for each in (patch_layer, last)
    ]


@pytest.mark.parametrize("part", ["manifest", "config", "patch"])
def test_an_altered_part_fails_verification(registry, image, stored, patch_layer, part):
    manifest = stored(image.removeprefix("sha256:"))
    config = stored(json.loads(manifest.read_bytes())["config"]["digest"].removeprefix("sha256:"))
    path, old, new = {
        "manifest": (manifest, b"true", b"TRUE"),
        "config": (config, b"vllm", b"VLLM"),
        "patch": (stored(file_sha256(patch_layer)), b"two", b"TWO"),
    }[part]
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(PlatformFault, match="does not match its digest"):
        registry.verify(image)


@pytest.mark.parametrize("layer", ["base_layer", "patch_layer"])
def test_a_lost_layer_is_noticed_and_pushing_again_restores_it(registry, image, stored, layer, request):
    layers = registry.verify(image)
    stored(file_sha256(request.getfixturevalue(layer))).unlink()
    with pytest.raises(PlatformFault, match="missing"):
        registry.verify(image)
    base = registry.push_base(request.getfixturevalue("base_layer"), {}, "base")
    assert registry.verify(registry.append(base, request.getfixturevalue("patch_layer"), "patched")) == layers


def test_a_truncated_base_layer_fails_verification(registry, image, stored, base_layer):
    stored(file_sha256(base_layer)).write_bytes(b"short")
    with pytest.raises(PlatformFault, match=file_sha256(base_layer)):
        registry.verify(image)


def test_a_blob_that_is_there_is_not_written_again(registry, image, stored, base_layer, monkeypatch):
    monkeypatch.setattr(Blob, "checked_chunks", lambda *_: pytest.fail("A blob was sent."))
    written = stored(file_sha256(base_layer)).stat().st_ino
    registry.push_base(base_layer, {}, "again")
    assert stored(file_sha256(base_layer)).stat().st_ino == written


def test_weights_become_plain_files_that_anyone_can_read(registry, server, weights, tmp_path):
    digest = registry.push_files(lambda: weights, "weights")
    root = unpacked_by_others(registry, server, digest, "weights", tmp_path)
    assert files_in(root) == {"extra/config.json": b"{}", "model.safetensors": b"tensors"}
    assert {oct(path.lstat().st_mode) for path in root.rglob("*")} == {"0o100644", "0o40755"}
    assert registry.verify(digest) == []


def test_weights_are_fetched_only_when_the_registry_lacks_some(registry, weights, stored):
    fetched = []

    def push():
        return registry.push_files(lambda: fetched.append(weights) or weights, "weights")

    digest = push()
    assert (push(), len(fetched)) == (digest, 1)
    layers = json.loads(stored(digest.removeprefix("sha256:")).read_bytes())["layers"]
    assert len(layers) == 2
    stored(layers[1]["digest"].removeprefix("sha256:")).unlink()
    assert (push(), push(), len(fetched)) == (digest, digest, 2)


def test_an_unknown_image_and_an_impossible_tag_are_named(registry, base_layer):
    with pytest.raises(PlatformFault, match=f"{'0' * 64} is missing"):
        registry.verify(f"sha256:{'0' * 64}")
    with pytest.raises(PlatformFault, match='"a/b" cannot be'):
        registry.push_base(base_layer, {}, "a/b")


def test_a_check_leaves_nothing_behind(registry, server, tmp_path):
    before = files_in(folder := server.storage if server else tmp_path)
    registry.check()
    assert files_in(folder) == before


def test_a_folder_that_cannot_be_written_to_fails_its_check(base_layer):
    with pytest.raises(PlatformFault, match="Not a directory"):
        FolderRegistry(base_layer / "registry").check()


def test_a_folder_adopts_no_base(tmp_path):
    with pytest.raises(Refused, match=r"\[registry\] in paddock.toml"):
        FolderRegistry(tmp_path).adopt_base(f"vllm/vllm-openai@sha256:{'0' * 64}", "base")


def test_a_folders_unmarked_layers_after_the_first_count_as_appended(base_layer, patch_layer, tmp_path):
    registry, blobs = FolderRegistry(tmp_path), tmp_path / "blobs/sha256"
    marked = registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched")
    manifest = json.loads((blobs / marked.removeprefix("sha256:")).read_bytes())
    del manifest["layers"][1]["annotations"]
    unmarked = Blob.holding(canonical(manifest))
    unmarked.save(blobs / unmarked.digest.removeprefix("sha256:"), "the test")
    write_layer({"vllm/new.py": b"4"}, last := tmp_path / "last.tar")
    layers = registry.verify(registry.append(unmarked.digest, last, "last"))
    assert [layer.name for layer in layers] == [file_sha256(patch_layer), file_sha256(last)]
