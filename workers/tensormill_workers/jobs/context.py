"""What a handler is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tensormill_shared.formats import Role
from tensormill_shared.generation import Piece
from tensormill_shared.records import File, Model

if TYPE_CHECKING:
    from tensormill_workers.workbench import Workbench


@dataclass(frozen=True)
class Context:
    bench: "Workbench"
    job: str
    part: int | None
    """Which shard to run, once the job has returned `Split`."""
    parts: int | None
    """How many shards there were, when they have all succeeded and are to be merged."""
    carried: str | None
    """What the job's last step passed on with `Forward`."""
    scratch: Path
    emit: Callable[[int, list[Piece], float], None]
    """Streams pieces, given how many came before them and the job's progress."""
    progress: Callable[[float, str], None]

    def folder(self, name: str) -> Path:
        """Return a folder that lasts as long as this attempt."""
        path = self.scratch / name
        path.mkdir(exist_ok=True)
        return path


class Done(Struct, tag=True):
    """Work whose blobs are in the store. Nobody sees it until the ledger has agreed."""

    model: Model | None = None
    name: str | None = None
    files: tuple[File, ...] = ()
    summary: dict[str, Any] = {}


class Split(Struct, tag=True):
    parts: int


class Forward(Struct, tag=True):
    """The job goes on with a worker of another role."""

    role: Role
    carried: str


Outcome = Done | Split | Forward
