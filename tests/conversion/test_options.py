"""Signatures, inputs, outputs, shapes and opsets."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from google.protobuf import text_format

from conversion.graphs import floats, frozen, placeholder, saved_model, v1
from conversion.harness import ALL_TARGETS, relative_error
from tensormill_shared.errors import BadRequest, Unsupported


def names(specs):
    return [spec.name for spec in specs]


def test_a_frozen_graph_has_nodes_with_the_signature_s_names(mill, data):
    saved = np.load(data / "cifar_estimator.expected.npz")
    model = mill.convert(data / "cifar_estimator.zip", "frozen", signature="predict_output")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(model.path.read_bytes()), name="")
        answer = session.run("probabilities:0", {"input:0": saved["input.input"]})
    assert relative_error(answer, saved["output.probabilities"]) < 1e-5
    assert mill.convert(model.path).made.signature == model.made.signature


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_inner_tensors_can_be_the_endpoints(mill, data, target):
    saved = np.load(data / "cifar_estimator.expected.npz")
    ends = {"inputs": ("model_input/input:0",), "outputs": ("softmax_tensor:0",)}
    outputs = mill.convert(data / "cifar_estimator.zip", target, **ends).run(
        {"model_input/input": saved["input.input"]}
    )
    assert relative_error(outputs["softmax_tensor"], saved["output.probabilities"]) < 1e-5


def test_tensors_inside_functions_and_keras_files_can_be_named(mill, data):
    inner = mill.convert(data / "text_lstm.zip", outputs=("sequential/dense/MatMul",))
    assert str(inner.made.signature.outputs[0]) == "sequential/dense/MatMul: float32 [?, 3]"
    [pool] = mill.inspect(data / "image_cnn.h5", filter="*pool*/mean").nodes[-1:]
    head = mill.convert(data / "image_cnn.h5", inputs=(pool.name,))
    assert (names(head.made.signature.inputs), names(head.made.signature.outputs)) == (
        [pool.name],
        ["probabilities"],
    )


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_a_second_output_of_a_node_can_be_named(mill, tmp_path, target):
    source = frozen(tmp_path / "m.pb", lambda: tf.negative(tf.split(placeholder(None, 4), 2, 1)[1]))
    assert mill.convert(source, target, outputs=("split:1",)).run({"x": [[1, 2, 3, 4]]})[
        "split:1"
    ].tolist() == [[3, 4]]
    assert mill.convert(source, target, inputs=("split:1",)).run({"split:1": [[3, 4]]})[
        "Neg"
    ].tolist() == [[-3, -4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ("softmax_tensr:0",)}, "nearest names are 'softmax_tensor:0'"),
        ({"outputs": ("softmax_tensor:3",)}, "nearest names are 'softmax_tensor:0'"),
        ({"inputs": ("model_input/inpt",)}, "nearest names are 'model_input/input:0'"),
        ({"signature": "predict"}, "--signature: 'predict_output'"),
        ({"shapes": {"image": (1, 32, 32, 3)}}, "the inputs are 'input'"),
        ({"shapes": {"": (1, 5)}}, "--shape"),
        ({"opset": 99}, "from 9 to 18"),
    ],
)
def test_a_wrong_option_says_what_would_be_right(mill, data, options, message):
    with pytest.raises(BadRequest, match=message):
        mill.convert(data / "cifar_estimator.zip", **options)


def test_options_that_cannot_apply_are_refused(mill, data):
    model = mill.convert(data / "text_lstm.zip", opset=13)
    assert onnx.load(model.path).opset_import[0].version == 13
    assert mill.convert(model.path).path.read_bytes() == model.path.read_bytes()
    with pytest.raises(BadRequest, match="opset option does not apply"):
        mill.convert(model.path, opset=17)
    with pytest.raises(Unsupported, match="no route from onnx to tflite"):
        mill.convert(model.path, "tflite")


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_a_shape_frees_or_fixes_dimensions(mill, tmp_path, target):
    saved_model(tmp_path, lambda x: tf.nn.relu(x), floats(1, None))
    model = mill.convert(tmp_path, target, shapes={"": (None, 2)})
    assert model.made.signature.inputs[0].shape == (None, 2)
    assert model.run([[1, -1], [-2, 2]]).tolist() == [[1, 0], [0, 2]]


def test_a_keras_model_takes_a_new_image_size(mill, data):
    model = mill.convert(data / "image_cnn.h5", shapes={"image": (2, None, None, 3)})
    assert model.run(np.ones((2, 48, 80, 3), np.float32)).shape == (2, 10)
    assert not model.made.batchable


def test_a_text_graph_converts(mill, tmp_path):
    binary = frozen(tmp_path / "m.pb", lambda: tf.identity(placeholder(None) * 3, name="y"))
    (tmp_path / "m.txt").write_text(
        text_format.MessageToString(v1.GraphDef.FromString(binary.read_bytes()))
    )
    assert mill.convert(tmp_path / "m.txt").run({"x": [2.0]})["y"].tolist() == [6]


def test_a_bare_graph_gives_every_output_of_its_last_node(mill, tmp_path):
    source = frozen(tmp_path / "m.pb", lambda: tf.math.top_k(placeholder(None, 3), name="top"))
    outputs = mill.convert(source).run({"x": [[1.0, 5.0, 2.0]]})
    assert {name: array.item() for name, array in outputs.items()} == {"top": 5, "top:1": 1}
