"""Writes small TensorFlow models from plain functions."""

import tensorflow as tf

v1 = tf.compat.v1


def saved_model(folder, function, *specs, keep=()):
    """Save `function`, with the variables and tables in `keep`, and return the folder."""
    module = tf.Module()
    module.kept = list(keep)
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.serve)
    return folder


def frozen(path, build):
    """Write the graph that `build` makes."""
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def checkpoint(folder, build, step=None):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(0)
        build()
        session.run(v1.global_variables_initializer())
        folder.mkdir(exist_ok=True)
        v1.train.Saver().save(session, str(folder / "model"), global_step=step)
    return folder


def floats(*shape, name="x"):
    return tf.TensorSpec(shape, tf.float32, name)


def placeholder(*shape, name="x", dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)
