"""Convert TensorFlow models, prove the result against its source, and run it on a fleet."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensormill.client import *  # noqa: F403


def __getattr__(name: str) -> object:
    # The CLI imports this package too, and `--help` should not wait for the client.
    if name[0].isupper() or name == "__all__":
        return getattr(import_module("tensormill.client"), name)
    raise AttributeError(f"module 'tensormill' has no attribute {name!r}")
