"""The candidates of `fastest`. They are built here, and timed on a worker of the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import convert
from msgspec.structs import replace as amended

from tensormill_shared.conversion import Candidate, Precision, Report
from tensormill_shared.errors import TensormillError, VerificationFailed, unexpected
from tensormill_shared.formats import Format, routes
from tensormill_workers.convert.detect import size_of
from tensormill_workers.convert.lower import lowerers
from tensormill_workers.convert.lower.lowering import Lowering
from tensormill_workers.convert.lower.trial import Trial, too_few
from tensormill_workers.convert.original import Conversion, Original
from tensormill_workers.convert.verify.compare import BFLOAT16, FLOAT16, QUANTIZED
from tensormill_workers.precision.budget import DEFAULT_BUDGET, as_candidate

FORMATS = (Format.ONNX, Format.OPENVINO, Format.TFLITE)
_OWN_PRECISIONS: dict[object, Precision] = {FLOAT16: "fp16", BFLOAT16: "bf16", QUANTIZED: "int8"}
"""Sources that are lowered already."""


@dataclass(frozen=True)
class Entrant:
    format: Format
    folder: Path
    conversion: Conversion

    @property
    def path(self) -> Path:
        return self.folder / self.conversion.entry


@dataclass
class Field:
    trial: Trial
    entrants: list[Entrant] = field(default_factory=list)
    rejected: list[Candidate] = field(default_factory=list)


def build_field(original: Original) -> Field:
    built = Field(Trial.of(original, calibrates=False))
    errors: list[TensormillError] = []

    def enter(kind: Format, precision: Precision, build: Callable[[Path], Conversion]) -> None:
        try:
            folder = original.context.new_folder()
            built.entrants.append(Entrant(kind, folder, build(folder)))
        except (MemoryError, OSError):
            raise
        except Exception as error:  # One tool's fault costs only its own candidate.
            errors.append(unexpected(error))
            built.rejected.append(_rejected(kind, precision, errors[-1]))

    own = _OWN_PRECISIONS.get(original.subject.precision)

    def as_it_is(kind: Format, out: Path) -> Conversion:
        made = original.export(kind, out)
        return replace(made, report=amended(made.report, precision=own))

    for kind in (kind for kind in FORMATS if kind in routes(original.format)):
        enter(kind, own or "fp32", partial(as_it_is, kind))
    if not built.entrants:
        raise errors[0]
    if not original.given or own:
        return built

    exact, trial = {entrant.format: entrant for entrant in built.entrants}, built.trial
    shared: list[tuple[lowerers.Lowerer, Sequence[str]]] = []

    def lower(kind: Format, precision: Precision, out: Path) -> Conversion:
        if not trial.calibration and not original.subject.has_learned_ranges:
            raise too_few(some_given=True)
        start = exact[Format.ONNX if kind is Format.OPENVINO else kind]
        lowering = Lowering(original, trial, kind, precision, start.conversion)
        if kind is Format.OPENVINO and shared:
            # The same layers are sensitive in both runtimes, so ONNX's search serves.
            return lowering.run(lowerers.by_way_of_onnx(shared[0][0], original), out, shared[0][1])
        lowerer = lowerers.of(original, trial, kind, precision, start.path, for_cpu=True)
        made = lowering.run(lowerer, out)
        if kind is Format.ONNX:
            shared.append((lowerer, lowering.chosen))
        return made

    def bf16(out: Path) -> Conversion:
        """The converter's CPU may lack bf16, so only the target judges this one."""
        if not trial.calibration:
            raise too_few(some_given=True)
        start = exact[Format.ONNX]
        path = lowerers.of(original, trial, Format.OPENVINO, "bf16", start.path).write((), out)
        budget = original.context.options.max_error or DEFAULT_BUDGET
        report = amended(
            start.conversion.report,
            precision="bf16",
            lowered_layers=1,
            tolerance=budget,
            model_bytes=size_of(out),
        )
        return replace(start.conversion, entry=path.name, report=report, replay=None)

    if Format.ONNX not in exact:
        exact.pop(Format.OPENVINO, None)
    if Format.OPENVINO in exact:
        enter(Format.OPENVINO, "bf16", bf16)
    for kind in exact:
        enter(kind, "int8", partial(lower, kind, "int8"))
    if Format.ONNX in exact:
        enter(Format.ONNX, "int8-dynamic", partial(lower, Format.ONNX, "int8-dynamic"))
    return built


def _rejected(kind: Format, precision: Precision, error: TensormillError) -> Candidate:
    if not isinstance(error, VerificationFailed):
        return Candidate(format=kind, precision=precision, rejected=error.cause)
    return as_candidate(kind, precision, convert(error.details["report"], Report))
