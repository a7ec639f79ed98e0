"""Checks a submission, chooses its queue, and puts it in the ledger."""

import secrets
from pathlib import PurePosixPath
from uuid import uuid4

from msgspec.structs import replace

from tensormill.server.services import Services
from tensormill_shared import formats, names
from tensormill_shared.errors import BadRequest, Conflict, NotFound, Unsupported
from tensormill_shared.formats import CHOICES, Format, Role
from tensormill_shared.hashing import value_digest
from tensormill_shared.s3_access import check_readable
from tensormill_shared.specs import (
    AnySpec,
    ConvertSpec,
    GenerateSpec,
    InferSpec,
    SourceSpec,
    Submission,
)


def submit(services: Services, submission: Submission) -> str:
    """Return the job's id once the job is on disk."""
    spec, after, model_format = submission.spec, None, None
    job = names.job_id(value_digest(submission.idempotency_key or uuid4().hex))
    _check(services, spec)
    if spec.model and (maker := _unfinished_maker(services, spec.model)):
        after, model_format = spec.model, maker.to
    elif spec.model:
        # A name is pinned now, so that a newer version cannot change a job in flight.
        model = services.catalog.model(spec.model)
        spec, model_format = replace(spec, model=model.id), model.format
        if isinstance(spec, ConvertSpec):
            formats.route(model.source_format, spec.to)
    if isinstance(spec, GenerateSpec) and spec.sampling.seed is None:
        # With a seed, an attempt after a crash goes on with the text that was streamed.
        spec = replace(spec, sampling=replace(spec.sampling, seed=secrets.randbits(31)))
    services.ledger.submit(
        job,
        _queue(spec, model_format).value,
        replace(submission, spec=spec),
        fingerprint=value_digest(submission),
        title=_title(submission.spec),
        after=after,
    )
    return job


def retry(services: Services, job: str, idempotency_key: str | None) -> str:
    """Submit a failed or cancelled job again, and with it the job that it needed."""
    status, submission = services.ledger.status(job), services.ledger.submission(job)
    if status is None or submission is None or status.state not in ("failed", "cancelled"):
        raise Conflict(
            f"The job {job} has neither failed nor been cancelled.", "Only those can be retried."
        )
    spec = submission.spec
    needed = services.ledger.status(status.after) if status.after else None
    if needed and needed.state in ("failed", "cancelled"):
        key = idempotency_key and value_digest(idempotency_key)
        spec = replace(spec, model=retry(services, needed.id, key))
    return submit(services, replace(submission, spec=spec, idempotency_key=idempotency_key))


def _check(services: Services, spec: AnySpec) -> None:
    if isinstance(spec, ConvertSpec):
        if spec.to not in CHOICES:
            offered = ", ".join(target.value for target in CHOICES)
            raise Unsupported(f"Nothing converts to {spec.to.value}.", f"Use one of {offered}.")
        if spec.on not in (None, formats.runner(spec.to)) and spec.to is not Format.FASTEST:
            raise BadRequest("Only `fastest` depends on the workers it is for.", "Leave out --on.")
        if spec.name is not None:
            names.check_name(spec.name)
    if isinstance(spec, InferSpec):
        for entry in spec.inputs:
            if isinstance(entry, str):
                check_readable(entry, services.settings)
    if missing := services.catalog.missing_blobs(spec.blobs):
        raise NotFound(f"The store has no blob {missing[0]}.", "Upload it to /v1/blobs first.")


def _unfinished_maker(services: Services, reference: str) -> ConvertSpec | None:
    status = services.ledger.status(reference) if names.is_job_id(reference) else None
    submission = services.ledger.submission(reference) if status else None
    if status is None or submission is None:
        return None
    if not isinstance(submission.spec, ConvertSpec):
        raise BadRequest(f"The job {reference} makes no model.", "Give a conversion's id.")
    return None if status.state == "succeeded" else submission.spec


def _queue(spec: AnySpec, model_format: Format | None) -> Role:
    if isinstance(spec, ConvertSpec):
        return formats.builder(spec.to)
    if isinstance(spec, InferSpec | GenerateSpec) and model_format:
        # Converters are CPU workers too, and have every runtime.
        return Role.CONVERT if spec.on is Role.CONVERT else formats.runner(model_format)
    return Role.CONVERT


def _title(spec: AnySpec) -> str:
    subject = spec.model or ""
    if isinstance(spec, SourceSpec) and spec.source:
        subject = PurePosixPath(spec.source[0].path).parts[0]
    if isinstance(spec, ConvertSpec):
        return f"{spec.name or subject} to {spec.to.value}"
    return subject
