"""The models that the inference benchmarks serve."""

import subprocess
import sys
from pathlib import Path

import model_zoo


def small_cnn(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((32, 32, 3), name="image"),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Conv2D(64, 3, strides=2, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(10, activation="softmax"),
        ]
    )


MODELS = {"Small CNN": small_cnn, "MobileNetV2": model_zoo.mobilenet_v2}


def prepare(mill, title, work):
    """Return the converted model, and its ONNX file for the peers."""
    source = work / f"{MODELS[title].__name__}.keras"
    # In a process of its own, so that TensorFlow's threads are gone before the timing starts.
    command = [sys.executable, "-m", __name__, title, source]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[1])
    model = mill.convert(source, name=source.stem).result()
    return model, model.download(work)


if __name__ == "__main__":
    import keras

    keras.utils.set_random_seed(0)
    MODELS[sys.argv[1]](keras).save(sys.argv[2])
