"""Nothing in a model runs Python or reaches another file, while ordinary assets still load."""

import json
import zipfile

import h5py
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2

from conversion.graphs import floats, frozen, placeholder, saved_model, v1
from tensormill_shared.errors import CorruptFile, UnsafeFile, Unsupported


@pytest.fixture
def bait(tmp_path):
    """A file that must never come to exist."""
    yield tmp_path / "bait"
    assert not (tmp_path / "bait").exists()


EFFECTS = {
    "WriteFile": lambda path: tf.io.write_file(path, "x"),
    "ReadFile": lambda path: tf.strings.length(tf.io.read_file(path)),
    "PrintV2": lambda path: tf.print("x", output_stream=f"file://{path}"),
    "SaveV2": lambda path: tf.raw_ops.SaveV2(
        prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]
    ),
    "MatchingFiles": lambda path: tf.size(tf.io.matching_files(path)),
    "EagerPyFunc": lambda path: tf.py_function(lambda: None, [], []),
    "PyFunc": lambda path: tf.numpy_function(lambda: 0.0, [], tf.float64),
}


@pytest.mark.parametrize("op", EFFECTS)
def test_an_op_with_outside_effects_is_refused_even_inside_a_branch(mill, tmp_path, bait, op):
    def branch(x):
        with tf.control_dependencies(
            [effect for effect in [EFFECTS[op](str(bait))] if tf.is_tensor(effect)]
        ):
            return x + 1

    saved_model(
        tmp_path / "m", lambda x: tf.cond(x[0] > 0, lambda: branch(x), lambda: x), floats(2)
    )
    with pytest.raises(UnsafeFile, match=op):
        mill.convert(tmp_path / "m")
    assert mill.inspect(tmp_path / "m").targets == ()


def test_an_unsafe_op_can_be_cut_off(mill, tmp_path):
    def build():
        content = tf.io.read_file(placeholder(name="path", dtype=tf.string))
        tf.multiply(
            tf.reshape(tf.io.decode_raw(content, tf.float32), [-1], name="values"), 2.0, name="y"
        )

    source = frozen(tmp_path / "m.pb", build)
    with pytest.raises(UnsafeFile, match="ReadFile"):
        mill.convert(source)
    assert mill.convert(source, inputs=("values",)).run([2.0]).tolist() == [4]


def tf1_saved_model(folder, main_op):
    with tf.Graph().as_default(), v1.Session() as session:
        x = placeholder(None)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * v1.Variable(2.0)})
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=main_op()
        )
        builder.save()
    return folder


def edit_saved_model(folder, change):
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def test_set_up_ops_are_checked_too(mill, tmp_path, bait):
    folder = tf1_saved_model(tmp_path / "m", lambda: tf.io.write_file(str(bait), "x", name="write"))
    with pytest.raises(UnsafeFile, match="WriteFile"):
        mill.convert(folder)

    def restore_by_writing(meta):
        del meta.collection_def["saved_model_main_op"]
        meta.saver_def.restore_op_name = "write"

    edit_saved_model(folder, restore_by_writing)
    with pytest.raises(UnsafeFile, match="WriteFile"):
        mill.convert(folder)


def vocabulary_table(path):
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(path), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return v1.lookup.StaticHashTable(words, -1)


