"""Small hand-made models, and a hub on the loopback interface that serves them."""

import hashlib
import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tokenizers import Tokenizer, models

from paddock import demo
from paddock.adapters.objects import ObjectStore
from paddock.adapters.vllm.build.source import RELEASES
from paddock.adapters.weights.architectures import Architectures
from paddock.adapters.weights.store import WeightStore
from paddock.services.contest.campaigns import read_manifest

ARCHITECTURES = Architectures(
    generate=frozenset({"LlamaForCausalLM", "ExaoneForCausalLM"}),
    classify=frozenset({"LlamaForSequenceClassification", "RobertaForSequenceClassification"}),
    encoders=frozenset({"RobertaForSequenceClassification"}),
    self_contained=frozenset({"LlamaForCausalLM"}),
)


class Model(dict):
    """Files by name. As it starts, it has 72,192 parameters."""

    def __init__(self):
        tokenizer = Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
        tokenizer.add_special_tokens(["<|end|>"])
        tokenizer.add_tokens(["<think>", "    ", "paddock"])
        self["tokenizer.json"] = tokenizer.to_str().encode()
        self.configure(architectures=["LlamaForCausalLM"], hidden_size=64, num_hidden_layers=2, num_attention_heads=4)
        self.tensors("model.safetensors", {"model.embed_tokens.weight": (1000, 64), "layers.0.up.weight": (128, 64)})

    def configure(self, file="config.json", **values):
        self[file] = json.dumps(json.loads(self.get(file, "{}")) | values).encode()

    def tensors(self, file, shapes):
        header, end = {}, 0
        for name, shape in shapes.items():
            start, end = end, end + 4 * math.prod(shape)
            dtype = "I32" if name.endswith(("qweight", "packed")) else "F32"
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        self[file] = len(text).to_bytes(8, "little") + text + bytes(end)

    def shard(self):
        del self["model.safetensors"]
        index = {"a.weight": "model-00001-of-00002.safetensors", "b.weight": "model-00002-of-00002.safetensors"}
        for name, file in index.items():
            self.tensors(file, {name: (10, 10)})
        self.configure("model.safetensors.index.json", weight_map=index)

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        for name, data in self.items():
            (folder / name).write_bytes(data)
        return str(folder)


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.failures, self.downloaded, self.garbled = {}, {}, [], set()
        self.private, self.gated, self.tokens = set(), set(), []
        self.ignores_ranges = self.masks_hashes = False

    def publish(self, repo, model):
        commit = hashlib.sha1(repr((repo, model)).encode()).hexdigest()
        self.commits[repo, "main"] = self.commits[repo, commit] = commit, dict(model)
        return commit


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        for part, (status, code) in hub.failures.items():
            if part in path:
                return self.answer(status, headers={"X-Error-Code": code})
        if not (route := re.fullmatch(r"(?:/api/models)?/(\w+/\w+)/(revision|tree|resolve)/(\w+)/?(.*)", path)):
            return self.answer(404)
        repo, action, revision, name = route.groups()
        hub.tokens.append(token := self.headers["Authorization"])
        if repo in hub.gated and action == "resolve" and not token:
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if (repo, "main") not in hub.commits or (repo in hub.private and not token):
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if (repo, revision) not in hub.commits:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        commit, files = hub.commits[repo, revision]
        if action == "resolve":
            return self.send_file(commit, name, files[name])
        listing = [self.entry(name, data) for name, data in files.items()]
        return self.answer(200, json.dumps(listing if action == "tree" else {"id": repo, "sha": commit}).encode())

    do_HEAD = do_GET

    def entry(self, name, data):
        sha256 = "*" * 64 if self.server.masks_hashes else hashlib.sha256(data).hexdigest()
        large = {"lfs": {"size": len(data), "oid": sha256, "pointerSize": 1}} if name.endswith("safetensors") else {}
        return {"type": "file", "path": name, "size": len(data), "oid": blob_id(data), **large}

    def send_file(self, commit, name, data):
        headers = {"X-Repo-Commit": commit, "ETag": blob_id(data)}
        if (asked := self.headers["Range"]) and not self.server.ignores_ranges:
            return self.answer(206, data[: int(asked.rpartition("-")[2]) + 1], headers)
        if self.command == "GET" and not asked:
            self.server.downloaded.append(name)
        return self.answer(200, data[:-1] + b"?" if name in self.server.garbled else data, headers)

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with LoopbackHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def store_in(tmp_path, hub):
    """Homes of different names share one cache."""
    return lambda home: WeightStore(tmp_path / "cache", ObjectStore(tmp_path / home), endpoint=hub.url)


@pytest.fixture
def store(store_in):
    return store_in("home")


@pytest.fixture
def fetch(store):
    def fetch(repo="owner/model", revision="main", store=store):
        return store.store(store.survey(repo, revision, ARCHITECTURES))

    return fetch


@pytest.fixture
def checkpoint_of(fetch, tmp_path):
    return lambda model: fetch(model.save(tmp_path / "model")).checkpoint


@pytest.fixture(scope="session")
def baseline():
    baseline = read_manifest(demo.CAMPAIGN)[0].baseline
    return baseline.model_copy(update={"source_sha256": baseline.source_sha256 or RELEASES.archive_hash(baseline.vllm)})


@pytest.fixture(scope="session")
def source(cache, baseline):
    return RELEASES.source(cache, baseline)
