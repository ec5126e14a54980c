"""Whether the cluster can run engines, and what to do if not."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

from kubernetes.utils import parse_quantity

from paddock.adapters.engines.cluster import diagnosis, manifests
from paddock.adapters.engines.cluster.api import CLUSTER_WIDE, Api, ApiFault, Kind, Object, selector
from paddock.adapters.engines.launcher import EngineSpec
from paddock.adapters.engines.server import Server
from paddock.adapters.gpus import LEAST_DRIVER
from paddock.adapters.settings import KubernetesSettings
from paddock.domain.engine import Engine as EngineSettings
from paddock.domain.errors import PlatformFault

Finding = tuple[str, str, str | None]
"""A name, what was found, and the fix, or None if it is fine."""

NEEDED = {
    (Kind.INFERENCE_SERVICES, ""): ("create", "get", "list", "delete"),
    (Kind.DEPLOYMENTS, ""): ("create", "get", "list", "delete"),
    (Kind.SERVICES, ""): ("create", "get", "list", "delete"),
    (Kind.PODS, ""): ("get", "list", "watch"),
    (Kind.PODS, "log"): ("get",),
    (Kind.EVENTS, ""): ("list",),
    (Kind.NETWORK_POLICIES, ""): ("list",),
    (Kind.NODES, ""): ("get", "list"),
}
# The first releases with image volumes, and the driver that vLLM's image needs.
LEAST = {"Kubernetes": (1, 31), "kubelet": (1, 31), "containerd": (2, 1), "cri-o": (1, 31), "driver": (LEAST_DRIVER,)}
# Before 0.15.0 its schema has no image volumes, and before 0.15.1 it cannot turn autoscaling off.
_KSERVE_FIX = 'Check that KServe is 0.15.1 or later, or set engines = "deployment" under [kubernetes].'
_RBAC_FIX = "Apply deploy/rbac.yaml, and run this as the account paddock-runs."


def connect(api: Api) -> None:
    """Anyone may read the version, but only a known account this."""
    api.request("GET", "/api", patient=False)


def uses_kserve(api: Api, settings: KubernetesSettings) -> bool:
    installed = settings.engines != "deployment" and api.serves(Kind.INFERENCE_SERVICES)
    if settings.engines == "kserve" and not installed:
        raise PlatformFault('KServe is not installed. Install it, or set engines = "auto" under [kubernetes].')
    return installed


def examine(api: Api, server: Server, settings: KubernetesSettings, home_id: str) -> list[Finding]:
    try:
        connect(api)
        version = api.request("GET", "/version")["gitVersion"]
        findings: list[Finding] = [("Kubernetes", version, _upgrade({"Kubernetes": version}))]
        findings += _permissions(api)
    except PlatformFault as fault:
        return [("Kubernetes", str(fault), "Check KUBECONFIG, or the pod's service account and network.")]
    labels = manifests.labels_of(home_id, "dry-run", None)
    looks: dict[str, Callable[[], tuple[str, str | None]]] = {
        "KServe": lambda: (f"engines are {'InferenceServices' if uses_kserve(api, settings) else 'Deployments'}", None),
        "Engine's object": lambda: _dry_run(api, server, settings, labels),
        "Network policy": lambda: egress(api, labels),
        "GPU nodes": lambda: _nodes(api, settings),
        "Nodes' versions": lambda: _versions(api, settings),
        "GPU memory": lambda: _gpu_memory(api, settings),
    }
    for name, look in looks.items():
        try:
            findings.append((name, *look()))
        except PlatformFault as fault:
            findings.append((name, str(fault), "Apply deploy/ with `kubectl apply -k`, and check [kubernetes]."))
    return findings


def _permissions(api: Api) -> Iterator[Finding]:
    for (kind, below), verbs in NEEDED.items():
        name = f"Access to {kind.plural}{f'/{below}' if below else ''}"
        missing = [verb for verb in verbs if not _may(api, verb, kind, below)]
        yield (name, f"may not {', '.join(missing)}", _RBAC_FIX) if missing else (name, ", ".join(verbs), None)


def _may(api: Api, verb: str, kind: Kind, below: str) -> bool:
    asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": below}
    asked |= {} if kind in CLUSTER_WIDE else {"namespace": api.namespace}
    review = api.request("POST", api.path(Kind.ACCESS_REVIEWS), body={"spec": {"resourceAttributes": asked}})
    return bool(review["status"]["allowed"])


def _dry_run(
    api: Api, server: Server, settings: KubernetesSettings, labels: Mapping[str, str]
) -> tuple[str, str | None]:
    def unneeded() -> NoReturn:
        raise AssertionError("A manifest needs no files.")

    spec = EngineSpec("doctor", server, "", unneeded, unneeded, "doctor", EngineSettings())
    image = settings.arena_image or f"engine@sha256:{'0' * 64}"
    pod = manifests.pod_spec(spec, settings, image, image)
    # KServe makes a Deployment too, and only that shows whether the volume is kept.
    for kserve in {False, uses_kserve(api, settings)}:
        for kind, body in manifests.objects(pod, labels, spec.owner, kserve=kserve):
            try:
                kept = api.create(kind, body, dry_run=True)
            except ApiFault as fault:
                if kind != Kind.INFERENCE_SERVICES or " cannot create " in str(fault):
                    raise
                return str(fault), _KSERVE_FIX
            if kind == Kind.DEPLOYMENTS and not diagnosis.has_weights(kept["spec"]["template"]["spec"]):
                return diagnosis.NO_IMAGE_VOLUMES, f"{diagnosis.IMAGE_VOLUMES_FIX}."
    return "accepted, with its image volume", None


def egress(api: Api, labels: Mapping[str, str]) -> tuple[str, str | None]:
    """Policies add up, so one that allows anything undoes one that denies all."""
    ruling = {
        policy["metadata"]["name"]: policy["spec"].get("egress")
        for policy in api.every(Kind.NETWORK_POLICIES, {})
        if "Egress" in policy["spec"]["policyTypes"] and _selects(policy["spec"].get("podSelector", {}), labels)
    }
    if allowing := [name for name, rules in ruling.items() if rules]:
        return f"{', '.join(allowing)} lets engines connect out", "Delete it, or keep it from selecting engines."
    if not ruling:
        return f"none denies engines' egress in {api.namespace}", "Apply deploy/network-policy.yaml."
    return f"{', '.join(ruling)} denies engines' egress, and each patch's pod tests that as it starts", None


def _selects(wanted: Object, labels: Mapping[str, str]) -> bool:
    def meets(term: Object) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    equal = all(labels.get(name) == value for name, value in wanted.get("matchLabels", {}).items())
    return equal and all(map(meets, wanted.get("matchExpressions", [])))


def _gpus(node: Object, settings: KubernetesSettings) -> int:
    return int(parse_quantity(node["status"].get("allocatable", {}).get(settings.gpu_resource, "0")))


def _gpu_nodes(api: Api, settings: KubernetesSettings) -> list[Object]:
    nodes = api.every(Kind.NODES, settings.node_selector)
    return [node for node in nodes if _gpus(node, settings) and diagnosis.holds(node, "Ready")]


def _upgrade(versions: Mapping[str, str]) -> str | None:
    """What to upgrade, if anything is older than `LEAST`."""
    old = [
        f"{name} to {'.'.join(map(str, least))}"
        for name, least in LEAST.items()
        if (found := re.findall(r"\d+", versions.get(name, ""))) and tuple(map(int, found[:2])) < least
    ]
    return f"Upgrade {', and '.join(old)}, or later." if old else None


def _versions(api: Api, settings: KubernetesSettings) -> tuple[str, str | None]:
    seen = set()
    for node in _gpu_nodes(api, settings):
        about, labels = node["status"].get("nodeInfo", {}), node["metadata"].get("labels", {})
        runtime, _, release = about.get("containerRuntimeVersion", "").partition("://")
        versions = {"kubelet": about.get("kubeletVersion", ""), runtime: release}
        versions["driver"] = labels.get("nvidia.com/cuda.driver.major", "")
        seen.add(found := ", ".join(f"{name} {version}" for name, version in versions.items() if version))
        if fix := _upgrade(versions):
            return f"{node['metadata']['name']} has {found}", fix
    return "; ".join(sorted(filter(None, seen))) or "no node gives them", None


def _gpu_memory(api: Api, settings: KubernetesSettings) -> tuple[str, str | None]:
    given = (node["metadata"].get("labels", {}).get("nvidia.com/gpu.memory", "") for node in _gpu_nodes(api, settings))
    if (least := min((int(mib) / 1024 for mib in given if mib.isdigit()), default=None)) is None:
        return f"no node gives it, so plans rest on gpu_memory_gib = {settings.gpu_memory_gib:g}", None
    # An 80 GB card has a little less than 80 GiB.
    fix = f"Set gpu_memory_gib = {least:.1f} under [kubernetes], or choose larger GPUs with node_selector."
    return f"at least {least:.1f} GiB", fix if least < 0.99 * settings.gpu_memory_gib else None


def _nodes(api: Api, settings: KubernetesSettings) -> tuple[str, str | None]:
    nodes = _gpu_nodes(api, settings)
    if not nodes:
        matching = f" that matches {selector(settings.node_selector)}" if settings.node_selector else ""
        fix = "Check node_selector and the GPUs' device plugin. An autoscaler that starts from none needs no change."
        return f"no ready node{matching} has {settings.gpu_resource}", fix
    models = {node["metadata"].get("labels", {}).get(settings.gpu_model_label, "") for node in nodes}
    found = f"{len(nodes)} with {sum(_gpus(node, settings) for node in nodes)} GPUs"
    if "" in models:
        fix = "Install NVIDIA's GPU feature discovery, or set gpu_model_label: results record each GPU's model."
        return f"{found}, not all labelled {settings.gpu_model_label}", fix
    return f"{found}: {', '.join(sorted(models))}", None
