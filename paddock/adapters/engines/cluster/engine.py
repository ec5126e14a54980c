"""An engine in a pod, and how that pod comes to listen."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from paddock.adapters.engines.cluster import diagnosis
from paddock.adapters.engines.cluster.api import Api, ApiFault, Kind, Object, Watch
from paddock.adapters.engines.cluster.manifests import CONTAINER
from paddock.adapters.engines.engine import Ending, Engine, EngineFailure
from paddock.adapters.engines.launcher import NoPlace
from paddock.domain.errors import PlatformFault

STATUS_LAG_S = 15.0
"""How long a kubelet may take to report that it ended a pod."""
NODE_LAG_S = 75.0
"""How long Kubernetes may take to give up on a silent node."""
_LOG_LINES = 20_000
_LOOK_AROUND_S = 20


def keeper_of(pod: Object) -> str:
    return f"{pod['metadata']['name']} {pod['metadata']['uid']}"


def on_lost_node(api: Api, pod: Object) -> bool:
    if not (name := pod["spec"].get("nodeName")):
        return False
    return not diagnosis.holds(api.get(Kind.NODES, name) or {}, "Ready")


@dataclass(frozen=True, kw_only=True)
class ClusterEngine(Engine):
    """It is one container of one pod. What Kubernetes starts in its place is not this engine."""

    api: Api

    @contextmanager
    def address(self) -> Iterator[str]:
        if not self.lease.address:
            raise ConnectionRefusedError("its pod has no address yet")
        yield self.lease.address

    def ending(self) -> Ending | None:
        pod = self._pod()
        # The pods of a lost node are marked as not ready, so the node of one that is ready need not be read.
        return diagnosis.ending(pod, bool(pod and not diagnosis.holds(pod, "Ready") and on_lost_node(self.api, pod)))

    def raise_if_ending(self) -> None:
        """Raises what lies behind a failure, if anything does. A request fails sooner than Kubernetes learns why."""
        started = time.monotonic()
        self.raise_if_ended()
        # A log comes from the kubelet, so one that arrives shows that the node is alive.
        lag_s = NODE_LAG_S if self._read_log(tailLines=1, limitBytes=1) is None else STATUS_LAG_S
        while (left := started + lag_s - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            self.raise_if_ended()
        if (pod := self._pod()) and on_lost_node(self.api, pod):
            raise Ending(f"its node {self.lease.node} was lost").error(self.lease.owner)

    @property
    def is_ready(self) -> bool:
        """It reads the pod alone, which is all that the portal may read."""
        if self.lease.start_seconds is None or (pod := self._pod()) is None:
            return False
        # Only the controller of a lost node marks a pod as not ready while its containers are.
        return not diagnosis.ending(pod, diagnosis.holds(pod, "ContainersReady") and not diagnosis.holds(pod, "Ready"))

    def _output(self, most_bytes: int) -> bytes:
        status: Object = {}
        with suppress(PlatformFault):
            status = diagnosis.container_status(pod) if (pod := self._pod()) else {}
        restarted = bool(status.get("restartCount")) and "running" in status.get("state", {})
        said = self._read_log(previous=str(restarted).lower(), tailLines=_LOG_LINES, limitBytes=16 * most_bytes)
        return (said or diagnosis.last_exit(status).get("message", "").encode())[-most_bytes:]

    def _pod(self) -> Object | None:
        pod = self.api.get(Kind.PODS, self.lease.keeper.split()[0]) if self.lease.keeper else None
        return pod if pod and keeper_of(pod) == self.lease.keeper else None

    def _read_log(self, **query: Any) -> bytes | None:
        if self.lease.keeper:
            with suppress(ApiFault):
                path = self.api.path(Kind.PODS, self.lease.keeper.split()[0], "log")
                return self.api.send("GET", path, {"container": CONTAINER, **query}, patient=False).data
        return None


class Arrival:
    """Follows a pod from its creation until it listens. Each stage has its own time, and its own culprit."""

    def __init__(self, api: Api, labels: Mapping[str, str], owner: str) -> None:
        self._api, self._labels, self._owner = api, labels, owner
        self._watch = Watch(api, Kind.PODS, labels)
        self.pod: Object = {}

    def await_pod(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not self._watch.objects:
            kinds = (Kind.DEPLOYMENTS, Kind.INFERENCE_SERVICES)
            workloads = (each for kind in kinds for each in self._api.every(kind, self._labels))
            if refusal := next(filter(None, map(diagnosis.refusal, workloads)), None):
                raise PlatformFault(f"The cluster refused the pod of {self._owner}: {refusal.rstrip('.')}.")
            if time.monotonic() > deadline:
                raise PlatformFault(
                    f"The engine of {self._owner} got no pod within {timeout_s:g} s. Check that KServe's controller"
                    ' runs, or set engines = "deployment" under [kubernetes].'
                )
            self._watch.wait(1)
        self.pod = self._watch.objects[0]

    def await_node(self, timeout_s: float) -> None:
        """A pod that fits nowhere is given its time too, as an autoscaler may be adding a node."""
        if not self._until(lambda pod: "nodeName" in pod["spec"], time.monotonic() + timeout_s):
            why = diagnosis.condition(self.pod, "PodScheduled").get("message", "no scheduler has looked at it")
            raise NoPlace(f"The engine of {self._owner} found no node within {timeout_s:g} s: {why.rstrip('.')}.")

    def await_container(self, timeout_s: float) -> None:
        if not self._until(_runs, time.monotonic() + timeout_s):
            events = self._api.every(Kind.EVENTS, {}, f"involvedObject.uid={self.pod['metadata']['uid']}")
            latest = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
            why = latest.get("message", "its node gave no reason").rstrip(".")
            raise PlatformFault(f"The container of {self._owner} was not started within {timeout_s:g} s: {why}.")

    def await_port(self, started: float, timeout_s: float) -> None:
        if not self._until(lambda pod: diagnosis.holds(pod, "Ready"), started + timeout_s):
            raise EngineFailure(f"the engine gave no completion within {timeout_s:g} s of its start")

    def _until(self, is_there: Callable[[Object], bool], deadline: float) -> bool:
        uid, quiet = self.pod["metadata"]["uid"], False
        while True:
            pod = next((each for each in self._watch.objects if each["metadata"]["uid"] == uid), None)
            # A pod that is not ready yet does not change when its node is lost.
            if ending := diagnosis.ending(pod, quiet and on_lost_node(self._api, self.pod)):
                raise ending.error(self._owner)
            self.pod = pod or self.pod
            if is_there(self.pod):
                return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._watch.wait(min(left, _LOOK_AROUND_S))
            quiet = self.pod in self._watch.objects


def _runs(pod: Object) -> bool:
    return "running" in diagnosis.container_status(pod).get("state", {}) and "podIP" in pod["status"]
