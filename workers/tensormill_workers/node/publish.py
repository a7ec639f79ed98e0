"""Makes a finished job's work visible. Repeating it after a crash changes nothing."""

import time

from tensormill_shared import records
from tensormill_shared.catalog import Catalog
from tensormill_shared.ledger import Attempt
from tensormill_shared.records import Result
from tensormill_shared.specs import Submission
from tensormill_workers.jobs.context import Done


def publish(catalog: Catalog, attempt: Attempt, done: Done) -> Result:
    job, kind = attempt.job, records.decode(attempt.submission, Submission).spec.kind
    version = None
    if done.model:
        catalog.put_model(done.model)
        if done.name:
            # An idempotency key can bring a job's id back, so the time tells submissions apart.
            version = catalog.assign_name(done.name, done.model, f"{job}@{attempt.submitted}")
    result = Result(
        job=job,
        kind=kind,
        created=time.time(),
        model=done.model.id if done.model else None,
        name=done.name,
        version=version,
        files=done.files,
        summary=done.summary,
    )
    catalog.put_result(result)
    return result
