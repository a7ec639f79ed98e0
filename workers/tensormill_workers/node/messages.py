"""What a worker and its job process say to each other."""

from msgspec import Struct

from tensormill_shared.errors import Problem
from tensormill_shared.generation import Piece
from tensormill_workers.jobs.context import Outcome


class Task(Struct):
    job: str
    submission: bytes
    carried: str | None
    part: int | None
    parts: int | None


class Ready(Struct, tag=True):
    pass


class Progress(Struct, tag=True):
    fraction: float
    message: str


class Emitted(Struct, tag=True):
    start: int
    pieces: list[Piece]
    fraction: float


class Failed(Struct, tag=True):
    problem: Problem


Event = Ready | Progress | Emitted | Failed | Outcome
