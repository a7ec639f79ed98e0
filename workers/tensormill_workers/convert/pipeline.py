"""A conversion from start to end: find the model, follow its route, prove the result."""

import gc
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tensormill_shared.arrays import Tensors
from tensormill_shared.conversion import ConvertOptions, Report
from tensormill_shared.errors import BadRequest
from tensormill_shared.formats import Format, route
from tensormill_shared.signature import Signature
from tensormill_workers import runtimes
from tensormill_workers.convert.detect import find_model, reading, size_of
from tensormill_workers.convert.steps import THREADS, Context, implementation, working
from tensormill_workers.convert.verify.batching import rows_are_independent
from tensormill_workers.convert.verify.proof import Proof, failure
from tensormill_workers.convert.verify.samples import rows_of
from tensormill_workers.convert.verify.subjects import Subject

Progress = Callable[[float, str], None]

REVISION = "1"
"""Raise this when a change here alters what a conversion gives, so that cached ones expire."""
TOOLS = (
    "tensorflow",
    "keras",
    "tf-keras",
    "tf2onnx",
    "onnx",
    "onnxruntime",
    "ai-edge-litert",
    "jaxlib",
    "numpy",
)
DESCRIBERS = {
    Format.TF_GRAPH: "graph.subject",
    Format.ONNX: "verify.onnx_models",
    Format.TFLITE: "verify.tflite_models",
}


@dataclass
class Conversion:
    source_format: Format
    entry: str
    """The main file or folder, relative to `out`."""
    signature: Signature
    report: Report
    batchable: bool
    """Every tensor has a free leading axis, and no row's answer depends on another row."""


def convert(
    source: Path,
    target: Format,
    options: ConvertOptions,
    *,
    out: Path,
    scratch: Path,
    samples: Callable[[Signature], Tensors] | None,
    progress: Progress,
    max_unpacked_bytes: int,
) -> Conversion:
    """Write the model in the folder `source` to `out` as `target`, or raise; never unverified."""
    with working(options, source, out, scratch, max_unpacked_bytes) as context:
        return _convert(source, target, samples, progress, context)


def _convert(
    source: Path,
    target: Format,
    samples: Callable[[Signature], Tensors] | None,
    progress: Progress,
    context: Context,
) -> Conversion:
    found = find_model(source, context)
    steps = route(found.format, target)
    _check_options(context.options, found.format, target, [step.target for step in steps])
    progress(0.05, f"Loading {found.label} ({found.format.value})")
    model: Any = found.path
    kind = found.format
    if steps[0].target is Format.TF_GRAPH:
        with reading(found):
            model, kind = implementation(steps.pop(0))(model, context), Format.TF_GRAPH
    subject: Subject = import_module(f"{__package__}.{DESCRIBERS[kind]}").describe(model, context)

    proof = Proof(subject, samples, context)
    context.cases, context.id_inputs = proof.cases, subject.hints.id_limits

    progress(0.4, f"Converting to {target.value}, and running the source")
    for step in steps:
        model = implementation(step)(model, context)

    progress(0.8, "Comparing the result with its source")
    runtime = context.cleanup.enter_context(closing(runtimes.load(target, model, THREADS)))
    outputs, first_divergence = proof.judge(runtime, target, model)
    report = Report(
        passed=all(output.passed for output in outputs),
        tolerance=proof.standard.tolerance,
        outputs=tuple(outputs),
        samples="given" if samples else "generated",
        sample_rows=sum(rows_of(case.inputs) for case in proof.cases()),
        source_bytes=size_of(source),
        model_bytes=size_of(context.out),
        versions=toolchain(),
        notes=tuple(context.notes),
        first_divergence=first_divergence,
    )
    if not report.passed:
        raise failure(report)
    signature = _completed(runtime.signature, subject.signature)
    batchable = not subject.couples_rows and rows_are_independent(
        runtime, signature, proof.cases(), context.id_inputs
    )
    return Conversion(
        found.format, str(model.relative_to(context.out)), signature, report, batchable
    )


def toolchain() -> dict[str, str]:
    """Return the versions of everything that bears on a conversion's result."""
    return dict(_versions())


@cache
def _versions() -> dict[str, str]:
    return {"converters": REVISION} | {tool: metadata.version(tool) for tool in TOOLS}


def warm_up() -> None:
    """Pay for imports and first uses now, so that the first conversion is as fast as any other."""
    import tensorflow as tf

    for module in ("sources.saved_model", "sources.keras2", "sources.keras3"):
        import_module(f"{__package__}.{module}")
    with tf.Graph().as_default() as graph:
        tf.nn.softmax(tf.compat.v1.placeholder(tf.float32, [None, 2]) @ tf.eye(2))
    gc.freeze()  # What is imported lives for good, so the collector need not keep visiting it.
    for target in (Format.ONNX, Format.TFLITE):
        with (
            TemporaryDirectory() as source,
            TemporaryDirectory() as out,
            TemporaryDirectory() as scratch,
        ):
            Path(source, "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
            convert(
                Path(source),
                target,
                ConvertOptions(),
                out=Path(out),
                scratch=Path(scratch),
                samples=None,
                progress=lambda *_: None,
                max_unpacked_bytes=0,
            )
    gc.freeze()


def _check_options(
    options: ConvertOptions, source: Format, target: Format, via: list[Format]
) -> None:
    applies = {
        "signature": source is Format.SAVED_MODEL,
        "inputs": Format.TF_GRAPH in via,
        "outputs": Format.TF_GRAPH in via,
        "shapes": Format.TF_GRAPH in via,
        "opset": target is Format.ONNX and source is not Format.ONNX,
    }
    for name in (name for name, does in applies.items() if getattr(options, name) and not does):
        raise BadRequest(
            f"The {name} option does not apply when converting {source.value} to {target.value}.",
            "Leave it out, or start from the TensorFlow model.",
        )


def _completed(runtime: Signature, source: Signature) -> Signature:
    """Put tensors in the source's order, with the shapes that the runtime cannot tell."""
    inputs, outputs = (
        {spec.name: spec for spec in side} for side in (runtime.inputs, runtime.outputs)
    )
    return Signature(
        tuple(
            spec if inputs[spec.name].shape is None else inputs[spec.name] for spec in source.inputs
        ),
        tuple(
            outputs[spec.name] if spec.shape is None and outputs[spec.name].shape else spec
            for spec in source.outputs
        ),
    )
