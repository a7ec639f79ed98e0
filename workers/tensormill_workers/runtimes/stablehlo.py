"""StableHLO modules that Tensormill wrote, compiled by XLA for the CPU.

XLA needs fixed sizes, so a model with a free batch size is lowered for one row and run row by row.
"""

from pathlib import Path

import jax
import msgspec
import numpy as np
from jax.extend.backend import get_backend, get_compile_options

from tensormill_shared.arrays import Array, Tensors
from tensormill_shared.errors import BadInput
from tensormill_shared.signature import Signature, TensorSpec

SIGNATURE_SUFFIX = ".signature.json"
"""Names the arguments and results of the module's `main`, in order."""
STATE_SUFFIX = ".state.npz"
"""Holds the saved values of the optional inputs, in order."""


class StablehloRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        """XLA sizes its own thread pool, so `threads` has no effect."""
        self.signature = msgspec.json.decode(
            path.with_suffix(SIGNATURE_SUFFIX).read_bytes(), type=Signature
        )
        self._defaults = {}
        if state := [spec.name for spec in self.signature.inputs if spec.optional]:
            with np.load(path.with_suffix(STATE_SUFFIX)) as saved:
                self._defaults = dict(zip(state, saved.values(), strict=True))
        self._batched = [spec.name for spec in self.signature.inputs if has_free_batch(spec)]
        backend = get_backend("cpu")
        self._device = backend.local_devices()[0]
        options = get_compile_options(num_replicas=1, num_partitions=1)
        self._executable = backend.compile_and_load(path.read_text(), [self._device], options)

    def infer(self, inputs: Tensors) -> Tensors:
        inputs = {**self._defaults, **inputs}
        if not self._batched:
            return self._run(inputs)
        sizes = {len(inputs[name]) for name in self._batched}
        if len(sizes) > 1 or 0 in sizes:
            raise BadInput(
                f"The inputs have {' and '.join(map(str, sorted(sizes)))} rows.",
                "Give every input the same number of rows, at least one.",
            )
        rows = [
            self._run(inputs | {name: inputs[name][row : row + 1] for name in self._batched})
            for row in range(sizes.pop())
        ]
        return {
            spec.name: np.concatenate([row[spec.name] for row in rows])
            if has_free_batch(spec)
            else rows[0][spec.name]
            for spec in self.signature.outputs
        }

    def _run(self, inputs: Tensors) -> dict[str, Array]:
        with jax.enable_x64():  # Otherwise JAX narrows 64-bit values.
            arguments = [
                jax.device_put(inputs[s.name], self._device) for s in self.signature.inputs
            ]
            results = self._executable.execute(arguments)
            pairs = zip(self.signature.outputs, results, strict=True)
            return {spec.name: np.array(result) for spec, result in pairs}

    def close(self) -> None:
        self._executable = None


load = StablehloRuntime


def has_free_batch(spec: TensorSpec) -> bool:
    return bool(spec.shape and spec.shape[0] is None)
