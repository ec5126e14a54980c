"""Follows an engine's pod from its creation until it listens. Each stage has its own time, and its own culprit."""

import json
import math
import time
from collections.abc import Callable, Mapping

import urllib3

from paddock.adapters.engines.cluster import diagnosis
from paddock.adapters.engines.cluster.api import (
    DEPLOYMENTS,
    EVENTS,
    INFERENCE_SERVICES,
    PODS,
    Api,
    ApiFault,
    Kind,
    Object,
    selector,
)
from paddock.adapters.engines.cluster.engine import on_lost_node
from paddock.adapters.engines.engine import EngineFailure
from paddock.adapters.engines.launcher import NoPlace
from paddock.domain.errors import PlatformFault

_PAUSE_S = 0.2
_LOOK_AROUND_S = 20


class Watch:
    """Each wait resumes from the last change seen, so a connection that drops loses none."""

    def __init__(self, api: Api, kind: Kind, labels: Mapping[str, str]) -> None:
        self._api, self._kind, self._labels = api, kind, labels
        self._list()

    @property
    def objects(self) -> list[Object]:
        """The oldest first."""
        return sorted(self._by_uid.values(), key=lambda each: each["metadata"]["creationTimestamp"])

    def wait(self, seconds: float) -> None:
        """Returns after one change or about this long. It may return sooner."""
        event = self._next_event(max(1, math.ceil(seconds)))
        if event is None:
            time.sleep(_PAUSE_S)
        elif event["type"] == "ERROR":
            # Mostly 410 Gone: the server no longer knows the changes since that version.
            time.sleep(_PAUSE_S)
            self._list()
        else:
            metadata = event["object"]["metadata"]
            self._version = metadata["resourceVersion"]
            if event["type"] == "DELETED":
                self._by_uid.pop(metadata["uid"], None)
            elif event["type"] != "BOOKMARK":
                self._by_uid[metadata["uid"]] = event["object"]

    def _list(self) -> None:
        found, self._version = self._api.listing(self._kind, self._labels)
        self._by_uid = {each["metadata"]["uid"]: each for each in found}

    def _next_event(self, seconds: int) -> Object | None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "labelSelector": selector(self._labels)}
        since = {"resourceVersion": self._version, "timeoutSeconds": seconds}
        try:
            response = self._api.send("GET", self._api.path(self._kind), {**query, **since})
        except ApiFault as fault:
            if fault.status != 410:
                raise
            return {"type": "ERROR"}
        try:
            return next((json.loads(line) for line in response), None)
        except (urllib3.exceptions.HTTPError, OSError, ValueError):
            return None
        finally:
            response.close()
            response.release_conn()


class Arrival:
    def __init__(self, api: Api, labels: Mapping[str, str], owner: str) -> None:
        self._api, self._labels, self._owner = api, labels, owner
        self._watch = Watch(api, PODS, labels)
        self.pod: Object = {}

    def await_pod(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not self._watch.objects:
            workloads = (w for kind in (DEPLOYMENTS, INFERENCE_SERVICES) for w in self._api.every(kind, self._labels))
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
            events = self._api.every(EVENTS, {}, f"involvedObject.uid={self.pod['metadata']['uid']}")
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
