"""Where blobs and manifests live: a folder on one machine, or an S3 bucket."""

from pathlib import Path

from tensormill_shared.settings import Settings
from tensormill_shared.store.folder import FolderStore
from tensormill_shared.store.protocol import Store

__all__ = ["Store", "open_store"]


def open_store(settings: Settings) -> Store:
    if settings.store.startswith("s3://"):
        from tensormill_shared.store.s3 import S3Store  # boto3 takes long to import.

        return S3Store(settings.store, settings.s3_endpoint)
    return FolderStore(Path(settings.store).expanduser().resolve())
