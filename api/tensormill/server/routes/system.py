"""Health, status and workers."""

import time

from fastapi import APIRouter, Response

from tensormill.server.bodies import as_json
from tensormill.server.openapi import bodies
from tensormill.server.services import Mill
from tensormill_shared.formats import Role
from tensormill_shared.status import QueueStatus, SystemStatus, Worker

router = APIRouter(tags=["system"])


@router.get("/health", **bodies(dict[str, str]))
async def health() -> Response:
    """Say that the API is alive. It needs no token."""
    return as_json({"status": "ok"})


@router.get("/v1/status", **bodies(SystemStatus))
def status(mill: Mill) -> Response:
    roles = [worker.role for worker in mill.roster.workers()]
    queues = [QueueStatus(r.value, mill.ledger.open_count(r.value), roles.count(r)) for r in Role]
    return as_json(SystemStatus(mill.version, queues, time.monotonic() - mill.last_used))


@router.get("/v1/workers", **bodies(list[Worker]))
def workers(mill: Mill) -> Response:
    return as_json(mill.roster.workers())
