"""The user's samples for a conversion, read as `infer` reads its inputs."""

from collections.abc import Iterator

from tensormill_shared.arrays import Tensors
from tensormill_shared.errors import BadInput, TensormillError
from tensormill_shared.signature import Signature
from tensormill_shared.specs import ConvertSpec
from tensormill_workers.batching import join_rows
from tensormill_workers.data.answering import item_tensors, located
from tensormill_workers.data.sources import read_inputs
from tensormill_workers.data.target import Target
from tensormill_workers.jobs.context import Context

MAX_SAMPLE_BYTES = 1 << 30
"""Samples past this are not read; the report says how many rows were used."""


def read_samples(spec: ConvertSpec, context: Context, signature: Signature) -> Tensors:
    limit = context.bench.settings.max_unpacked_bytes
    target = Target(signature, False, spec.preprocess, limit)
    parts, size = [], 0
    for part in _parts(spec, context, target):
        parts.append(part)
        size += sum(array.nbytes for array in part.values())
        if size > MAX_SAMPLE_BYTES:
            break
    if not parts:
        raise BadInput("The samples hold no data.", "Give arrays, images or a table.")
    try:
        return join_rows(parts)
    except ValueError:
        raise BadInput("The samples differ in shape.", "Give samples of one size.") from None


def _parts(spec: ConvertSpec, context: Context, target: Target) -> Iterator[Tensors]:
    for item in read_inputs(spec.samples, target, context):
        try:
            yield item_tensors(item, target)
        except TensormillError as error:
            raise located(error, item) from None
