"""The one interface through which every model is run."""

from typing import Protocol

from tensormill_shared.arrays import Tensors
from tensormill_shared.signature import Signature


class Runtime(Protocol):
    @property
    def signature(self) -> Signature: ...

    def infer(self, inputs: Tensors) -> Tensors:
        """Run on inputs that conform to the signature; safe to call from several threads.

        The caller owns the arrays returned, and no call affects a later one.
        Values that the model rejects raise `BadInput`.
        """

    def close(self) -> None: ...
