"""The truth about every job. `ledger.lua` maps the keys and makes each change."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any, get_args

import msgspec
from redis import Redis

from tensormill_shared import records
from tensormill_shared.errors import Conflict, Crashed, Overloaded, TensormillError, WrongHere
from tensormill_shared.formats import Role
from tensormill_shared.generation import Piece
from tensormill_shared.ledger import bell
from tensormill_shared.records import Result
from tensormill_shared.settings import Settings
from tensormill_shared.specs import Submission
from tensormill_shared.status import JobPage, JobStatus, LogLine, State

EVENTS = "events"
MODELS_CHANGED = "models"
"""Sent on `EVENTS`, in place of a job's id, when a name may mean another model."""
MAX_CRASHES = 3
MAX_OUTAGES = 10
_STATUS_FIELDS = ("format_version", *JobStatus.__struct_fields__)


@dataclass(frozen=True)
class Attempt:
    """One worker's hold on a job. Only the newest token can change the job."""

    id: str
    queue: str
    token: str
    job: str
    """The job that the user knows; `id` differs from it for a shard."""
    submission: bytes
    submitted: float
    carried: str | None
    """What the job's step on another queue left for this one."""
    part: int | None
    parts: int | None
    """How many shards the job was split into, once they are all done."""


class Ledger:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._script = redis.register_script(files(__name__).joinpath("ledger.lua").read_text())

    def submit(
        self,
        job: str,
        queue: str,
        submission: Submission,
        *,
        fingerprint: str,
        title: str = "",
        after: str | None = None,
    ) -> None:
        """Record a job; doing so again with the same id and fingerprint changes nothing."""
        fields = {
            "format_version": records.FORMAT_VERSION,
            "submission": records.encode(submission).decode(),
            "kind": submission.spec.kind,
            "title": title,
            "priority": submission.priority,
            "time_limit": submission.time_limit or submission.spec.default_time_limit,
        } | ({"after": after} if after else {})
        limit = self._settings.max_open_jobs
        answer = self._run(
            "submit", id=job, queue=queue, fields=fields, fingerprint=fingerprint, max_open=limit
        )
        if answer == b"conflict":
            raise Conflict(
                f"That idempotency key belongs to {job}, which was asked to do something else.",
                "Use a new key for a new job.",
            )
        if answer == b"full":
            raise Overloaded(
                f"The '{queue}' queue holds its limit of {limit} unfinished jobs.",
                "Wait, or add workers.",
            )

    def claim(self, queue: str, worker: str, token: str) -> Attempt | None:
        found = self._run("claim", queue=queue, worker=worker, token=token)
        if not found:
            return None
        own_id, job, submission, submitted, carried, *counts = found
        part, parts = (int(count) if count else None for count in counts)
        return Attempt(
            own_id.decode(),
            queue,
            token,
            job.decode(),
            submission,
            float(submitted),
            carried and carried.decode(),
            part,
            parts,
        )

    def renew(self, attempt: Attempt) -> bool:
        return self._change("renew", attempt)

    def seal(self, attempt: Attempt) -> bool:
        """Put the job past cancelling, so that its result can be published."""
        return self._change("renew", attempt, seal=True)

    def report(self, attempt: Attempt, progress: float, message: str) -> bool:
        return self._change("report", attempt, progress=progress, message=message)

    def emit(self, attempt: Attempt, start: int, pieces: list[Piece], progress: float) -> bool:
        """Add to the job's stream; `start` counts the pieces that this attempt made before."""
        encoded = list(map(_json, pieces))
        return self._change("emit", attempt, start=start, pieces=encoded, progress=progress)

    def forward(self, attempt: Attempt, queue: str, carried: str) -> bool:
        """Move the job to the queue of its next step."""
        return self._change("forward", attempt, to=queue, carried=carried)

    def succeed(self, attempt: Attempt, result: Result | None) -> bool:
        return self._change("succeed", attempt, result=result is not None and _json(result))

    def fail(self, attempt: Attempt, error: TensormillError) -> bool:
        """End the attempt. A crash is tried again at once, an outage after a growing rest."""
        retry: dict[str, object] = {}
        rest = self._settings.lease_seconds / 10
        if isinstance(error, Crashed):
            retry = {"counter": "crashes", "limit": MAX_CRASHES}
        elif isinstance(error, WrongHere):
            retry = {"counter": "refusals", "limit": MAX_CRASHES, "rest": rest}
        elif error.retryable:
            retry = {"counter": "outages", "limit": MAX_OUTAGES, "rest": rest}
        return self._change("fail", attempt, problem=_json(error.problem), **retry)

    def hand_over(self, attempt: Attempt) -> bool:
        """Put the job back without counting the attempt."""
        return self._change("hand_over", attempt)

    def split(self, attempt: Attempt, parts: int) -> bool:
        """Queue `parts` shards; the job itself is queued again when they have all succeeded."""
        return self._change("split", attempt, parts=parts)

    def cancel(self, job: str) -> None:
        self._run("cancel", id=job)

    def delete(self, job: str) -> None:
        if not self._run("delete", id=job):
            raise Conflict(f"The job {job} has not ended.", "Cancel it first.")

    def reap(self, queue: str, expire_leases: bool) -> None:
        """Enforce time limits, take back lapsed leases, and replace lost Celery messages."""
        self._run("reap", queue=queue, expire_leases=expire_leases, limit=MAX_CRASHES)

    def announce_models_changed(self) -> None:
        self._redis.publish(EVENTS, MODELS_CHANGED)

    def status(self, job: str) -> JobStatus | None:
        values = self._run("read", id=job, fields=_STATUS_FIELDS)
        return _status(values) if values else None

    def submission(self, job: str) -> Submission | None:
        values = self._run("read", id=job, fields=["submission"])
        return records.decode(values[0], Submission) if values and values[0] else None

    def pieces(self, job: str, start: int) -> list[Piece]:
        found = self._redis.lrange(self._key(job, "stream"), start, start + 9999)
        return [msgspec.json.decode(piece, type=Piece) for piece in found]

    def logs(self, job: str) -> list[LogLine]:
        lines = self._redis.lrange(self._key(job, "log"), 0, -1)
        return [msgspec.json.decode(line, type=LogLine) for line in lines]

    def page(self, state: State | None, limit: int, before: int | None) -> JobPage:
        """List jobs, newest first."""
        indexes = [(q.value, s) for q in Role for s in ([state] if state else get_args(State))]
        top = f"({before}" if before else "+inf"
        with self._redis.pipeline() as pipeline:
            for queue, listed in indexes:
                index = f"q:{queue}:index:{listed}"
                pipeline.zrevrangebyscore(index, top, "-inf", 0, limit + 1, withscores=True)
            newest = sorted(
                (-int(sequence), f"q:{queue}:job:{job.decode()}")
                for (queue, _), rows in zip(indexes, pipeline.execute(), strict=True)
                for job, sequence in rows
            )
            for _, key in newest[:limit]:
                pipeline.hmget(key, _STATUS_FIELDS)
            jobs = list(filter(None, map(_status, pipeline.execute())))
        return JobPage(jobs, -newest[limit - 1][0] if len(newest) > limit else None)

    def open_count(self, queue: str) -> int:
        return self._redis.scard(f"q:{queue}:open")

    def _key(self, job: str, name: str) -> str:
        queue = self._redis.get(f"job:{job}")
        return f"q:{queue.decode() if isinstance(queue, bytes) else ''}:{name}:{job}"

    def _change(self, operation: str, attempt: Attempt, **values: object) -> bool:
        held = {"id": attempt.id, "queue": attempt.queue, "token": attempt.token}
        return bool(self._run(operation, **held, **values))

    def _run(self, operation: str, **values: object) -> Any:
        values |= {
            "bell": bell.MESSAGE,
            "lease": self._settings.lease_seconds,
            "history": self._settings.job_history_seconds,
        }
        return self._script(args=[operation, msgspec.json.encode(values)])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _status(values: Any) -> JobStatus | None:
    fields = {
        name: msgspec.json.decode(value) if name in ("error", "result") else value.decode()
        for name, value in zip(_STATUS_FIELDS, values, strict=True)
        if value is not None
    }
    if not fields:
        return None
    records.check_version(int(fields["format_version"]))
    return msgspec.convert(fields, JobStatus, strict=False)
