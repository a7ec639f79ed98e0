"""Makes a finished job's work visible. Repeating it after a crash changes nothing."""

import time

from tensormill_shared.catalog import Catalog
from tensormill_shared.records import Result
from tensormill_workers.jobs.context import Done


def publish(catalog: Catalog, job: str, kind: str, done: Done) -> Result:
    version = None
    if done.model:
        catalog.put_model(done.model)
        if done.name:
            version = catalog.assign_name(done.name, done.model, job)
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
