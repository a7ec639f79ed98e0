"""Jobs, models and results, as the asyncio client returns them."""

import io
import logging
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import msgspec

from tensormill.client import downloads
from tensormill.client.files import PathLike
from tensormill.client.session import Session, query, segment
from tensormill_shared import records
from tensormill_shared.conversion import Report
from tensormill_shared.errors import BadRequest, Problem, TensormillError
from tensormill_shared.generation import Completion, Piece
from tensormill_shared.signature import Signature
from tensormill_shared.status import JobStatus, LogLine, State, Stream

if TYPE_CHECKING:
    from tensormill_shared.arrays import Array

log = logging.getLogger("tensormill")
_LONG_POLL_SECONDS = 30
_MODEL_ENDINGS = {".h5", ".hdf5", ".keras", ".onnx", ".pb", ".pt", ".tflite", ".zip"}


class JobFailed(TensormillError):
    """Has the job's own `code`, `cause` and `remedy`."""

    def __init__(self, job: JobStatus, problem: Problem) -> None:
        super().__init__(problem.cause, problem.remedy, problem.details)
        self.args = (job, problem)
        self.code, self.retryable, self.job = problem.code, problem.retryable, job


class JobCancelled(JobFailed):
    pass


class ModelFacts:
    def __init__(self, record: records.Model) -> None:
        self.record = record
        self.id = record.id
        self.name = record.name
        self.version = record.version
        self.format: str = record.format.value
        self.signature: Signature = record.signature
        self.report: Report = record.report

    def __repr__(self) -> str:
        return f"<Model {self.record.reference} ({self.format})>"


class AsyncModel(ModelFacts):
    def __init__(self, session: Session, record: records.Model) -> None:
        super().__init__(record)
        self._session = session

    async def download(self, destination: PathLike = ".") -> Path:
        """Save the model into a folder, or under a new name; return the model's path."""
        record, target = self.record, Path(destination).expanduser()
        suffix = PurePosixPath(record.entry).suffix
        if downloads.names_folder(destination) or (suffix and not target.suffix):
            source = PurePosixPath(PurePosixPath(record.source[0].path).parts[0]).stem
            stem = re.sub(r"[^\w.-]+", "_", self.name or source).lstrip(".-") or "model"
            if suffix and len(record.files) > 1:  # Its other files have fixed names.
                target /= f"{stem}_{self.format}"
            # A model of several files finds the others by its own name.
            keeps_name = suffix and len(record.files) > 1
            target /= record.entry if keeps_name else stem + (suffix or f"_{self.format}")
            if target.exists() and record.source_format is record.format:
                target = target.with_stem(f"{target.stem}_{self.id}")  # It may be the source.
        elif target.suffix.lower() in _MODEL_ENDINGS - {suffix}:
            raise BadRequest(
                f"The model is {self.format}, and would be saved as {target.name}.",
                f"End the name in {suffix or '/'}.",
            )
        return await downloads.save(self._session, record.files, record.entry, target)

    async def delete(self) -> None:
        """Delete this version of the model's name, or the model itself if it has none."""
        await self._session.send("DELETE", f"/v1/models/{segment(self.record.reference)}")


class AsyncResults:
    """The files that a job wrote."""

    def __init__(self, session: Session, record: records.Result) -> None:
        self._session = session
        self.record = record
        self.summary = record.summary

    async def download(self, destination: PathLike = ".") -> Path:
        """Save the results into a folder, or as a file; return the file's path."""
        target, files = Path(destination).expanduser(), self.record.files
        kind = PurePosixPath(files[-1].path).suffix
        if downloads.names_folder(destination) or not target.suffix:
            target /= files[-1].path
        elif target.suffix.lower() != kind:
            raise BadRequest(
                f"These results are {kind}, and would be saved as {target.name}.",
                f"End the name in {kind}, or in / for a folder; `infer` takes the format.",
            )
        return await downloads.save(self._session, files, files[-1].path, target)

    async def read(self, name: str) -> bytes:
        """Return one of the files."""
        file = next((file for file in self.record.files if file.path == name), None)
        if file is None:
            held = ", ".join(file.path for file in self.record.files)
            raise BadRequest(f"The results hold {held}, not {name}.", "Choose format= in `infer`.")
        await downloads.fetch(self._session, file, content := io.BytesIO())
        return content.getvalue()

    async def rows(self) -> list[dict[str, Any]]:
        """Return results in JSON Lines as a list."""
        return msgspec.json.Decoder(dict[str, Any]).decode_lines(await self.read("results.jsonl"))

    async def arrays(self) -> "dict[str, Array]":
        """Return results in `.npz` as arrays."""
        import numpy as np

        return dict(np.load(io.BytesIO(await self.read("results.npz"))))


