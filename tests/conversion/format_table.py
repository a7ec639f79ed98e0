"""Converts each model whose answers are known to each target, and tabulates the errors.

To rewrite the table in docs/formats.md: `cd tests && python -m conversion.format_table`.
"""

import os
import re
import tempfile
from pathlib import Path

import numpy as np

from conversion.harness import ALL_TARGETS, Mill, relative_error
from tensormill_shared.errors import Unsupported, VerificationFailed

DATA = Path(__file__).parents[1] / "data"
DOCS = Path(__file__).parents[2] / "docs" / "formats.md"


def recorded(model, source):
    with np.load(source.with_suffix(".expected.npz")) as saved:
        inputs, expected = (
            {key.removeprefix(side): saved[key] for key in saved if key.startswith(side)}
            for side in ("input.", "output.")
        )
    outputs = model.run(inputs)
    return max(relative_error(outputs[name], array) for name, array in expected.items())


def maps(given, expected):
    return lambda model, source: relative_error(model.run(np.float32(given)), expected)


def upstream_resnet(model, source):
    from ai_edge_litert.interpreter import Interpreter
    from PIL import Image

    photo = Image.open(source.parents[1] / "photos" / "chelsea.png").convert("RGB")
    pixels = np.float32(photo.resize((32, 32)))[None]
    upstream = Interpreter(str(source.with_name("pretrainedResnet.tflite")))
    upstream.allocate_tensors()
    upstream.set_tensor(upstream.get_input_details()[0]["index"], pixels)
    upstream.invoke()
    expected = upstream.get_tensor(upstream.get_output_details()[0]["index"])
    if "quant" in source.name:
        return relative_error((np.float32(model.run(np.int8(pixels - 128))) + 128) / 256, expected)
    return relative_error(model.run(pixels), expected)


def anomaly_score(model, source):
    frames = np.fromfile(next(source.parent.glob("*.bin")), np.float32).reshape(200, 128)
    windows = np.stack([frames[start : start + 5].ravel() for start in range(196)])
    return relative_error(np.mean((windows - model.run(windows)) ** 2), 9.49129)


def wake_words(model, source):
    with np.load(source.with_name("calibration_samples.npz")) as saved:
        specs, labels = saved["specs"], saved["labels"]
    labels = labels.argmax(-1) if labels.ndim > 1 else labels
    return relative_error(np.sum(model.run(np.float32(specs)).argmax(-1) == labels), 41)


def in_tensorflow(output, **inputs):
    def error(model, source):
        import tensorflow as tf

        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(source.read_bytes()), name="")
            expected = session.run(f"{output}:0", {f"{k}:0": v for k, v in inputs.items()})
        return relative_error(model.run(inputs)[output], expected)

    return error


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


OWN = dict.fromkeys(
    [
        "text_lstm.zip",
        "cifar_estimator.zip",
        "cifar_estimator_qat.zip",
        "image_cnn.h5",
        "mnist_train_step.zip",
        "ssd7_detector.pb",
        "unet_nchw.pb",
    ],
    recorded,
)
REGRESSION = maps([0, 1], [1.0495254, 1.2634871])
PUBLIC = {
    "mlperf_tiny/pretrainedResnet.h5": upstream_resnet,
    "mlperf_tiny/pretrainedResnet.tflite": upstream_resnet,
    "mlperf_tiny/pretrainedResnet_quant.tflite": upstream_resnet,
    "mlperf_tiny/ad01.h5": anomaly_score,
    "mlperf_tiny/str_ww_ref_model.h5": wake_words,
    "tf_serving/half_plus_two_cpu": maps([[3]], [[3.5]]),
    "tf_serving/half_plus_three": maps([[3]], [[4.5]]),
    "tf2onnx/regression/checkpoint": REGRESSION,
    "tf2onnx/regression/graphdef": REGRESSION,
    "tf2onnx/regression/saved_model": REGRESSION,
    "tf2onnx/regression/tflite/model.tflite": maps(1, 1.2634871),
    "tf2onnx/lstm/frozen.pb": in_tensorflow("output", X=noise(1, 784), keep_prob=np.float32(1)),
    "traffic/ssd7_traffic.pb": in_tensorflow(
        "predictions/concat", input_1=noise(1, 300, 480, 3) * 255
    ),
}


def cell(mill, source, target, check):
    try:
        model = mill.convert(source, target)
    except Unsupported as error:
        return next(why for why in ("stateful", "no route") if why in error.cause)
    except VerificationFailed:
        return "rejected"
    return f"{check(model, source):.0e}".replace("0e+00", "0")


def main():
    lines = [f"| Model | {' | '.join(ALL_TARGETS)} |", "|---" * (len(ALL_TARGETS) + 1) + "|"]
    with tempfile.TemporaryDirectory() as work:
        for folder, models in [(DATA, OWN), (Path(os.environ["TENSORMILL_PUBLIC_DATA"]), PUBLIC)]:
            for name, check in models.items():
                cells = [cell(Mill(work), folder / name, target, check) for target in ALL_TARGETS]
                lines.append(f"| `{name}` | {' | '.join(cells)} |")
                print(lines[-1], flush=True)
    table = "\n".join(["<!-- table -->", *lines, "<!-- /table -->"])
    DOCS.write_text(re.sub(r"<!-- table -->.*<!-- /table -->", table, DOCS.read_text(), flags=re.S))


if __name__ == "__main__":
    main()
