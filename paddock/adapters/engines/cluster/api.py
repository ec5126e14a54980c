"""Requests to the Kubernetes API server, as plain JSON. Its faults are named, and never show a credential."""

import json
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from typing import Any

import urllib3
from kubernetes import client, config

from paddock.domain.errors import PlatformFault

Object = dict[str, Any]

PAGE = 500
PATIENCE_S = 30.0
_CONNECT_S, _READ_S = 5, 30
_PAUSE_S = 0.2
_PASSING = (0, 429, 500, 502, 503, 504)


class Kind(Enum):
    PODS = "", "pods"
    SERVICES = "", "services"
    EVENTS = "", "events"
    NODES = "", "nodes"
    DEPLOYMENTS = "apps", "deployments"
    INFERENCE_SERVICES = "serving.kserve.io", "inferenceservices", "v1beta1"
    NETWORK_POLICIES = "networking.k8s.io", "networkpolicies"
    ACCESS_REVIEWS = "authorization.k8s.io", "selfsubjectaccessreviews"

    def __init__(self, group: str, plural: str, version: str = "v1") -> None:
        self.group, self.plural = group, plural
        self.root = f"/apis/{group}/{version}" if group else f"/api/{version}"


CLUSTER_WIDE = (Kind.NODES, Kind.ACCESS_REVIEWS)


class ApiFault(PlatformFault):
    """`status` is HTTP's, or 0 if nothing answered."""

    def __init__(self, message: str, status: int, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after_s = status, retry_after_s


class Api:
    """It acts as the pod's service account, or else as `KUBECONFIG` says, and connects at its first request."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._kubeconfig = os.environ.get("KUBECONFIG") or None
        self._client: Any = None

    def own_address(self) -> str:
        """This process's address on the way to the API server, which in a pod is the pod's."""
        self._client = self._client or self._connect()
        server = urllib3.util.parse_url(self._client.configuration.host)
        with socket.create_connection((str(server.host).strip("[]"), server.port or 443), _CONNECT_S) as connection:
            return str(connection.getsockname()[0])

    def path(self, kind: Kind, *below: str) -> str:
        scope = () if kind in CLUSTER_WIDE else ("namespaces", self.namespace)
        return "/".join([kind.root, *scope, kind.plural, *below])

    def get(self, kind: Kind, name: str) -> Object | None:
        with _unless(404):
            return self.request("GET", self.path(kind, name))
        return None

    def serves(self, kind: Kind) -> bool:
        with _unless(404):
            return any(each["name"] == kind.plural for each in self.request("GET", kind.root)["resources"])
        return False

    def every(self, kind: Kind, labels: Mapping[str, str], fields: str = "") -> list[Object]:
        """A kind that is not installed has no objects."""
        with _unless(404):
            return self.listing(kind, labels, fields)[0]
        return []

    def listing(self, kind: Kind, labels: Mapping[str, str], fields: str = "") -> tuple[list[Object], str]:
        """The objects, and the version from which to watch them."""
        query = {"labelSelector": selector(labels), "fieldSelector": fields, "limit": PAGE}
        while True:
            page = self.request("GET", self.path(kind), query)
            found = page["items"]
            # The server forgets a listing after some minutes, and it then starts over.
            with _unless(410):
                while more := page["metadata"].get("continue"):
                    page = self.request("GET", self.path(kind), {**query, "continue": more})
                    found += page["items"]
                return found, page["metadata"]["resourceVersion"]

    def create(self, kind: Kind, body: Object, *, dry_run: bool = False) -> Object:
        query = {"fieldValidation": "Strict", "fieldManager": "paddock", **({"dryRun": "All"} if dry_run else {})}
        # Names are random, so one that is taken was taken by a try whose answer was lost.
        with _unless(409):
            return self.request("POST", self.path(kind), query, body)
        return self.request("GET", self.path(kind, body["metadata"]["name"]))

    def delete(self, kind: Kind, name: str) -> None:
        """The object stays until all that it owns is gone."""
        with _unless(404):
            self.request("DELETE", self.path(kind, name), body={"propagationPolicy": "Foreground"})

    def request(
        self, method: str, path: str, query: Object | None = None, body: Object | None = None, *, patient: bool = True
    ) -> Object:
        answer: Object = json.loads(self.send(method, path, query, body, patient=patient).data)
        return answer

    def send(
        self, method: str, path: str, query: Object | None = None, body: Object | None = None, *, patient: bool = True
    ) -> urllib3.BaseHTTPResponse:
        """A `patient` request outlasts throttling and a short outage. Only a watch's answer is left unread."""
        deadline, pause_s, renewed = time.monotonic() + (PATIENCE_S if patient else 0), 0.1, False
        while True:
            try:
                return self._send_once(method, path, query or {}, body)
            except ApiFault as fault:
                if fault.status == 401:
                    self._client = None
                    if not renewed:
                        renewed = True
                        continue
                if fault.status not in _PASSING or time.monotonic() >= deadline:
                    raise
                time.sleep(min(fault.retry_after_s or pause_s, PATIENCE_S))
                pause_s = min(2 * pause_s, 5)

    def _send_once(self, method: str, path: str, query: Object, body: Object | None) -> urllib3.BaseHTTPResponse:
        session = self._client = self._client or self._connect()
        server = f"The Kubernetes API server at {session.configuration.host}"
        try:
            response: urllib3.BaseHTTPResponse = session.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json, */*", "Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=(_CONNECT_S, _READ_S + query.get("timeoutSeconds", 0)),
            )
            if "watch" not in query:
                response.read(cache_content=True)
            return response
        except client.ApiException as error:
            raise _fault(server, f"{method} {path}", error) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise ApiFault(f"{server} cannot be reached: {cause}. Check the address and the network.", 0) from None
        except ValueError:
            # Its message would quote the header.
            raise ApiFault(f"{server} was not asked: the token has a line break in it. Mend the token.", 401) from None

    def _connect(self) -> Any:
        settings, inside = client.Configuration(), bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
        if inside:
            with suppress(config.ConfigException):
                config.load_incluster_config(settings)
                return _session(settings)
        try:
            config.load_kube_config(self._kubeconfig, client_configuration=settings, persist_config=False)
        except Exception:
            # The loader raises many kinds of error, and some quote the file.
            account = "this pod has no service-account token, and " if inside else ""
            raise PlatformFault(
                f"There is no credential for Kubernetes: {account}{self._kubeconfig or '~/.kube/config'} is not a"
                " usable kubeconfig. Run Paddock in a pod of deploy/, or set KUBECONFIG."
            ) from None
        return _session(settings)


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


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def _session(settings: Any) -> Any:
    settings.retries = False
    return client.ApiClient(settings)


def _fault(server: str, request: str, error: Any) -> ApiFault:
    if not error.status:
        return ApiFault(f"{server} cannot be reached: TLS failed. Check the cluster's certificate authority.", 0)
    if error.status == 401:
        return ApiFault(f"{server} refused the credential. Renew the token, or check KUBECONFIG.", 401)
    said, wait = error.reason, (error.headers or {}).get("Retry-After", "")
    with suppress(ValueError, KeyError, TypeError):
        said = json.loads(error.body)["message"]
    way_out = " Apply deploy/rbac.yaml." if error.status == 403 and " cannot " in said else ""
    message = f"{server} refused {request} ({error.status}): {said.rstrip('.')}.{way_out}"
    return ApiFault(message, error.status, int(wait) if wait.isdigit() else 0)


@contextmanager
def _unless(status: int) -> Iterator[None]:
    try:
        yield
    except ApiFault as fault:
        if fault.status != status:
            raise
