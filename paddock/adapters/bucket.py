"""Paddock's prefix in an S3 bucket. Credentials come from wherever boto3 finds them."""

import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, PartialCredentialsError

from paddock.adapters.files import replacing
from paddock.adapters.settings import S3Settings
from paddock.domain.errors import PlatformFault

Result = TypeVar("Result")

_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "RequestExpired", "InvalidToken")
_WRONG_KEYS = "its credentials are wrong. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
# Google's S3 takes boto3's usual checksums for a wrong signature. Objects are checked by their own hashes.
_NO_CHECKSUMS = dict.fromkeys(("request_checksum_calculation", "response_checksum_validation"), "when_required")
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist. Create it, or correct s3.bucket",
    "InvalidAccessKeyId": _WRONG_KEYS,
    "SignatureDoesNotMatch": _WRONG_KEYS,
    "AccessDenied": "access is denied. Check the credentials, and their rights on this prefix",
    "SlowDown": "it keeps asking to slow down",
    **dict.fromkeys(_EXPIRED, "its token has expired, and no newer one was found"),
}


@dataclass(frozen=True)
class Listed:
    name: str
    size: int
    modified: datetime


class Bucket:
    """An S3 client for names below the prefix. It waits out throttling, and renews an expired token."""

    def __init__(self, settings: S3Settings) -> None:
        self._settings, self._client, self._connecting = settings, None, threading.Lock()

    def url(self, name: str = "") -> str:
        return f"s3://{self._settings.bucket}/{self._key(name)}"

    def put(self, name: str, data: bytes) -> None:
        self._call(name, lambda s3: s3.put_object(**self._at(name), Body=data))

    def upload(self, name: str, file: Path) -> None:
        self._call(name, lambda s3: s3.upload_file(str(file), **self._at(name)))

    def get(self, name: str) -> bytes | None:
        return self._call(name, lambda s3: bytes(s3.get_object(**self._at(name))["Body"].read()))

    def download(self, name: str, target: Path) -> bool:
        """Saves an object as `target`. Returns False if there is no such object."""

        def fetch(s3: Any) -> bool:
            body = s3.get_object(**self._at(name))["Body"]
            with replacing(target) as draft, draft.open("wb") as file:
                file.writelines(body.iter_chunks(2**20))
            return True

        return bool(self._call(name, fetch))

    def listing(self, prefix: str) -> Iterator[Listed]:
        page = self._page(prefix)
        while True:
            for found in page.get("Contents", ()):
                yield Listed(found["Key"].removeprefix(self._key("")), found["Size"], found["LastModified"])
            if not page.get("IsTruncated"):
                return
            page = self._page(prefix, ContinuationToken=page["NextContinuationToken"])

    def move(self, name: str, new_name: str) -> None:
        self._call(name, lambda s3: s3.copy(self._at(name), **self._at(new_name)))
        self.delete(name)

    def delete(self, name: str) -> None:
        self._call(name, lambda s3: s3.delete_object(**self._at(name)))

    def check(self, *, writing: bool = False) -> None:
        self._page("", MaxKeys=1)
        if writing:
            self.put(name := f"doctor/{secrets.token_hex(8)}", b"probe")
            found = self.get(name)
            self.delete(name)
            if found != b"probe":
                raise PlatformFault(f"{self.url()} does not give back what was just written to it.")

    def _page(self, prefix: str, **options: Any) -> Any:
        where = {"Bucket": self._settings.bucket, "Prefix": self._key(prefix)}
        return self._call(prefix, lambda s3: s3.list_objects_v2(**where, **options)) or {}

    def _call(self, name: str, action: Callable[[Any], Result], renewed: bool = False) -> Result | None:
        try:
            return action(self._connect(anew=renewed))
        except (NoCredentialsError, PartialCredentialsError):
            cause = "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod a role"
        except BotoCoreError as error:
            cause = str(error).rstrip(".")
        except (ClientError, boto3.exceptions.Boto3Error) as error:
            # Only the code is shown: a server's own message may repeat the token that it was sent.
            if (code := _code(error)) == "NoSuchKey":
                return None
            if code in _EXPIRED and not renewed:
                return self._call(name, action, renewed=True)
            cause = _CAUSES.get(code, f"it answered {code}")
        raise PlatformFault(f"The object store {self.url(name)} cannot be used: {cause}.")

    def _connect(self, anew: bool) -> Any:
        with self._connecting:
            if anew or self._client is None:
                config = Config(retries={"mode": "standard", "max_attempts": 5}, connect_timeout=5, **_NO_CHECKSUMS)
                where = {"endpoint_url": self._settings.endpoint_url, "region_name": self._settings.region}
                self._client = boto3.Session().client("s3", config=config, **where)
            return self._client

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._settings.bucket, "Key": self._key(name)}

    def _key(self, name: str) -> str:
        return f"{self._settings.prefix}/{name}"


def _code(error: BaseException) -> str:
    """The server's error code, also where a transfer has wrapped it in an error of its own."""
    answer = error if isinstance(error, ClientError) else error.__context__
    return str(answer.response["Error"].get("Code")) if isinstance(answer, ClientError) else type(error).__name__
