"""ONNX models on ONNX Runtime's CPU provider."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from tensormill_shared.arrays import Array, Tensors, as_strings
from tensormill_shared.errors import BadSetup, CorruptFile, Unsupported
from tensormill_shared.signature import Signature, TensorSpec
from tensormill_workers.runtimes.protocol import rejected

PROVIDER = "CPUExecutionProvider"
FATAL_ONLY = 4
NUMPY_NAMES = {"float": "float32", "double": "float64"}
ORT_ERRORS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
    RuntimeError,
)


class OnnxRuntime:
    def __init__(
        self, path: Path, threads: int, *, provider: str = PROVIDER, optimize: bool = True
    ) -> None:
        self._session = _open(path, threads, provider, optimize)
        self.signature = Signature(
            tuple(map(_spec, self._session.get_inputs())),
            tuple(map(_spec, self._session.get_outputs())),
        )
        self._names = [spec.name for spec in self.signature.outputs]
        self._text_inputs = [s.name for s in self.signature.inputs if s.dtype == "string"]
        self._text_outputs = [s.name for s in self.signature.outputs if s.dtype == "string"]

    def infer(self, inputs: Tensors) -> Tensors:
        feed = dict(inputs)
        try:
            for name in self._text_inputs:
                feed[name] = _decoded(feed[name])
            outputs = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        except (*ORT_ERRORS, UnicodeDecodeError) as error:
            if "Failed to allocate" in str(error) or "bad_alloc" in str(error):
                raise MemoryError from error
            raise rejected(error) from error
        for name in self._text_outputs:
            outputs[name] = as_strings(outputs[name])
        return outputs

    def close(self) -> None:
        self._session = None


load = OnnxRuntime


def _open(path: Path, threads: int, provider: str, optimize: bool) -> Any:
    if provider not in onnxruntime.get_available_providers():
        raise _no_provider(provider)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY
    # Threads spin within a run, which is faster, and sleep after it, since cores are shared.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(path, options, [provider], enable_fallback=False)
    except (ort_errors.InvalidProtobuf, ort_errors.NoSuchFile) as error:
        raise CorruptFile(f"{path.name} is not a whole ONNX model.", "Export it again.") from error
    except ORT_ERRORS as error:
        reason = str(error).replace(f"{path.parent}/", "")[:600]
        raise Unsupported(
            f"ONNX Runtime cannot load the model: {reason}",
            "Use standard ONNX operators and types, or another --opset or target.",
        ) from error
    if session.get_providers()[0] != provider:
        raise _no_provider(provider)
    return session


def _no_provider(provider: str) -> BadSetup:
    return BadSetup(
        f"ONNX Runtime cannot use {provider} on this worker.",
        "Install a build of onnxruntime that has it, and the drivers that it needs.",
    )


def _spec(value: Any) -> TensorSpec:
    kind = value.type.removeprefix("tensor(").removesuffix(")")
    dtype = NUMPY_NAMES.get(kind, kind)
    if dtype != "string" and (dtype not in np.sctypeDict or dtype == "bfloat16"):
        raise Unsupported(
            f"{value.name!r} is a {value.type}, which is not a NumPy array.",
            "Export the model with plain tensors as its inputs and outputs.",
        )
    shape = tuple(size if isinstance(size, int) and size >= 0 else None for size in value.shape)
    # ONNX Runtime reports a scalar and an unknown rank alike, and checks the real shape itself.
    return TensorSpec(value.name, dtype, shape or None)


def _decoded(array: Array) -> Array:
    return np.array([item.decode() for item in array.flat], dtype=object).reshape(array.shape)
