"""Models that old TensorFlow releases and other people wrote give their recorded answers."""

import json

import numpy as np
import onnx
import pytest

from conversion.format_table import OWN, PUBLIC, recorded
from conversion.harness import ALL_TARGETS
from tensormill_shared.errors import BadRequest, Unsupported

STATEFUL = "mnist_train_step.zip"
# The larger graphs take seconds each, so they go to the targets that rewrite them most.
FEWER_TARGETS = {"unet_nchw.pb": ["tflite"], "traffic/ssd7_traffic.pb": ["onnx"], STATEFUL: []}


@pytest.mark.parametrize(
    ("name", "target"), [(name, t) for name in OWN for t in FEWER_TARGETS.get(name, ALL_TARGETS)]
)
def test_a_model_converts_with_no_options(mill, data, name, target):
    model = mill.convert(data / name, target)
    assert recorded(model, data / name) < 1e-4
    assert model.made.batchable


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, t) for name in PUBLIC for t in FEWER_TARGETS.get(name, ["onnx", "tflite"])],
)
def test_a_public_model_converts_with_no_options(mill, public, name, target):
    # The quantized file is compared with its float original, and its levels are 1/256 apart.
    limit = 2 / 256 if "quant" in name else 1e-4
    assert PUBLIC[name](mill.convert(public / name, target), public / name) < limit


def test_a_gpu_layout_becomes_clean_onnx(mill, data):
    model = mill.convert(data / "unet_nchw.pb")
    assert recorded(model, data / "unet_nchw.pb") < 1e-4
    assert str(model.made.signature.outputs[0]) == "sigmoid/Sigmoid: float32 [?, 320, 480, 1]"
    onnx.checker.check_model(model.path, full_check=True)
    assert [node.op_type for node in onnx.load(model.path).graph.node].count("Transpose") == 1


def test_chained_training_steps_match_tensorflow(mill, data):
    model = mill.convert(data / STATEFUL, "stablehlo")
    saved = np.load(data / "mnist_train_step.expected.npz")
    batch = {"inputs": saved["input.inputs"], "targets": saved["input.targets"]}

    state, losses = {}, []
    with model.load() as runtime:
        for _ in range(3):
            state = dict(runtime.infer(batch | state))
            losses.append(state.pop("output_0"))
        assert runtime.infer(batch)["output_0"] == losses[0]

    np.testing.assert_allclose(losses, saved["losses"], rtol=1e-5)
    np.testing.assert_allclose(state["dense_1/bias"], saved["last_bias_after_3_steps"], atol=1e-7)
    assert not model.made.batchable
    assert "mhlo." not in model.path.read_text().replace("stablehlo.", "")
    graph = json.loads(model.path.with_suffix(".graph.json").read_text())
    assert "stablehlo.convolution" in {op["name"] for op in graph["functions"][0]["operations"]}
    assert {tensor["attributes"]["sym_name"] for tensor in graph["operations"]} == state.keys()


@pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target != "stablehlo"])
def test_a_stateful_model_is_refused_elsewhere(mill, data, target):
    with pytest.raises(Unsupported, match=r"stateful.*conv2d/kernel.*stablehlo"):
        mill.convert(data / STATEFUL, target)


def test_a_tf1_counter_carries_its_state(mill, public):
    counter = public / "tf_serving" / "counter"
    with pytest.raises(BadRequest, match="incr_counter_by"):
        mill.convert(counter)
    model = mill.convert(counter, "stablehlo", signature="incr_counter_by")
    assert model.run({"delta": 3.0, "counter": 4.0}) == {"output": 7, "counter": 7}
    assert mill.convert(counter, signature="get_counter").run({}) == {"output": 0}
