"""OpenVINO's IR, from ONNX."""

from pathlib import Path

import openvino

from tensormill_shared.errors import Unsupported
from tensormill_shared.formats import ONNX_TO_OPENVINO
from tensormill_workers.convert.steps import Context, implements
from tensormill_workers.convert.targets import onnx_file
from tensormill_workers.runtimes.openvino import PRECISION_KEY

ENTRY = "model.xml"


@implements(ONNX_TO_OPENVINO)
def onnx_to_openvino(path: Path, context: Context) -> Path:
    return write(path, context.out, bf16=False)


def write(path: Path, out: Path, bf16: bool) -> Path:
    graph = (source := onnx_file.read(path)).graph
    onnx_file.external_files(source, path)
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in (*graph.input, *graph.output) if value.name not in weights]
    del source, graph
    try:
        model = openvino.Core().read_model(path)
    except (
        RuntimeError,
        openvino.frontend.OpConversionFailure,
        openvino.frontend.GeneralFailure,
    ) as error:
        lines = [line.strip("- ") for line in str(error).splitlines() if line.startswith("--")]
        if "Loop-" in str(error):
            lines = ["it cannot take one of its loops, as those of masked recurrent layers."]
        raise Unsupported(
            f"OpenVINO cannot read the graph: {' '.join(lines) or str(error)[-300:]}",
            "Convert it to onnx.",
        ) from error
    for port, name in zip((*model.inputs, *model.outputs), names, strict=True):
        if port.get_element_type() == openvino.Type.string:
            raise Unsupported(f"{name!r} is text, which OpenVINO lacks.", "Convert it to onnx.")
        port.get_tensor().set_names({name})
    model.set_rt_info("bf16" if bf16 else "f32", PRECISION_KEY)
    openvino.save_model(model, out / ENTRY, compress_to_fp16=False)
    return out / ENTRY
