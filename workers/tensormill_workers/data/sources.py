"""A job's inputs, from uploads and S3 prefixes, as one ordered stream of items."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill_shared.records import File
from tensormill_shared.specs import Upload
from tensormill_workers.data.items import Item, Remote
from tensormill_workers.data.reader import Reader
from tensormill_workers.data.target import Target
from tensormill_workers.jobs.context import Context

_LARGE_OBJECT_BYTES = 16 << 20
"""Larger S3 objects are opened while planning, since they may hold many shards' worth."""


def read_inputs(inputs: Sequence[Upload | str], target: Target, context: Context) -> Iterator[Item]:
    bench, alone = context.bench, len(inputs) == 1
    for entry in inputs:
        if isinstance(entry, Upload):
            with tempfile.TemporaryDirectory(dir=context.scratch) as folder:
                bench.blobs.check_out([File("input", entry.digest)], Path(folder))
                with Path(folder, "input").open("rb") as stream:
                    yield from Reader(target).read(entry.name, stream, alone)
            continue
        for remote in bench.buckets.listing(entry, alone):
            if remote.size > _LARGE_OBJECT_BYTES or remote.url == entry:
                yield from _open_now(remote, target, context, alone and remote.url == entry)
            else:
                yield remote


def _open_now(remote: Remote, target: Target, context: Context, alone: bool) -> Iterator[Item]:
    with tempfile.TemporaryFile(dir=context.scratch) as stream:
        context.bench.buckets.download(remote.url, stream)
        stream.seek(0)
        yield from Reader(target).read(remote.name, stream, alone)
