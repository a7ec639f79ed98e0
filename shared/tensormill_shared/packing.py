"""Arrays to and from their wire form."""

import numpy as np

from tensormill_shared.arrays import Array, Tensors, as_strings
from tensormill_shared.errors import BadInput
from tensormill_shared.wire import Packed


def pack(tensors: Tensors) -> dict[str, Packed]:
    return {
        name: Packed("string", array.shape, as_strings(array).ravel().tolist())
        if array.dtype.kind in "OSU"
        else Packed(array.dtype.str, array.shape, array.tobytes())
        for name, array in tensors.items()
    }


def unpack(tensors: dict[str, Packed]) -> dict[str, Array]:
    """Return read-only arrays."""
    return {name: unpack_one(name, packed) for name, packed in tensors.items()}


def unpack_one(name: str, packed: Packed) -> Array:
    try:
        if isinstance(packed.data, list):
            return np.array(packed.data, dtype=object).reshape(packed.shape)
        return np.frombuffer(packed.data, packed.dtype).reshape(packed.shape)
    except (ValueError, TypeError, SyntaxError) as error:
        raise BadInput(
            f"The data of {name!r} is not {packed.dtype} {list(packed.shape)}: {error}.",
            "Send as many values as the shape holds.",
        ) from None