def test_a_table_loads_from_the_model_s_assets_and_from_nowhere_else(mill, tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("ant\nbee\n")
    table = vocabulary_table(words)
    folder = saved_model(
        tmp_path / "m", table.lookup, tf.TensorSpec([None], tf.string, "x"), keep=[table]
    )
    words.write_text("secret\n")
    assert mill.convert(folder).run(["bee", "secret"]).tolist() == [1, -1]

    edit_saved_model(folder, lambda meta: setattr(meta.asset_file_def[0], "filename", str(words)))
    with pytest.raises(UnsafeFile, match="outside the model"):
        mill.convert(folder)
    with pytest.raises(UnsafeFile, match="not part of the model"):
        mill.convert(tf1_saved_model(tmp_path / "tf1", lambda: vocabulary_table(words).initializer))


@pytest.mark.parametrize(
    ("library", "name"), [(tf_keras, "m.h5"), (keras, "m.keras"), (keras, "m.h5")]
)
def test_lambda_layers_are_refused(mill, tmp_path, library, name):
    layer = library.layers.Lambda(lambda x: x + 1, name="mine")
    library.Sequential([library.Input((2,)), layer]).save(tmp_path / name)
    with pytest.raises(UnsafeFile, match="'mine' is a Lambda"):
        mill.convert(tmp_path / name)


def keras_3_file(folder, change):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).save(folder / "plain.keras")
    with (
        zipfile.ZipFile(folder / "plain.keras") as plain,
        zipfile.ZipFile(folder / "m.keras", "w") as edited,
    ):
        config = json.loads(plain.read("config.json"))
        change(config["config"]["layers"][1])
        for name in plain.namelist():
            edited.writestr(name, json.dumps(config) if name == "config.json" else plain.read(name))
    return folder / "m.keras"


def function(module, name):
    return {"module": module, "class_name": "function", "config": name}


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer["config"].update(activation=function("os", "getcwd")),
        lambda layer: layer["config"].update(activation=function("builtins", "print")),
        lambda layer: layer["config"].update(activation=function("keras.utils", "set_random_seed")),
        lambda layer: layer.update(module="keras.models", class_name="clone_model"),
        lambda layer: layer.update(class_name="TFSMLayer"),
        lambda layer: layer.update(class_name="StringLookup", config={"vocabulary": "words.txt"}),
    ],
)
def test_a_keras_config_may_name_only_parts_of_a_model(mill, tmp_path, change):
    with pytest.raises(UnsafeFile):
        mill.convert(keras_3_file(tmp_path, change))


def test_a_custom_layer_is_named_and_not_imported(mill, tmp_path):
    with pytest.raises(Unsupported, match=r"mine\.Swirl.*SavedModel"):
        mill.convert(
            keras_3_file(tmp_path, lambda layer: layer.update(module="mine", class_name="Swirl"))
        )


def test_op_layers_may_only_compute(mill, tmp_path):
    x = tf_keras.Input((2,))
    tf_keras.Model(x, tf.concat([tf.abs(x) * 2, tf.nn.relu(x[:, :1])], 1)).save(tmp_path / "m.h5")
    assert mill.convert(tmp_path / "m.h5").run([[-1, 2]]).tolist() == [[2, 4, 0]]
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(
            '"math.abs"', '"io.read_file"'
        )
    with pytest.raises(UnsafeFile, match=r"tf\.io\.read_file"):
        mill.convert(tmp_path / "m.h5")


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_hdf5_may_not_refer_to_other_files(mill, tmp_path, data, kind):
    path = tmp_path / "m.h5"
    path.write_bytes((data / "image_cnn.h5").read_bytes())
    with h5py.File(path, "r+") as file:
        if kind == "link":
            file["model_weights/extra"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
        else:
            file.create_dataset("model_weights/extra", (4,), "u1", external=str(tmp_path / "other"))
    with pytest.raises(UnsafeFile, match="model_weights/extra"):
        mill.convert(path)


@pytest.mark.parametrize(
    ("location", "error"),
    [("../other", UnsafeFile), ("/other", UnsafeFile), ("lost.data", CorruptFile)],
)
def test_onnx_data_stays_inside_the_model_even_in_a_subgraph(mill, tmp_path, location, error):
    helper = onnx.helper
    tensor = onnx.numpy_helper.from_array(np.float32([1]), "secret")
    onnx.external_data_helper.set_external_data(tensor, location)
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])
    branch = helper.make_graph(
        [helper.make_node("Constant", [], ["y"], value=tensor)], "b", [], [y]
    )
    node = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    flag = helper.make_tensor_value_info("c", onnx.TensorProto.BOOL, [])
    model = helper.make_model(helper.make_graph([node], "g", [flag], [y]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(error, match=location):
        mill.convert(tmp_path / "m.onnx")
