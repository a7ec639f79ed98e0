"""What a worker and its job process say to each other."""

from msgspec import Struct

from tensormill_shared.errors import Problem
from tensormill_workers.jobs.context import Done, Split


class Task(Struct):
    job: str
    submission: bytes
    part: int | None
    parts: int | None


class Ready(Struct, tag=True):
    pass


class Progress(Struct, tag=True):
    fraction: float
    message: str


class Failed(Struct, tag=True):
    problem: Problem


Event = Ready | Progress | Failed | Done | Split
