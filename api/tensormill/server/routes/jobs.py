"""/v1/jobs"""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from tensormill.server import planning
from tensormill.server.bodies import as_json, read_json
from tensormill.server.openapi import bodies
from tensormill.server.services import Mill, Services
from tensormill_shared import names
from tensormill_shared.errors import NotFound, NoWorker
from tensormill_shared.specs import Submission
from tensormill_shared.status import JobPage, JobStatus, LogLine, State, Stream

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])
Wait = Annotated[float, Query(ge=0, le=60)]
_RECHECK_SECONDS = 2
"""A worker's death sends no event, so a waiting request looks again this often."""


@router.post("", **bodies(JobStatus, Submission, 202))
async def submit(request: Request, mill: Mill) -> Response:
    """Submit a job. It has been synced to disk when this returns."""
    submission = await read_json(request, Submission)
    status = await run_in_threadpool(lambda: _status(mill, planning.submit(mill, submission)))
    return as_json(status, 202)


@router.get("", **bodies(JobPage))
def list_jobs(
    mill: Mill,
    state: State | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: Annotated[int | None, Query(ge=1, le=2**53)] = None,
) -> Response:
    """List jobs, newest first."""
    page = mill.ledger.page(state, limit, before)
    return as_json(replace(page, jobs=_explained(mill, page.jobs)))


@router.get("/{job}", **bodies(JobStatus))
async def show(
    job: str,
    mill: Mill,
    wait: Wait = 0,
    revision: int | None = None,
) -> Response:
    """Return the job once it has ended or is past `revision`, or after `wait` seconds."""
    return as_json(await _awaited(mill, job, wait, revision))


@router.get("/{job}/stream", **bodies(Stream))
async def stream(
    job: str,
    mill: Mill,
    start: Annotated[int, Query(ge=0, le=2**53)] = 0,
    wait: Wait = 0,
    revision: int | None = None,
) -> Response:
    """Wait as above, and add the generated pieces after the first `start`."""
    status = await _awaited(mill, job, wait, revision)
    return as_json(Stream(await run_in_threadpool(mill.ledger.pieces, job, start), status))


async def _awaited(mill: Services, job: str, wait: float, revision: int | None) -> JobStatus:
    deadline, first = time.monotonic() + wait, None
    with mill.events.watch(job) as changed:
        while True:
            changed.clear()
            status = await run_in_threadpool(_status, mill, job)
            first, left = first or status, deadline - time.monotonic()
            moved = status.revision > revision if revision is not None else False
            if status.done or moved or status.blocked != first.blocked or left <= 0:
                return status
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, _RECHECK_SECONDS))


@router.get("/{job}/logs", **bodies(list[LogLine]))
def logs(job: str, mill: Mill) -> Response:
    return as_json(mill.ledger.logs(_status(mill, job).id))


@router.post("/{job}/cancel", **bodies(JobStatus))
def cancel(job: str, mill: Mill) -> Response:
    """Cancel a job. One that has ended, or is publishing its result, is left as it is."""
    mill.ledger.cancel(_status(mill, job).id)
    return as_json(_status(mill, job))


@router.post("/{job}/retry", **bodies(JobStatus, status=202))
def retry(job: str, mill: Mill, idempotency_key: str | None = None) -> Response:
    """Submit a failed or cancelled job again, as a new job."""
    again = planning.retry(mill, _status(mill, job).id, idempotency_key)
    return as_json(_status(mill, again), 202)


@router.delete("/{job}", **bodies(status=204))
def delete(job: str, mill: Mill) -> Response:
    """Delete a job that has ended, and its result. A model that it made stays."""
    mill.ledger.delete(_status(mill, job).id)
    mill.catalog.delete_result(job)
    return Response(status_code=204)


def _status(mill: Services, job: str) -> JobStatus:
    if names.is_job_id(job):
        if status := mill.ledger.status(job):
            return _explained(mill, [status])[0]
        # Results outlive the ledger's history, and Redis itself.
        if result := mill.catalog.result(job):
            return JobStatus(
                id=job,
                kind=result.kind,
                state="succeeded",
                progress=1,
                created=result.created,
                finished=result.created,
                result=result,
            )
    raise NotFound(f"There is no job {job[:100]!r}.", "See `tensormill jobs`.")


def _explained(mill: Services, jobs: list[JobStatus]) -> list[JobStatus]:
    if all(job.done for job in jobs):
        return jobs
    staffed = {worker.role.value for worker in mill.roster.workers()}

    def blocked(job: JobStatus | None) -> str | None:
        while job and not job.done:
            if job.queue not in staffed:
                error = NoWorker.on(job.queue)
                return f"{error.cause} {error.remedy}"
            job = mill.ledger.status(job.after) if job.after else None
        return None

    return [replace(job, blocked=blocked(job)) for job in jobs]
