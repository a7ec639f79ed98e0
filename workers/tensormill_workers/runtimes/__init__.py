"""Runtimes by format. Each module is imported on first use and has a `load` function."""

from importlib import import_module
from pathlib import Path

from tensormill_shared.formats import Format
from tensormill_workers.runtimes.protocol import Runtime

MODULES = {Format.ONNX: "onnx"}


def load(model_format: Format, path: Path, threads: int) -> Runtime:
    """Open the model whose main file or folder is `path`; one call uses up to `threads` cores."""
    runtime: Runtime = import_module(f"{__name__}.{MODULES[model_format]}").load(path, threads)
    return runtime
