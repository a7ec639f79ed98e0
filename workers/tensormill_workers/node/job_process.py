"""The warm child process that runs one job after another."""

import logging
import os
import tempfile
from pathlib import Path

import msgspec

from tensormill_shared import records
from tensormill_shared.errors import TensormillError, unexpected
from tensormill_shared.specs import Submission
from tensormill_workers import jobs
from tensormill_workers.jobs.context import Context
from tensormill_workers.node.child import join_parent
from tensormill_workers.node.messages import Emitted, Event, Failed, Progress, Ready, Task
from tensormill_workers.workbench import Workbench

log = logging.getLogger(__spec__.name)
NICENESS = 10
"""Leaves the cores to online calls whenever they want them."""


def main() -> None:
    connection, brief = join_parent()

    def send(event: Event) -> None:
        connection.send_bytes(msgspec.msgpack.encode(event))

    os.nice(NICENESS)
    bench = Workbench(brief.settings, Path(brief.folder), brief.threads)
    jobs.warm_up(brief.role)
    send(Ready())
    while True:
        task = msgspec.msgpack.decode(connection.recv_bytes(), type=Task)
        with tempfile.TemporaryDirectory(dir=brief.folder) as scratch:
            context = Context(
                bench=bench,
                job=task.job,
                part=task.part,
                parts=task.parts,
                carried=task.carried,
                emit=lambda start, pieces, fraction: send(Emitted(start, pieces, fraction)),
                scratch=Path(scratch),
                progress=lambda fraction, message: send(Progress(fraction, message)),
            )
            try:
                send(jobs.run(records.decode(task.submission, Submission).spec, context))
            except Exception as error:
                if not isinstance(error, TensormillError):
                    log.exception("%s met an unexpected error", task.job)
                send(Failed(unexpected(error).problem))


if __name__ == "__main__":
    main()
