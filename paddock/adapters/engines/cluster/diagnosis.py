"""What a pod's state says: whether its engine ended, why, and whose fault that is."""

import re

from paddock.adapters.engines.cluster.api import Object
from paddock.adapters.engines.cluster.manifests import CONTAINER, WEIGHTS
from paddock.adapters.engines.engine import Ending

NO_IMAGE_VOLUMES = "the API server drops image volumes, on which the weights arrive"
IMAGE_VOLUMES_FIX = "Turn on the feature gate ImageVolume on the API server and on the GPU nodes' kubelets"

_PULLING = re.compile(r"Image|Registry|SignatureValidation")
_CREATING = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")
_LOST = ("ContainerStatusUnknown", "Unknown")
_OWN_LIMIT = re.compile(r"Usage of EmptyDir volume|Pod ephemeral local storage|Container \S+ exceeded its local")
_DISRUPTIONS = {
    "PreemptionByScheduler": "its pod was preempted",
    "EvictionByEvictionAPI": "its pod was evicted",
    "DeletionByTaintManager": "its node was lost or tainted",
    "DeletionByPodGC": "its node was lost",
}


def ending(pod: Object | None, node_lost: bool = False) -> Ending | None:
    """What befell the pod is asked first, since each such thing also kills its container."""
    if pod is None:
        return Ending("its pod was deleted or replaced")
    if not has_weights(pod["spec"]):
        return Ending(f"{NO_IMAGE_VOLUMES}. {IMAGE_VOLUMES_FIX}")
    return _of_pod(pod, node_lost) or _of_container(container_status(pod))


def has_weights(pod_spec: Object) -> bool:
    return any(volume["name"] == WEIGHTS and "image" in volume for volume in pod_spec.get("volumes", []))


def condition(thing: Object, name: str) -> Object:
    return next((each for each in thing.get("status", {}).get("conditions") or [] if each["type"] == name), {})


def holds(thing: Object, name: str) -> bool:
    return condition(thing, name).get("status") == "True"


def container_status(pod: Object) -> Object:
    return next((each for each in pod["status"].get("containerStatuses", []) if each["name"] == CONTAINER), {})


def last_exit(status: Object) -> Object:
    return dict(status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated") or {})


def refusal(workload: Object) -> str | None:
    """Why a Deployment or an InferenceService gets no pod."""
    if holds(workload, "ReplicaFailure"):
        return str(condition(workload, "ReplicaFailure").get("message", "no reason was given"))
    model = workload.get("status", {}).get("modelStatus", {})
    if model.get("transitionStatus") == "InvalidSpec":
        return str(model.get("lastFailureInfo", {}).get("message", "KServe finds its spec invalid"))
    return None


def _of_pod(pod: Object, node_lost: bool) -> Ending | None:
    status = pod["status"]
    reason, message = status.get("reason"), status.get("message", "").strip(". ")
    if reason == "Evicted":
        own = bool(_OWN_LIMIT.match(message))
        return Ending("the engine passed its limit on scratch space" if own else f"its pod was evicted: {message}", own)
    if holds(pod, "DisruptionTarget"):
        why = condition(pod, "DisruptionTarget").get("reason", "")
        return Ending(_DISRUPTIONS.get(why, f"its pod was ended by the cluster ({why})"))
    if node_lost or reason == "NodeLost" or status.get("phase") == "Unknown":
        return Ending(f"its node {pod['spec'].get('nodeName')} was lost")
    if "deletionTimestamp" in pod["metadata"]:
        return Ending("its pod was deleted")
    # A pod that restarts its containers reaches these phases only by the node's doing.
    if status.get("phase") in ("Failed", "Succeeded"):
        return Ending(f"its node refused or ended its pod: {message or reason or 'no reason was given'}")
    return None


def _of_container(status: Object) -> Ending | None:
    waiting, ended = status.get("state", {}).get("waiting", {}), last_exit(status)
    # A message of the runtime is safe to quote. That of a container which ran is the engine's own text.
    if ended.get("reason") in _NOT_STARTED:
        return Ending(f"its container could not be started: {ended.get('message', ended['reason'])}")
    if ended.get("reason") in _LOST:
        return Ending("its node lost track of its container")
    if ended.get("reason") == "OOMKilled":
        return Ending("the engine ran out of memory", own=True)
    if ended:
        return Ending(f"the engine exited with code {ended['exitCode']}", own=True)
    reason = waiting.get("reason", "")
    if _PULLING.search(reason):
        return Ending(f"an image could not be pulled: {waiting.get('message', reason)}")
    if reason in _CREATING:
        return Ending(f"its container could not be created: {waiting.get('message', reason)}")
    if reason == "CrashLoopBackOff" or status.get("restartCount"):
        return Ending("the engine crashed and was restarted", own=True)
    return None
