"""What the system reports about its jobs and workers."""

from typing import Literal

from msgspec import Struct

from tensormill_shared.errors import Problem
from tensormill_shared.formats import Role
from tensormill_shared.generation import Piece
from tensormill_shared.records import Result

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
FINAL: tuple[State, ...] = ("succeeded", "failed", "cancelled")


class JobStatus(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    title: str = ""
    state: State
    queue: str = ""
    priority: int = 0
    time_limit: float | None = None
    progress: float = 0
    message: str = ""
    attempts: int = 0
    worker: str | None = None
    created: float
    started: float | None = None
    finished: float | None = None
    """Times are seconds since 1970."""
    after: str | None = None
    """The job whose model this one needs."""
    blocked: str | None = None
    """Why no worker can take the job now."""
    error: Problem | None = None
    result: Result | None = None
    revision: int = 0
    """Grows with every change."""

    @property
    def done(self) -> bool:
        return self.state in FINAL


class JobPage(Struct, frozen=True):
    jobs: list[JobStatus]
    next: int | None
    """Pass as `before` for the next page."""


class Stream(Struct, frozen=True):
    pieces: list[Piece]
    """Once the job has ended there are none, and its result holds everything."""
    job: JobStatus


class LogLine(Struct, frozen=True):
    time: float
    text: str


class Worker(Struct, frozen=True, kw_only=True):
    id: str
    role: Role
    host: str
    pid: int
    threads: int
    started: float
    jobs: tuple[str, ...] = ()


class QueueStatus(Struct, frozen=True):
    name: str
    open: int
    """Unfinished jobs, queued or running."""
    workers: int


class SystemStatus(Struct, frozen=True):
    version: str
    queues: list[QueueStatus]
    idle_seconds: float
    """Since this API process last served anything but status or health."""
