"""Adopting an image that is laid out as vLLM's official one is."""

import gzip
import json
import secrets
import subprocess
from types import SimpleNamespace

import pytest

from paddock.adapters.files import file_sha256
from paddock.adapters.images.blobs import Blob
from paddock.adapters.images.connection import Connection
from paddock.adapters.images.documents import CONFIG, INDEX, LAYER, MANIFEST, Descriptor
from paddock.adapters.images.layers import layer_chunks, write_layer
from paddock.adapters.images.repository import Repository
from paddock.domain.errors import PlatformFault, Refused
from paddock.domain.frozen import canonical
from tests.servers.registry import PASSWORD, USER
from tests.servers.running import program

pytestmark = pytest.mark.cluster

PACKAGES = "usr/local/lib/python3.12/dist-packages"
OCI = INDEX, MANIFEST, CONFIG, f"{LAYER}+gzip"
DOCKER = (
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
)
SETTINGS = {"Entrypoint": ["vllm", "serve"], "Env": ["PATH=/usr/bin", "VLLM_USAGE_SOURCE=image"]}


def publish(server, types=DOCKER, architectures=("amd64",)):
    """`layers` and `single` are those of the last architecture."""
    index_type, manifest_type, config_type, layer_type = types
    connection, name = Connection(server.host, plain_http=True, ours=True), "mirror/vllm-openai"

    def put_blob(data, media_type):
        Repository(connection, name).upload(blob := Blob.holding(data), "the test")
        return Descriptor.of(blob, media_type).plain()

    def put_manifest(media_type, **document):
        blob = Blob.holding(json.dumps({"schemaVersion": 2, "mediaType": media_type, **document}, indent=3).encode())
        url, scopes = connection.url.join(f"{name}/manifests/{blob.digest}"), (f"repository:{name}:pull,push",)
        with connection.request("PUT", url, scopes, [201], {"Content-Type": media_type}, blob.chunks):
            return Descriptor.of(blob, media_type).plain()

    listed = []
    for architecture in architectures:
        # Tests share a registry and its log, so no two of them may share a layer's digest.
        build = {"build": secrets.token_bytes(8)}
        contents = build, {**build, "vllm/kept.py": architecture.encode(), "vllm/changed.py": b"2"}
        tars = [b"".join(layer_chunks(files, PACKAGES)) for files in contents]
        platform = {"os": "linux", "architecture": architecture}
        history = [{"created_by": "ADD"}, {"created_by": "ENV", "empty_layer": True}, {"created_by": "RUN"}]
        rootfs = {"type": "layers", "diff_ids": [Blob.holding(tar).digest for tar in tars]}
        config = put_blob(
            canonical({**platform, "config": SETTINGS, "history": history, "rootfs": rootfs}), config_type
        )
        layers = [put_blob(gzip.compress(tar), layer_type) for tar in tars]
        listed.append({**put_manifest(manifest_type, config=config, layers=layers), "platform": platform})
    return SimpleNamespace(
        index=f"{server.host}/{name}@{put_manifest(index_type, manifests=listed)['digest']}",
        single=f"{server.host}/{name}@{listed[-1]['digest']}",
        layers=[layer["digest"] for layer in layers],
    )


def downloads(server, base):
    fetched = [path.rsplit("/")[-1] for method, path, _ in server.requests() if method == "GET"]
    return [digest for digest in fetched if digest in base.layers]


def log_in(folder, server):
    (folder / "config.json").write_text(json.dumps({"auths": {server.host: {"username": USER, "password": PASSWORD}}}))


@pytest.mark.parametrize(("auth", "types"), [("token", DOCKER), ("basic", OCI)])
def test_a_patch_is_appended_to_a_base_that_is_never_pulled(remote, auth, types, request, tmp_path):
    registry = remote(server := request.getfixturevalue(f"{auth}_server"))
    base = publish(server, types, ["arm64", "amd64"])
    write_layer({"vllm/changed.py": b"two"}, patch := tmp_path / "patch.tar", root=PACKAGES)
    adopted = registry.adopt_base(base.index, "base")
    assert registry.adopt_base(base.single, "single") == adopted
    image = registry.append(adopted, patch, "patched")
    assert [layer.name for layer in registry.verify(image)] == [file_sha256(patch)]
    assert downloads(server, base) == []

    login = ["--src-tls-verify=false", f"--src-creds={USER}:{PASSWORD}", f"docker://{registry.reference(image)}"]
    subprocess.run([program("skopeo"), "--insecure-policy", "copy", "-q", *login, f"oci:{tmp_path}/oci:it"], check=True)
    subprocess.run([program("umoci"), "unpack", "--rootless", "--image", "oci:it", "bundle"], check=True, cwd=tmp_path)
    assert set(downloads(server, base)) == set(base.layers)
    files = {file.name: file.read_bytes() for file in (tmp_path / "bundle/rootfs" / PACKAGES / "vllm").iterdir()}
    assert files == {"kept.py": b"amd64", "changed.py": b"two"}
    shown = subprocess.check_output([program("skopeo"), "inspect", "--config", f"oci:{tmp_path}/oci:it"])
    config = json.loads(shown)
    assert config["config"] == SETTINGS
    assert sum(not step.get("empty_layer") for step in config["history"]) == len(config["rootfs"]["diff_ids"]) == 3


def test_a_base_on_another_host_is_streamed_across_once(remote, basic_server, token_server, tmp_path):
    registry, base = remote(token_server), publish(basic_server)
    log_in(tmp_path, basic_server)
    adopted = registry.adopt_base(base.index, "base")
    assert registry.adopt_base(base.index, "again") == adopted
    assert registry.verify(adopted) == []
    assert downloads(basic_server, base) == base.layers
    assert not (tmp_path / "cache").exists()
    registry.unpack(adopted, tmp_path / "root")
    assert (tmp_path / "root" / PACKAGES / "vllm/kept.py").read_bytes() == b"amd64"


def test_our_credential_is_not_offered_to_another_registry(remote, basic_server, token_server):
    registry = remote(token_server)
    with pytest.raises(PlatformFault, match=f"no credential to pull from {basic_server.host}/mirror"):
        registry.adopt_base(publish(basic_server).index, "base")


def test_a_damaged_layer_is_not_carried_across(remote, basic_server, token_server, tmp_path):
    registry, base = remote(token_server), publish(basic_server)
    log_in(tmp_path, basic_server)
    stored = next(basic_server.storage.glob(f"**/blobs/sha256/*/{base.layers[0].removeprefix('sha256:')}/data"))
    stored.write_bytes(stored.read_bytes()[::-1])
    with pytest.raises(PlatformFault, match=f"{basic_server.host}/mirror/vllm-openai does not match its digest"):
        registry.adopt_base(base.index, "base")


def test_layers_appended_before_adoption_are_part_of_the_base(remote, basic_server, base_layer, patch_layer):
    registry = remote(basic_server)
    image = registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched")
    assert registry.verify(registry.adopt_base(registry.reference(image), "adopted")) == []


def test_a_base_that_is_absent_or_for_another_processor_is_refused(remote, basic_server):
    registry, base = remote(basic_server), publish(basic_server, architectures=["arm64"])
    for reference, reason in [
        (base.index, "lists no image for linux/amd64"),
        (base.single, "is for linux/arm64"),
        (f"{basic_server.host}/mirror/typo@sha256:{'0' * 64}", "has no image"),
    ]:
        with pytest.raises(Refused, match=reason):
            registry.adopt_base(reference, "base")
