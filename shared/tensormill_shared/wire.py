"""Tensors and files as raw bytes in MessagePack, between the client and the workers."""

from msgspec import Struct

MSGPACK = "application/msgpack"
BUNDLE_MAGIC = b"tensormill bundle 1\n"
"""Starts a blob of many small files: a MessagePack list of [name, bytes] pairs follows."""


class Packed(Struct, array_like=True, gc=False):
    dtype: str
    """A NumPy type such as `<f4` or `float32`, or `string`."""
    shape: tuple[int, ...]
    data: bytes | list[bytes]
    """Values in row-major order; for `string`, one item each."""


class PredictBody(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    tensors: dict[str, Packed] = {}
    files: list[tuple[str, bytes]] = []
