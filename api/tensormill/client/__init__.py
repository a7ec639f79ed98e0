"""The Python client. Its logic is written once, as coroutines; `blocking` runs them plainly."""

from tensormill.client.api import AsyncClient
from tensormill.client.blocking import Client, Job, Model, Results
from tensormill.client.handles import (
    AsyncJob,
    AsyncModel,
    AsyncResults,
    Generation,
    JobCancelled,
    JobFailed,
)
from tensormill_shared.errors import TensormillError

__all__ = [
    "AsyncClient",
    "AsyncJob",
    "AsyncModel",
    "AsyncResults",
    "Client",
    "Generation",
    "Job",
    "JobCancelled",
    "JobFailed",
    "Model",
    "Results",
    "TensormillError",
]
