"""The candidates of `fastest`. They are built here, and timed on a worker of the target."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from msgspec import convert
from msgspec.structs import replace as amended

from tensormill_shared.conversion import Candidate, Precision, Report
from tensormill_shared.errors import BadRequest, VerificationFailed
from tensormill_shared.formats import Format, routes
from tensormill_workers.convert.detect import size_of
from tensormill_workers.convert.lower import lowerers
from tensormill_workers.convert.lower.lowering import Lowering
from tensormill_workers.convert.lower.trial import Trial
from tensormill_workers.convert.original import Conversion, Original
from tensormill_workers.precision.budget import DEFAULT_BUDGET, as_candidate

FORMATS = (Format.ONNX, Format.OPENVINO, Format.TFLITE)


@dataclass(frozen=True)
class Entrant:
    format: Format
    precision: Precision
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
    errors: list[BadRequest] = []

    def enter(kind: Format, precision: Precision, build: Callable[[Path], Conversion]) -> None:
        try:
            folder = original.context.new_folder()
            built.entrants.append(Entrant(kind, precision, folder, build(folder)))
        except BadRequest as error:
            errors.append(error)
            built.rejected.append(_rejected(kind, precision, error))

    for kind in (kind for kind in FORMATS if kind in routes(original.format)):
        enter(kind, "fp32", partial(original.export, kind))
    if not built.entrants:
        raise errors[0]
    if not original.given:
        return built

    exact, trial = {entrant.format: entrant for entrant in built.entrants}, built.trial
    calibrated = bool(trial.calibration or original.subject.has_learned_ranges)

    def lower(kind: Format, precision: Precision, out: Path) -> Conversion:
        start = exact[kind]
        lowerer = lowerers.of(original, trial, kind, precision, start.path, for_cpu=True)
        lowering = Lowering(original, trial, kind, precision, start.conversion)
        made = lowering.run(lowerer, out)
        if (kind, precision) == (Format.ONNX, "int8") and Format.OPENVINO in exact:
            # The same layers are sensitive in both runtimes, so one search serves.
            again = Lowering(original, trial, Format.OPENVINO, precision, start.conversion)
            second = lowerers.by_way_of_onnx(lowerer, original)
            enter(Format.OPENVINO, precision, partial(again.run, second, first=lowering.chosen))
        return made

    def bf16(out: Path) -> Conversion:
        """The converter's CPU may lack bf16, so only the target judges this one."""
        start = exact[Format.ONNX]
        path = lowerers.of(original, trial, Format.OPENVINO, "bf16", start.path).write((), out)
        budget = original.context.options.max_error or DEFAULT_BUDGET
        report = amended(
            start.conversion.report, precision="bf16", tolerance=budget, model_bytes=size_of(out)
        )
        return replace(start.conversion, entry=path.name, report=report, replay=None)

    if exact.keys() >= {Format.ONNX, Format.OPENVINO}:
        enter(Format.OPENVINO, "bf16", bf16)
    for kind in (Format.ONNX, Format.TFLITE):
        if kind in exact and calibrated:
            enter(kind, "int8", partial(lower, kind, "int8"))
    if Format.ONNX in exact:
        enter(Format.ONNX, "int8-dynamic", partial(lower, Format.ONNX, "int8-dynamic"))
    return built


def _rejected(kind: Format, precision: Precision, error: BadRequest) -> Candidate:
    if not isinstance(error, VerificationFailed):
        return Candidate(format=kind, precision=precision, rejected=error.cause)
    return as_candidate(kind, precision, convert(error.details["report"], Report))
