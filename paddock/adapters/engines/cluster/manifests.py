"""The objects that make an engine, as pure functions of its spec and the settings."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from paddock.adapters.engines import preludes
from paddock.adapters.engines.cluster.api import Kind, Object
from paddock.adapters.engines.launcher import ENVIRONMENT, EngineSpec
from paddock.adapters.engines.server import CACHE
from paddock.adapters.settings import KubernetesSettings

HOME, ENGINE, GUEST_ON = "paddock/home", "paddock/engine", "paddock/guest-on"
# KServe knows a predictor by this name.
CONTAINER = "kserve-container"
WEIGHTS, MODEL = "weights", "/model"
_CACHE, _SEED = Path("/tmp", CACHE), Path("/cache")
# The user that vLLM's official image has. Other images run under any.
_USER = {"runAsNonRoot": True, "runAsUser": 2000, "runAsGroup": 0}


def labels_of(home_id: str, engine_id: str, guest_on: str | None) -> dict[str, str]:
    return {HOME: home_id, ENGINE: engine_id, **({GUEST_ON: guest_on} if guest_on else {})}


def objects(pod: Object, labels: Mapping[str, str], owner: str, *, kserve: bool) -> list[tuple[Kind, Object]]:
    metadata = {"name": f"engine-{labels[ENGINE]}", "labels": dict(labels), "annotations": {"paddock/owner": owner}}
    if kserve:
        return [(Kind.INFERENCE_SERVICES, _inference_service(metadata, pod))]
    return [(Kind.DEPLOYMENTS, _deployment(metadata, pod)), (Kind.SERVICES, _service(metadata, pod))]


def pod_spec(spec: EngineSpec, settings: KubernetesSettings, engine_image: str, weights_image: str) -> Object:
    pod: Object = {
        "containers": [_container(spec, settings, engine_image)],
        "volumes": [
            {"name": WEIGHTS, "image": {"reference": weights_image, "pullPolicy": "IfNotPresent"}},
            {"name": "scratch", "emptyDir": {"sizeLimit": settings.scratch}},
            {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": _times(settings.shared_memory, spec)}},
        ],
        "securityContext": {**_USER, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # With no egress, a question to the cluster's resolver would hang. This one fails at once.
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},
        "terminationGracePeriodSeconds": 5,
        "nodeSelector": dict(settings.node_selector),
        "tolerations": [each.model_dump(exclude_none=True) for each in settings.tolerations],
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
    }
    if _has_cache(spec, settings):
        pod["volumes"].append({"name": "cache", "persistentVolumeClaim": {"claimName": settings.cache_claim}})
        pod["securityContext"] |= {"fsGroup": 0, "fsGroupChangePolicy": "OnRootMismatch"}
    if spec.beside and spec.beside.gpu_model:
        pod["nodeSelector"] = {**settings.node_selector, settings.gpu_model_label: spec.beside.gpu_model}
    if spec.beside and spec.beside.node:
        # `nodeName` would pass by the scheduler, and the pod would fail where it should wait for a free GPU.
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [spec.beside.node]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
    return pod


def _container(spec: EngineSpec, settings: KubernetesSettings, image: str) -> Object:
    # The kubelet expands $(NAME) in a command or a variable, and reads $$ as $.
    escaped = spec.settings.but(flags=tuple(flag.replace("$", "$$") for flag in spec.settings.flags))
    arguments = spec.server.arguments(escaped, Path(MODEL), ("$(POD_IP)", settings.port), on_gpus=True)
    # KServe refuses PYTHONPATH here, so an image that needs one sets it itself.
    environment = {**ENVIRONMENT, "HOME": "/tmp", **spec.variables(_CACHE, on_gpus=True)}
    environment |= {name: value.replace("$", "$$") for name, value in spec.settings.environment.items()}
    command = preludes.probing(["python3", "-m", *arguments], spec.probe, must_be_blocked=spec.runs_outside_code)
    cache = []
    if _has_cache(spec, settings):
        where = _CACHE if spec.trusted else _SEED
        cache = [{"name": "cache", "mountPath": str(where), "subPath": spec.model_key, "readOnly": not spec.trusted}]
        command = command if spec.trusted else preludes.copying(command, _SEED, _CACHE)
    amounts = {
        settings.gpu_resource: str(spec.settings.gpus),
        "cpu": _times(settings.cpu, spec),
        "memory": _times(settings.memory, spec),
        "ephemeral-storage": settings.scratch,
    }
    return {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": "/tmp",
        "env": [
            *({"name": name, "value": value} for name, value in environment.items()),
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "ports": [{"name": "http", "containerPort": settings.port, "protocol": "TCP"}],
        # Probes go on while the engine is timed, and opening a connection costs it least.
        "readinessProbe": {"tcpSocket": {"port": settings.port}, "periodSeconds": 5},
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": WEIGHTS, "mountPath": MODEL, "readOnly": True},
            {"name": "scratch", "mountPath": "/tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
            *cache,
        ],
    }


def _has_cache(spec: EngineSpec, settings: KubernetesSettings) -> bool:
    return bool(settings.cache_claim) and not spec.cold


def _inference_service(metadata: Object, pod: Object) -> Object:
    """KServe passes the labels on to the pod. With no `storageUri`, it adds no storage initializer."""
    # Newer releases call this mode Standard, and take both names.
    mode = {"serving.kserve.io/deploymentMode": "RawDeployment", "serving.kserve.io/autoscalerClass": "none"}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            **metadata,
            "labels": {**metadata["labels"], "networking.kserve.io/visibility": "cluster-local"},
            "annotations": {**metadata["annotations"], **mode},
        },
        "spec": {"predictor": {**pod, "minReplicas": 1, "maxReplicas": 1, "deploymentStrategy": {"type": "Recreate"}}},
    }


def _deployment(metadata: Object, pod: Object) -> Object:
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": metadata["labels"]},
            "template": {"metadata": {key: metadata[key] for key in ("labels", "annotations")}, "spec": pod},
        },
    }


def _service(metadata: Object, pod: Object) -> Object:
    port = {"name": "http", "port": pod["containers"][0]["ports"][0]["containerPort"], "targetPort": "http"}
    spec = {"clusterIP": "None", "selector": metadata["labels"], "ports": [port]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _times(quantity: str, spec: EngineSpec) -> str:
    number = quantity.rstrip("mKMGTi")
    return f"{Decimal(number) * spec.settings.gpus}{quantity.removeprefix(number)}"
