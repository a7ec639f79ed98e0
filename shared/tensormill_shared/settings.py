"""Settings of the API and the workers. Each field is read from `TENSORMILL_<FIELD>`."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from platformdirs import user_data_path

from tensormill_shared.errors import BadSetup

PREFIX = "TENSORMILL_"
GIB = 1 << 30

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Settings(Struct, frozen=True, kw_only=True):
    redis_url: str
    store: str
    """A folder, or `s3://BUCKET[/PREFIX]`."""
    s3_endpoint: str | None = None
    readable_s3: str = ""
    """Comma-separated `s3://` prefixes that jobs may read their inputs from."""
    token: str = ""

    lease_seconds: Seconds = 10
    stop_grace_seconds: Seconds = 20
    job_history_seconds: Count = 30 * 24 * 3600
    predict_seconds: Seconds = 60

    threads: Count | None = None
    job_memory_bytes: Count | None = None
    model_memory_bytes: Count | None = None
    disk_cache_bytes: Count = 20 * GIB

    max_upload_bytes: Count = 64 * GIB
    max_unpacked_bytes: Count = 32 * GIB
    max_backlog_calls: Count = 4096
    max_backlog_bytes: Count = GIB
    max_open_jobs: Count = 100_000

    @classmethod
    def from_env(cls) -> "Settings":
        values = {}
        for field in msgspec.structs.fields(cls):
            name = PREFIX + field.name.upper()
            if text := os.environ.get(name, "").strip():
                try:
                    values[field.name] = msgspec.convert(text, field.type, strict=False)
                except msgspec.ValidationError as error:
                    raise BadSetup(f"{name} is {text!r}: {error}.", "Correct it.") from None
            elif field.required:
                raise BadSetup(
                    f"{name} is not set.", "Set it, or run `tensormill up` for one machine."
                )
        return cls(**values)


def home() -> Path:
    """Return the folder that holds this machine's state."""
    chosen = os.environ.get(f"{PREFIX}HOME")
    return Path(chosen).expanduser().resolve() if chosen else user_data_path("tensormill")
