"""The steps that the conversion benchmark runs in fresh processes."""

import sys
from pathlib import Path


def make(name, folder, count):
    """Save a model several times, with different weights so that no cache can know it."""
    import keras

    import model_zoo

    keras.utils.set_random_seed(0)
    model = getattr(model_zoo, name)(keras)
    for copy in range(int(count)):
        model.weights[-1].assign_add(keras.random.normal(model.weights[-1].shape, stddev=0.01))
        model.export(f"{folder}/{name}-{copy}", verbose=False)


def tflite(source, target):
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(source)
    if "lstm" in source:
        # With built-in ops alone, the stock converter refuses a free batch size.
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    Path(target).write_bytes(converter.convert())


def frozen(source, target):
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(source)
    function = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    Path(target).write_bytes(function.graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
