"""Starts and stops engines on a Kubernetes cluster. It keeps no state but the ledger's and the API server's."""

import time
from collections.abc import Mapping
from dataclasses import replace

from paddock.adapters.engines.cluster import checks, manifests
from paddock.adapters.engines.cluster.api import Api, Kind, Object
from paddock.adapters.engines.cluster.engine import Arrival, ClusterEngine, keeper_of, on_lost_node
from paddock.adapters.engines.cluster.manifests import ENGINE, GUEST_ON, HOME
from paddock.adapters.engines.engine import EngineFailure
from paddock.adapters.engines.launcher import EngineSpec, FailedStart, Launcher, NoPlace, await_answer
from paddock.adapters.engines.preludes import REACHED
from paddock.adapters.engines.server import Server
from paddock.adapters.images.registry import Registry
from paddock.adapters.images.weight_layers import weights_tag
from paddock.adapters.ledger import claims
from paddock.adapters.ledger.database import Ledger
from paddock.adapters.ledger.leases import Lease
from paddock.adapters.settings import KubernetesSettings
from paddock.domain.errors import PlatformFault

END_TIMEOUT_S = 300.0


class ClusterLauncher(Launcher):
    """With `guest_on`, it serves a throw-away home that has this device of the home `home_id`.

    Both are values of labels: at most 63 letters, digits and dashes.
    """

    def __init__(
        self,
        ledger: Ledger,
        servers: Mapping[str, Server],
        registry: Registry,
        settings: KubernetesSettings,
        home_id: str,
        guest_on: str | None = None,
    ) -> None:
        super().__init__(ledger, servers)
        self._registry, self._settings, self._home_id, self._guest_on = registry, settings, home_id, guest_on
        self._api = Api(settings.namespace)

    def check(self) -> None:
        checks.connect(self._api)

    def own_address(self) -> str:
        return self._api.own_address()

    def examine(self) -> list[checks.Finding]:
        return checks.examine(self._api, next(iter(self._servers.values())), self._settings, self._home_id)

    def _engine(self, lease: Lease, request_timeout_s: float) -> ClusterEngine:
        return ClusterEngine(lease, request_timeout_s, server=self._servers[lease.server], api=self._api)

    def _launch(self, lease: Lease, spec: EngineSpec) -> ClusterEngine:
        """Outside code runs only if a policy denies its pod all egress, and the pod has seen that enforced."""
        if not spec.runs_outside_code:
            return self._start_pod(lease, spec)
        found, fix = checks.egress(self._api, self._labels(lease))
        if fix:
            raise PlatformFault(f"The engine of {spec.owner} was not started. Of the network policies, {found}. {fix}")
        with self.listening() as listener:
            try:
                return self._start_pod(lease, replace(spec, probe=listener))
            except FailedStart as failure:
                if failure.log.strip() != REACHED:
                    raise
                raise PlatformFault(
                    f"The engine of {spec.owner} was not started, since its pod can connect out. "
                    "Install a network plugin that enforces NetworkPolicy."
                ) from None

    def _start_pod(self, lease: Lease, spec: EngineSpec) -> ClusterEngine:
        settings, labels = self._settings, self._labels(lease)
        timeout_s = max(settings.start_timeout_s, spec.settings.start_timeout_s)
        self._apply(spec, labels)
        arrival = Arrival(self._api, labels, spec.owner)
        arrival.await_pod(settings.schedule_timeout_s)
        engine = self._engine(self._note(lease, keeper=keeper_of(arrival.pod)), spec.settings.request_timeout_s)
        try:
            arrival.await_node(settings.schedule_timeout_s)
            engine = replace(engine, lease=self._note_placement(engine.lease, spec, arrival.pod["spec"]["nodeName"]))
            arrival.await_container(timeout_s)
            started, ip = time.monotonic(), arrival.pod["status"]["podIP"]
            address = f"http://{f'[{ip}]' if ':' in ip else ip}:{settings.port}"
            engine = replace(engine, lease=self._note(engine.lease, address=address))
            arrival.await_port(started, timeout_s)
            await_answer(engine, spec, started, timeout_s, pause_s=1)
        except EngineFailure as failure:
            raise _failed_start(engine, failure) from None
        return replace(engine, lease=self._note(engine.lease, start_seconds=time.monotonic() - started))

    def _apply(self, spec: EngineSpec, labels: Mapping[str, str]) -> None:
        kserve = checks.uses_kserve(self._api, self._settings)
        weights = self._registry.push_files(spec.model, weights_tag(spec.model_key))
        engine_image, weights_image = self._registry.reference(spec.image_digest), self._registry.reference(weights)
        pod = manifests.pod_spec(spec, self._settings, engine_image, weights_image)
        for kind, body in manifests.objects(pod, labels, spec.owner, kserve=kserve):
            self._api.create(kind, body)

    def _note_placement(self, lease: Lease, spec: EngineSpec, node: str) -> Lease:
        if (found := self._api.get(Kind.NODES, node)) is None:
            raise PlatformFault(f"The engine of {spec.owner} ended early: its node {node} was lost.")
        model = found["metadata"].get("labels", {}).get(self._settings.gpu_model_label)
        if (wanted := spec.beside) and (wanted.node not in (None, node) or wanted.gpu_model not in (None, model)):
            raise NoPlace(
                f"The engine of {spec.owner} landed on {node} ({model}), and is to be compared with one on"
                f" {wanted.node} ({wanted.gpu_model})."
            )
        return self._note(lease, node=node, gpu_model=model)

    def _end(self, lease: Lease) -> None:
        labels, deadline, pause_s = self._labels(lease), time.monotonic() + END_TIMEOUT_S, 0.05
        while True:
            # Owners are listed first: while one is there, it may yet make a pod.
            owners = self._objects(labels)
            for kind, each in owners:
                self._delete(kind, each)
            pods = self._api.every(Kind.PODS, labels)
            if not owners and not pods:
                return
            # Nothing confirms the end of a pod on a lost node. It keeps its GPUs, so no engine is put beside it.
            if pods and all("deletionTimestamp" in pod["metadata"] and on_lost_node(self._api, pod) for pod in pods):
                return
            if time.monotonic() > deadline:
                raise PlatformFault(
                    f"The engine of {lease.owner} is still there {END_TIMEOUT_S:g} s after it was deleted. See"
                    f" `kubectl -n {self._api.namespace} describe all -l {ENGINE}={lease.engine_id}`."
                )
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2)

    def _clear_orphans(self) -> None:
        # Listed first, since a lease or a claim is there before its objects are.
        found = self._objects({HOME: self._home_id, **({GUEST_ON: self._guest_on} if self._guest_on else {})})
        held = {lease.engine_id for lease in self._leases()}
        for kind, each in found:
            labels = each["metadata"]["labels"]
            host = labels.get(GUEST_ON)
            if not (labels.get(ENGINE) in held if host == self._guest_on else self._is_claimed(host)):
                self._delete(kind, each)

    def _is_claimed(self, device: str) -> bool:
        with self._ledger.read() as db:
            return claims.holding(db, device) is not None

    def _objects(self, labels: Mapping[str, str]) -> list[tuple[Kind, Object]]:
        """Of both sorts of engine, since the setting may have changed since one was started."""
        kinds = (Kind.INFERENCE_SERVICES, Kind.DEPLOYMENTS, Kind.SERVICES)
        return [(kind, each) for kind in kinds for each in self._api.every(kind, labels)]

    def _delete(self, kind: Kind, thing: Object) -> None:
        if "deletionTimestamp" not in thing["metadata"]:
            self._api.delete(kind, thing["metadata"]["name"])

    def _labels(self, lease: Lease) -> dict[str, str]:
        return manifests.labels_of(self._home_id, lease.engine_id, self._guest_on)


def _failed_start(engine: ClusterEngine, failure: EngineFailure) -> FailedStart:
    try:
        engine.raise_if_ending()
    except EngineFailure as behind:
        failure = behind
    # What follows the colon of a failed request is the engine's own text.
    return FailedStart(str(failure).partition(": ")[0], engine.log())
