"""A `predict` call's data as a request body, and its answer as arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tensormill.client import files
from tensormill.client.uploads import as_paths
from tensormill_shared.arrays import UNNAMED, Array
from tensormill_shared.errors import BadInput, TooLarge
from tensormill_shared.online import MAX_CALL_BYTES
from tensormill_shared.packing import pack, unpack
from tensormill_shared.wire import Packed, PredictBody

_ANSWERS = msgspec.msgpack.Decoder(dict[str, Packed])


def named_arrays(data: Any) -> dict[str, Array]:
    named = data if isinstance(data, Mapping) else {UNNAMED: data}
    try:
        return {str(name): np.asarray(values) for name, values in named.items()}
    except ValueError:
        raise BadInput("The input's rows differ in length.", "Pad them to one length.") from None


def encode(data: Any) -> bytes:
    if isinstance(data, bytes):
        body = PredictBody(files=[("", data)])
    elif not isinstance(data, np.ndarray | dict) and (paths := as_paths(data)):
        listed = [file for given in paths for file in files.data_files(given, len(paths) == 1)]
        _check_size(sum(Path(path).stat().st_size for _, path in listed))
        body = PredictBody(files=[(files.readable(n), Path(p).read_bytes()) for n, p in listed])
    else:
        body = PredictBody(pack(named_arrays(data)))
    encoded = msgspec.msgpack.encode(body)
    _check_size(len(encoded))
    return encoded


def decode(answer: bytes) -> dict[str, Array]:
    return {name: array.copy() for name, array in unpack(_ANSWERS.decode(answer)).items()}


def _check_size(size: int) -> None:
    if size > MAX_CALL_BYTES:
        raise TooLarge(
            f"The call has {size:,} bytes, and `predict` takes up to {MAX_CALL_BYTES:,}.",
            "Send fewer rows in a call, or use `infer`.",
        )
