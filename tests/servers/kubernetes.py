"""A real API server, scheduler and controller manager on etcd, with deploy/ applied. The nodes have no kubelet."""

import gzip
import json
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.command_line import eventually
from tests.servers.running import free_port, listens, program, running

DEPLOY = Path(__file__).parents[2] / "deploy"
KSERVE_SCHEMA = Path(__file__).parents[3] / "shared/data/kserve/inferenceservices.crd.yaml.gz"
ENGINES = "paddock-engines"
NODES = {"plain-1": None, "a100-1": "A100", "a100-2": "A100", "h100-1": "H100"}
"""Each with a GPU model has two of them, and the taint that keeps other pods off."""

needs_kserve = pytest.mark.skipif(not KSERVE_SCHEMA.exists(), reason=f"{KSERVE_SCHEMA} is missing")
_ADMIN = "admin-token-6203"


class Kubernetes:
    """`http` and `kubectl` act as the cluster's administrator."""

    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.certificate, self.key = folder / "tls.crt", folder / "tls.key"
        command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", self.certificate, "-keyout", self.key]
        subprocess.run(command, check=True, capture_output=True)
        trust, headers = ssl.create_default_context(cafile=self.certificate), {"Authorization": f"Bearer {_ADMIN}"}
        self.http = httpx.Client(base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60)
        self.admin = self.kubeconfig(folder / "admin.json", _ADMIN)

    def kubeconfig(self, file, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        parts = {"cluster": cluster, "user": {"token": token}, "context": {"cluster": "it", "user": "it"}}
        lists = {f"{kind}s": [{"name": "it", kind: part}] for kind, part in parts.items()}
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "it", **lists}))
        return file

    def token(self, account):
        return self.kubectl("create", "token", account, "--namespace", "paddock").strip()

    def kubectl(self, *arguments, given=None):
        command = [program("kubectl"), "--kubeconfig", self.admin, "--cache-dir", self.folder / "cache", *arguments]
        result = subprocess.run(command, input=given, capture_output=True, text=True)
        assert result.returncode == 0 and "PodSecurity" not in result.stderr, result.stderr
        return result.stdout

    def items(self, path):
        return self.http.get(path).raise_for_status().json()["items"]

    def patch(self, path, change):
        return self.http.patch(path, json=change, headers={"Content-Type": "application/merge-patch+json"})

    def claim(self, name):
        """A volume claim that counts as bound, with no controller to bind it."""
        room = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        volume = {**room, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/unused"}}
        self.http.post("/api/v1/persistentvolumes", json={"metadata": {"name": name}, "spec": volume})
        about = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        wanted = {**room, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
        self.http.post(f"/api/v1/namespaces/{ENGINES}/persistentvolumeclaims", json={"metadata": about, "spec": wanted})

    def install_kserve_schema(self):
        if KSERVE_SCHEMA.exists():
            self.kubectl("create", "-f", "-", given=gzip.decompress(KSERVE_SCHEMA.read_bytes()).decode())
            eventually(lambda: self.http.get("/apis/serving.kserve.io/v1beta1/inferenceservices").is_success, 60)

    def is_ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False


@contextmanager
def control_plane(folder):
    ports, api_port = [free_port(), free_port()], free_port()
    cluster, (clients, peers) = Kubernetes(folder, api_port), (f"http://127.0.0.1:{port}" for port in ports)
    (folder / "tokens.csv").write_text(f"{_ADMIN},admin,admin,system:masters\n")
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": clients, "advertise-client-urls": clients}
    etcd |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers, "initial-cluster": f"default={peers}"}
    api = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": api_port,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.0.0.0/24",
        "tls-cert-file": cluster.certificate,
        "tls-private-key-file": cluster.key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "tests",
        "service-account-key-file": cluster.key,
        "service-account-signing-key-file": cluster.key,
        "disable-admission-plugins": "TaintNodesByCondition",
        "feature-gates": "ImageVolume=true",
    }
    client = {"kubeconfig": cluster.admin, "leader-elect": "false", "secure-port": 0}
    controllers = {**client, "controllers": "deployment,replicaset,job,garbagecollector,serviceaccount"}

    with ExitStack() as stack:

        def start(name, options, is_up=lambda: True):
            command = [program(name), *(f"--{option}={value}" for option, value in options.items())]
            stack.enter_context(running(command, folder / f"{name}.log", is_up, env={"PATH": "/usr/bin:/bin"}))

        start("etcd", {**etcd, "unsafe-no-fsync": "true"}, lambda: listens(ports[0]))
        start("kube-apiserver", api, cluster.is_ready)
        cluster.kubectl("apply", "--validate=strict", "-k", DEPLOY)
        # The garbage collector learns of a new kind only twice a minute.
        cluster.install_kserve_schema()
        for name, model in NODES.items():
            cluster.http.post("/api/v1/nodes", json=_node(name, model)).raise_for_status()
        start("kube-scheduler", client)
        start("kube-controller-manager", controllers, lambda: cluster.items("/api/v1/pods"))
        yield cluster


def _node(name, model):
    labels = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.product": model} if model else {}
    room = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "99", "nvidia.com/gpu": 2 * bool(model)}
    labels |= {"nvidia.com/cuda.driver.major": "580", "nvidia.com/gpu.memory": "81559"} if model else {}
    about = {"kubeletVersion": "v1.34.3", "containerRuntimeVersion": "containerd://2.1.4"}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}] if model else []},
        "status": {"capacity": room, "allocatable": room, "nodeInfo": about, "conditions": ready},
    }
