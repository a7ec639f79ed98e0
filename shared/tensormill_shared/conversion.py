"""What a conversion is asked for, and the proof that it comes back with."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class ConvertOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything here is part of the cache key."""

    signature: str | None = None
    """Which of a SavedModel's signatures to convert."""
    max_error: Annotated[float, Meta(gt=0, le=1)] | None = None
    """The relative error allowed in each output, in place of the default."""
    inputs: tuple[str, ...] = ()
    """Tensors to take as inputs, in place of the model's own; inner ones cut the graph."""
    outputs: tuple[str, ...] = ()
    """Tensors to give as outputs, in place of the model's own."""
    opset: int | None = None
    """The ONNX operator set to write."""
    shapes: dict[str, tuple[int | None, ...]] = {}
    """New shapes by input name; `None` frees a dimension, and the key "" means the only input."""


class OutputError(Struct, frozen=True):
    name: str
    error: float | None
    """Relative to the output's own scale; `None` where the two cannot be compared."""
    max_abs_error: float | None
    passed: bool


class Report(Struct, frozen=True, kw_only=True):
    passed: bool
    tolerance: float
    outputs: tuple[OutputError, ...]
    samples: Literal["generated", "given"]
    sample_rows: int
    source_bytes: int
    model_bytes: int
    versions: dict[str, str]
    notes: tuple[str, ...] = ()
    first_divergence: str | None = None
    """On failure, the first tensor that both graphs name and that differs between them."""
