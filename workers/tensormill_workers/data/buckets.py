"""Users' own S3 objects. obstore reads them, at a fifth of boto3's CPU for each."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

import boto3
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from tensormill_shared.clutter import is_clutter
from tensormill_shared.errors import Conflict, Forbidden, NotFound, TensormillError, Unavailable
from tensormill_shared.s3_access import check_readable
from tensormill_shared.settings import Settings
from tensormill_shared.store.s3 import split_url
from tensormill_workers.data.items import Remote

_REQUESTS_AT_ONCE = 32
_RUN = 4
"""Objects that a thread gets in a row, to spread the cost of handing it work."""


class Buckets:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        self._opening = threading.Lock()
        self._stores: dict[str, S3Store] = {}

    def listing(self, url: str, alone: bool) -> Iterator[Remote]:
        """Yield the objects under `url` in key order, or the one object that it names."""
        check_readable(url, self._settings)
        bucket, prefix = split_url(url.rstrip("/"))
        found = False
        with _request(url):
            for page in self._store(bucket).list(prefix or None, chunk_size=1000):
                for entry in page:
                    name = entry["path"].removeprefix(prefix).lstrip("/")
                    # An empty object is a console's marker for a folder.
                    if entry["size"] and not is_clutter(name):
                        found, address = True, f"s3://{bucket}/{entry['path']}"
                        yield Remote(name if alone else address, address, entry["size"])
            if not found and not prefix:
                raise FileNotFoundError
            if not found:
                size = self._store(bucket).head(prefix)["size"]
                yield Remote(prefix.rpartition("/")[2] if alone else url, url, size)

    def download(self, url: str, into: IO[bytes]) -> None:
        bucket, key = split_url(url)
        with _request(url):
            for chunk in self._store(bucket).get(key):
                into.write(chunk)

    def fetch(self, remotes: Sequence[Remote]) -> list[bytes | TensormillError]:
        """Get small objects. One that is gone, changed or forbidden gives its error."""
        runs = [remotes[start : start + _RUN] for start in range(0, len(remotes), _RUN)]
        fetched = self._pool.map(lambda run: list(map(self._get, run)), runs)
        return [content for run in fetched for content in run]

    def _get(self, remote: Remote) -> bytes | TensormillError:
        bucket, key = split_url(remote.url)
        try:
            with _request(remote.url):
                # A range costs less than a stream; its extra byte shows any growth.
                content = bytes(self._store(bucket).get_range(key, start=0, end=remote.size + 1))
        except (NotFound, Forbidden) as error:
            return error
        if len(content) != remote.size:
            return Conflict(f"{remote.url} changed while the job ran.", "Run it again.")
        return content

    def _store(self, bucket: str) -> S3Store:
        with self._opening:
            if bucket not in self._stores:
                self._stores[bucket] = self._open(bucket)
            return self._stores[bucket]

    def _open(self, bucket: str) -> S3Store:
        session, endpoint = boto3.Session(), self._settings.s3_endpoint
        if session.get_credentials() is None:
            raise Forbidden("The worker has no S3 credentials.", "Give it AWS keys or a role.")
        return S3Store(
            bucket,
            config={"endpoint": endpoint} if endpoint else {},
            credential_provider=Boto3CredentialProvider(session),
            client_options={
                "allow_http": bool(endpoint),
                "timeout": "1h",
                "read_timeout": "60s",
            },
            retry_config={"max_retries": 3},
        )


@contextmanager
def _request(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFound(f"There is nothing at {url}.", "Check the bucket and the prefix.") from None
    except (PermissionDeniedError, UnauthenticatedError):
        raise Forbidden(f"S3 refused to give {url}.", "Let the workers' keys read it.") from None
    except BaseError as error:
        reason = str(error).partition("\n")[0]
        if "NoSuchBucket" in reason:
            raise NotFound(f"The bucket of {url} does not exist.", "Check its name.") from None
        raise Unavailable(f"Reading {url} failed: {reason}", "Check that S3 is up.") from error
