"""One repository of a registry, spoken to as the OCI distribution specification says."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import httpx

from paddock.adapters.images.blobs import Blob, Chunks
from paddock.adapters.images.connection import Connection, Scopes, patiently
from paddock.adapters.images.documents import INDEX, MANIFEST, Descriptor
from paddock.domain.errors import PlatformFault

_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"}


class Repository:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._pull, self._push = (f"repository:{name}:pull",), (f"repository:{name}:pull,push",)

    def __str__(self) -> str:
        return f"{self._connection.host}/{self._name}"

    def lost(self, digest: str) -> PlatformFault:
        return PlatformFault(
            f"{digest} is missing from {self}. Push its image again, and exempt the repository from clean-up rules."
        )

    def manifest(self, tag_or_digest: str) -> bytes | None:
        def get() -> bytes | None:
            url = self._url(f"manifests/{tag_or_digest}")
            with self._connection.request("GET", url, self._pull, (200, 404), _ACCEPT) as response:
                return self._connection.read(response) if response.is_success else None

        data = patiently(get)
        if data is not None and ":" in tag_or_digest and Blob.holding(data).digest != tag_or_digest:
            raise PlatformFault(f"The manifest {tag_or_digest} of {self} does not match its digest. Replace it there.")
        return data

    def put_manifest(self, manifest: Blob, tag: str) -> None:
        stored = patiently(lambda: self._put(self._url(f"manifests/{tag}"), manifest, MANIFEST, self._push))
        if stored not in (None, manifest.digest):
            raise PlatformFault(f"{self} rewrote the manifest of {tag}. Use a registry that keeps OCI images as sent.")

    def has(self, digest: str, size: int) -> bool:
        def head() -> bool:
            with self._connection.request("HEAD", self._url(f"blobs/{digest}"), self._pull, (200, 404)) as response:
                return response.is_success and response.headers.get("Content-Length") in (None, str(size))

        return patiently(head)

    def blob(self, blob: Descriptor) -> Blob:
        """A blob of this repository. Nothing is downloaded until its chunks are read."""
        return Blob(blob.digest, blob.size, partial(self._download, blob.digest))

    def read(self, blob: Descriptor) -> bytes:
        return patiently(lambda: b"".join(self.blob(blob).checked_chunks(str(self))))

    def upload(self, blob: Blob, origin: str, mount_from: str | None = None) -> None:
        """Uploads a blob, unless the registry can mount it from its repository `mount_from`."""
        scopes = (*self._push, f"repository:{mount_from}:pull") if mount_from else self._push
        mount = {"mount": blob.digest, "from": mount_from} if mount_from else {}
        checked = Blob(blob.digest, blob.size, partial(blob.checked_chunks, origin))

        # A session that took part of a blob refuses the whole, so each attempt opens its own.
        def attempt() -> None:
            if session := self._open_session(scopes, mount):
                self._put(_with_digest(session, blob.digest), checked, "application/octet-stream", scopes)

        patiently(attempt)

    def stream(self, chunks: Chunks) -> Blob:
        """Uploads content whose digest is worked out on the way, as `docker push` does."""
        hashed, size = hashlib.sha256(), 0

        def body() -> Iterator[bytes]:
            nonlocal hashed, size
            hashed, size = hashlib.sha256(), 0
            for chunk in filter(None, chunks()):
                hashed.update(chunk)
                size += len(chunk)
                yield chunk

        def attempt() -> Blob:
            session, headers = self._open_session(self._push, {}), {"Content-Type": "application/octet-stream"}
            assert session
            # ECR answers 201, where the specification has 202.
            with self._connection.request("PATCH", session, self._push, (201, 202, 204), headers, body) as response:
                session = response.url.join(response.headers.get("Location", ""))
            blob = Blob(f"sha256:{hashed.hexdigest()}", size, chunks)
            with self._connection.request("PUT", _with_digest(session, blob.digest), self._push, (201,)):
                return blob

        return patiently(attempt)

    def check(self) -> None:
        """Checks the right to push. An upload is a last resort: docker-registry keeps a file of each cancelled one."""
        if patiently(self._judges_manifests, attempts=2):
            return
        if session := patiently(lambda: self._open_session(self._push, {}), attempts=2):
            # Cancelling can take the right to delete. Without it, the empty session is left to expire.
            with suppress(PlatformFault), self._connection.request("DELETE", session, self._push, (200, 202, 204)):
                pass

    def _judges_manifests(self) -> bool:
        """Whether a bad manifest is called invalid, which a registry does only for someone who may push."""
        url, invalid = self._url("manifests/check"), Blob.holding(b"invalid")
        headers = {"Content-Type": MANIFEST, "Content-Length": str(invalid.size)}
        answers = (400, 404, 405, 415, 422, 500)
        with self._connection.request("PUT", url, self._push, answers, headers, invalid.chunks) as response:
            return b"MANIFEST_INVALID" in self._connection.read(response)

    def _open_session(self, scopes: Scopes, mount: dict[str, str]) -> httpx.URL | None:
        """The URL to upload to, or None if the blob was mounted."""
        url = self._url("blobs/uploads/").copy_merge_params(mount)
        with self._connection.request("POST", url, scopes, (201, 202) if mount else (202,)) as response:
            if response.status_code == 201:
                return None
            if "Location" not in response.headers:
                raise PlatformFault(f"{self} gave no address to upload to. Check the proxy in front of it.")
            return response.url.join(response.headers["Location"])

    def _put(self, url: httpx.URL, blob: Blob, media_type: str, scopes: Scopes) -> str | None:
        """Uploads the content, and returns the digest that the registry reports."""
        headers = {"Content-Type": media_type, "Content-Length": str(blob.size)}
        with self._connection.request("PUT", url, scopes, (201,), headers, blob.chunks) as response:
            digest: str | None = response.headers.get("Docker-Content-Digest")
            return digest

    def _download(self, digest: str) -> Iterator[bytes]:
        with self._connection.request("GET", self._url(f"blobs/{digest}"), self._pull, (200, 404)) as response:
            if not response.is_success:
                raise self.lost(digest)
            yield from response.iter_bytes()

    def _url(self, path: str) -> httpx.URL:
        return self._connection.url.join(f"{self._name}/{path}")


def _with_digest(session: httpx.URL, digest: str) -> httpx.URL:
    # The session's own query may be signed, so it is not encoded anew.
    return session.copy_with(query=b"&".join(filter(None, [session.query, f"digest={digest}".encode()])))