@dataclass(frozen=True)
class Generation:
    """For one prompt, `token_ids` and `text` are its own; for several, they are lists."""

    completions: list[Completion]
    seed: int

    @property
    def token_ids(self) -> Any:
        return self._each([list(completion.token_ids) for completion in self.completions])

    @property
    def text(self) -> Any:
        return self._each([completion.text for completion in self.completions])

    def _each(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else values


class AsyncJob:
    def __init__(self, session: Session, status: JobStatus) -> None:
        self._session = session
        self.id = status.id
        self.status = status
        """As last seen; `refresh` and `wait` bring it up to date."""

    def __repr__(self) -> str:
        return f"<Job {self.id} ({self.status.kind}, {self.state})>"

    @property
    def state(self) -> State:
        return self.status.state

    async def refresh(self) -> JobStatus:
        return self.status if self.status.done else await self._call("GET", "")

    async def wait(
        self, timeout: float | None = None, on_change: Callable[[JobStatus], None] | None = None
    ) -> JobStatus:
        """Return when the job has ended, however it ended. A timeout leaves it running."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        warned = None
        while not self.status.done:
            if on_change:
                on_change(self.status)
            elif self.status.blocked and self.status.blocked != warned:
                log.warning("%s is waiting. %s", self.id, warned := self.status.blocked)
            seconds = max(0, min(_LONG_POLL_SECONDS, deadline - time.monotonic()))
            revision = self.status.revision if on_change else None
            await self._call("GET", query(wait=round(seconds, 3), revision=revision))
            if not self.status.done and time.monotonic() >= deadline:
                why = self.status.blocked or self.status.message
                raise TimeoutError(f"{self.id} is still {self.state} after {timeout} s. {why}")
        return self.status

    async def result(self, timeout: float | None = None) -> Any:
        """Return a conversion's model or another job's results, or raise `JobFailed`."""
        status = await self.wait(timeout)
        if status.error:
            raise JobFailed(status, status.error)
        if status.result is None:
            cancelled = Problem("cancelled", f"The job {self.id} was cancelled.", "Retry it.")
            raise JobCancelled(status, cancelled)
        results = AsyncResults(self._session, status.result)
        if status.kind == "generate":
            made = msgspec.json.decode(
                await results.read("completions.json"), type=list[Completion]
            )
            return Generation(made, results.summary["seed"])
        if status.result.model is None:
            return results
        record = await self._session.json("GET", f"/v1/models/{self.id}", records.Model)
        return AsyncModel(self._session, record)

    async def stream(self) -> AsyncIterator[Piece]:
        """Yield a `generate` job's pieces as they are made, from the first; each comes once."""
        count, tokens, characters = 0, Counter[int](), Counter[int]()
        revision = None
        while not self.status.done:
            asked = query(start=count, revision=revision, wait=revision and _LONG_POLL_SECONDS)
            news = await self._session.json("GET", f"/v1/jobs/{self.id}/stream{asked}", Stream)
            if news.job.blocked and (revision is None or not self.status.blocked):
                log.warning("%s is waiting. %s", self.id, news.job.blocked)
            self.status, revision, count = news.job, news.job.revision, count + len(news.pieces)
            for piece in news.pieces:
                tokens[piece.prompt] += len(piece.token_ids)
                characters[piece.prompt] += len(piece.text or "")
                yield piece
        if not isinstance(generation := await self.result(), Generation):
            raise BadRequest(f"The job {self.id} generates no text.", "Use `result`.")
        for index, whole in enumerate(generation.completions):
            text = whole.text and whole.text[characters[index] :]
            if (rest := Piece(index, whole.token_ids[tokens[index] :], text)).token_ids or text:
                yield rest

    async def logs(self) -> list[LogLine]:
        return await self._session.json("GET", f"/v1/jobs/{self.id}/logs", list[LogLine])

    async def cancel(self) -> bool:
        """Stop the job, and say whether it ended as cancelled."""
        return (await self._call("POST", "/cancel")).state == "cancelled"

    async def retry(self) -> "AsyncJob":
        """Submit a failed or cancelled job again, as a new job."""
        path = f"/v1/jobs/{self.id}/retry{query(idempotency_key=uuid4().hex)}"
        return AsyncJob(self._session, await self._session.json("POST", path, JobStatus))

    async def delete(self) -> None:
        """Delete a job that has ended, and its results."""
        await self._session.send("DELETE", f"/v1/jobs/{self.id}")

    async def _call(self, method: str, tail: str) -> JobStatus:
        self.status = await self._session.json(method, f"/v1/jobs/{self.id}{tail}", JobStatus)
        return self.status
