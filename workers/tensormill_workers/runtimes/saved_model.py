"""SavedModels that Tensormill wrote, on TensorFlow."""

from pathlib import Path

import tensorflow as tf

from tensormill_workers.runtimes.tf_session import SessionRuntime, new_session

SIGNATURE = "serving_default"


def load(path: Path, threads: int) -> SessionRuntime:
    session = new_session(tf.Graph(), threads, optimize=True)
    with session.graph.as_default():
        meta = tf.compat.v1.saved_model.load(session, [tf.saved_model.SERVING], str(path))
    signature = meta.signature_def[SIGNATURE]
    inputs, outputs = (
        {name: side[name].name for name in sorted(side)}
        for side in (signature.inputs, signature.outputs)
    )
    return SessionRuntime(session, inputs, outputs)
