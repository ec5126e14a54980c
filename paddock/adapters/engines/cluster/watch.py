"""Follows some objects as they change."""

import json
import math
import time
from collections.abc import Mapping

import urllib3

from paddock.adapters.engines.cluster.api import Api, ApiFault, Kind, Object, selector

_PAUSE_S = 0.2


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
