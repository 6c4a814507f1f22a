"""The few things that the store asks of an S3 bucket. Keys are relative to its prefix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError

from service.errors import StoreUnavailableError

# The defaults would keep a client waiting for minutes on a bucket that is down.
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
)
_TRANSFERS = TransferConfig(preferred_transfer_client="classic")  # the other ignores `_CONFIG`


class Bucket:
    """Its endpoint, region and credentials come from AWS's usual variables and files."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._clients: dict[int, Any] = {}

    def __str__(self) -> str:
        return self._url

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """One for each process, since a forked worker cannot use its parent's connections."""
        try:
            if (pid := os.getpid()) not in self._clients:
                self._clients.setdefault(pid, boto3.Session().client("s3", config=_CONFIG))
            yield self._clients[pid]
        except ClientError as error:
            code = error.response["Error"].get("Code")
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(code) from None
            if code == "PreconditionFailed":
                raise FileExistsError(code) from None
            if code == "ConditionalRequestConflict":
                raise InterruptedError(code) from None
            raise StoreUnavailableError(f"the store's bucket answered {code}") from error
        except (BotoCoreError, RetriesExceededError) as error:
            raise StoreUnavailableError(f"the store's bucket is unavailable: {error}") from error

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    def _pages(self, key: str, **options: str) -> Iterator[dict[str, Any]]:
        with self._client() as client:
            paginator = client.get_paginator("list_objects_v2")
            yield from paginator.paginate(
                Bucket=self._name, Prefix=f"{self._prefix}{key}/", **options
            )

    def exists(self, key: str) -> bool:
        # The answer to a HEAD would not tell a missing key from a missing bucket.
        try:
            self.read(key)
        except FileNotFoundError:
            return False
        return True

    def read(self, key: str) -> bytes:
        with self._client() as client:
            return bytes(client.get_object(**self._at(key))["Body"].read())

    def names(self, key: str) -> list[str]:
        paths = []
        for page in self._pages(key, Delimiter="/"):
            paths += [each["Key"] for each in page.get("Contents", [])]
            paths += [each["Prefix"] for each in page.get("CommonPrefixes", [])]
        names = (path.removeprefix(f"{self._prefix}{key}/").rstrip("/") for path in paths)
        return list(filter(None, names))

    def create(self, key: str, content: bytes) -> bool:
        """Write `key`, or return False if someone else wrote it first."""
        # A request whose answer was lost is sent again, and then loses to itself.
        return self.write_if_absent(key, content) or self.read(key) == content

    def write_if_absent(self, key: str, content: bytes) -> bool:
        while True:
            try:
                with self._client() as client:
                    client.put_object(**self._at(key), Body=content, IfNoneMatch="*")
            except FileExistsError:
                return False
            except InterruptedError:  # another write to the key is under way, and may yet fail
                continue
            return True

    def send(self, path: Path, key: str) -> None:
        with path.open("rb") as file, self._client() as client:
            client.upload_fileobj(file, **self._at(key), Config=_TRANSFERS)

    def fetch(self, key: str, path: Path) -> None:
        with path.open("xb") as file, self._client() as client:
            client.download_fileobj(Fileobj=file, **self._at(key), Config=_TRANSFERS)

    def remove_folder(self, key: str) -> None:
        with suppress(StoreUnavailableError):  # what stays is swept later
            for name in self.names(key):
                with self._client() as client:
                    client.delete_object(**self._at(f"{key}/{name}"))

    def idle_folders(self, key: str, age: timedelta) -> set[str]:
        """The folders under `key` in which nothing was written for so long."""
        idle: set[str] = set()
        busy: set[str] = set()
        for page in self._pages(key):
            for each in page.get("Contents", []):
                name = each["Key"].removeprefix(f"{self._prefix}{key}/").partition("/")[0]
                (idle if _now(page) - each["LastModified"] >= age else busy).add(name)
        return idle - busy - {""}


def _now(reply: dict[str, Any]) -> datetime:
    """By the bucket's clock, so that a replica whose own is wrong does no harm."""
    date: str = reply["ResponseMetadata"]["HTTPHeaders"]["date"]
    return parsedate_to_datetime(date)
