"""What a conversion is asked for, and the proof that it comes back with."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class ConvertOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Everything here is part of the cache key."""

    signature: str | None = None
    """Which of a SavedModel's signatures to convert."""
    max_error: Annotated[float, Meta(gt=0, le=1)] | None = None
    """The relative error allowed in each output, in place of the default."""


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
