"""Users' own S3 objects. obstore reads them, at a fifth of boto3's CPU for each."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import boto3
from obstore.auth.boto3 import Boto3CredentialProvider
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from tensormill_shared.clutter import is_clutter
from tensormill_shared.errors import Forbidden, NotFound, TensormillError, Unavailable
from tensormill_shared.s3_access import check_readable
from tensormill_shared.settings import Settings
from tensormill_shared.store.s3 import split_url
from tensormill_workers.data.items import Remote


class Buckets:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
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
        """Get small objects all at once. One that is gone or forbidden gives its error."""

        async def one(url: str) -> bytes | TensormillError:
            bucket, key = split_url(url)
            try:
                with _request(url):
                    found = await self._store(bucket).get_async(key)
                    return bytes(await found.bytes_async())
            except (NotFound, Forbidden) as error:
                return error

        async def every() -> list[bytes | TensormillError]:
            return await asyncio.gather(*(one(remote.url) for remote in remotes))

        return asyncio.run(every())

    def _store(self, bucket: str) -> S3Store:
        if bucket not in self._stores:
            session, endpoint = boto3.Session(), self._settings.s3_endpoint
            if session.get_credentials() is None:
                raise Forbidden("The worker has no S3 credentials.", "Give it AWS keys or a role.")
            self._stores[bucket] = S3Store(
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
        return self._stores[bucket]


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
