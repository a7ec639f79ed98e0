"""The `convert` job: look in the cache, or else convert, verify and store."""

import time
from functools import partial

from msgspec.structs import asdict, replace

from tensormill_shared import names
from tensormill_shared.conversion import ConvertOptions
from tensormill_shared.hashing import value_digest
from tensormill_shared.records import Model
from tensormill_shared.specs import ConvertSpec
from tensormill_workers.convert import pipeline
from tensormill_workers.data.samples import read_samples
from tensormill_workers.jobs.context import Context, Done

_INHERITED = ("signature", "inputs", "outputs", "shapes")
"""The options that say which function of its source a model is."""


def run(spec: ConvertSpec, context: Context) -> Done:
    catalog = context.bench.catalog
    if spec.model:
        spec = _from_original(spec, catalog.model(spec.model))
    model_id = names.model_id(_recipe(spec))
    cached = catalog.find_model(model_id)
    if cached and not catalog.missing_blobs(file.digest for file in cached.files):
        context.progress(1, "The same conversion is in the cache.")
        return Done(cached, spec.name, summary={"cached": True})
    return Done(_convert(spec, model_id, context), spec.name, summary={"cached": False})


def _from_original(spec: ConvertSpec, stored: Model) -> ConvertSpec:
    """Start from what a stored model was made from, so that errors do not add up."""
    options = asdict(spec.options)
    options |= {name: options[name] or getattr(stored.options, name) for name in _INHERITED}
    return replace(
        spec,
        model=None,
        source=stored.source,
        options=ConvertOptions(**options),
        preprocess=spec.preprocess or stored.preprocess,
        labels=spec.labels or stored.labels,
    )


def _recipe(spec: ConvertSpec) -> str:
    # A lone file's name means nothing, since formats are told by content.
    source = spec.source[0].digest if len(spec.source) == 1 else sorted(map(repr, spec.source))
    samples = [upload.digest for upload in spec.samples]
    return value_digest(
        [source, spec.to, spec.options, samples, spec.preprocess, spec.labels, pipeline.toolchain()]
    )


def _convert(spec: ConvertSpec, model_id: str, context: Context) -> Model:
    out = context.folder("out")
    made = pipeline.convert(
        context.bench.blobs.check_out(spec.source, context.folder("source")),
        spec.to,
        spec.options,
        out=out,
        scratch=context.folder("work"),
        samples=partial(read_samples, spec, context) if spec.samples else None,
        progress=context.progress,
        max_unpacked_bytes=context.bench.settings.max_unpacked_bytes,
    )
    context.progress(0.97, "Storing the model.")
    return Model(
        id=model_id,
        format=spec.to,
        files=context.bench.catalog.put_folder(out),
        entry=made.entry,
        signature=made.signature,
        batchable=made.batchable,
        report=made.report,
        source_format=made.source_format,
        source=spec.source,
        options=spec.options,
        preprocess=spec.preprocess,
        labels=spec.labels,
        created=time.time(),
    )
