"""Models and their reports as text."""

from typing import Any

import msgspec

from tensormill_shared.conversion import Report
from tensormill_shared.records import Model


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def describe(model: Model) -> str:
    report = model.report
    title = f"{model.reference} ({model.id})" if model.name else model.id
    return "\n".join(
        [
            f"{title}: {model.source_format.value} ({size(report.source_bytes)}) "
            f"to {model.format.value} ({size(report.model_bytes)})",
            *(f"  input   {spec}" for spec in model.signature.inputs),
            *(f"  output  {spec}" for spec in model.signature.outputs),
            _report(report),
        ]
    )


def failed_report(details: Any) -> str:
    return _report(msgspec.convert(details, Report))


def _report(report: Report) -> str:
    verdict = "Verified" if report.passed else "Not verified"
    lines = [
        f"{verdict} on {report.sample_rows} {report.samples} rows, "
        f"with a tolerance of {report.tolerance:g}:"
    ]
    for output in report.outputs:
        error = "not comparable" if output.error is None else f"relative error {output.error:.1e}"
        lines.append(f"  {output.name}: {error}{'' if output.passed else '  FAILED'}")
    if report.first_divergence:
        lines.append(f"  first tensor that differs: {report.first_divergence}")
    return "\n".join([*lines, *report.notes])
