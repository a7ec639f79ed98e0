"""The model and settings that every peer serves. Tensors travel as raw float32 bytes."""

import os

import numpy as np
import onnxruntime

PORT = int(os.environ.get("PORT", 0))
WORKERS = int(os.environ["WORKERS"])
BATCH = int(os.environ["BATCH"])


class Model:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["THREADS"])
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
        [spec] = self.session.get_inputs()
        self.name, self.shape = spec.name, spec.shape[1:]

    def __call__(self, bodies):
        batch = np.frombuffer(b"".join(bodies), np.float32).reshape(-1, *self.shape)
        return [row.tobytes() for row in self.session.run(None, {self.name: batch})[0]]
