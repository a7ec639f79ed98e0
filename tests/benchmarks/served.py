"""The models that the inference benchmarks serve."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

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


def unet(keras):
    """A U-Net on an EfficientNet-B2 encoder, at 320x480."""
    layers = keras.layers
    encoder = keras.applications.EfficientNetB2(False, None, input_shape=(320, 480, 3))
    features = encoder.output
    for width, block in zip((256, 128, 64, 32, 16), ("6a", "4a", "3a", "2a", None), strict=True):
        features = layers.UpSampling2D()(features)
        if block:
            skip = encoder.get_layer(f"block{block}_expand_activation").output
            features = layers.Concatenate()([features, skip])
        for _ in range(2):
            features = layers.Conv2D(width, 3, padding="same", use_bias=False)(features)
            features = layers.ReLU()(layers.BatchNormalization()(features))
    mask = layers.Conv2D(1, 3, padding="same", activation="sigmoid", name="mask")(features)
    return model_zoo.with_real_statistics(keras, keras.Model(encoder.input, mask))


def trained_resnet18(keras):
    """timm/resnet18.a1_in1k from Hugging Face, rebuilt in Keras."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    layers = keras.layers

    def filled(layer, x, *values):
        y = layer(x)
        layer.set_weights(values)
        return y

    def convolved(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        x = layers.ZeroPadding2D(len(kernel) // 2)(x)
        x = filled(layers.Conv2D(kernel.shape[3], len(kernel), stride, use_bias=False), x, kernel)
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = (weights[f"{norm}.{part}"] for part in parts)
        return filled(layers.BatchNormalization(epsilon=1e-5), x, *statistics)

    image = keras.Input((224, 224, 3), name="image")
    x = layers.ReLU()(convolved(image, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = layers.ReLU()(convolved(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = convolved(y, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = layers.ReLU()(x + y)
    head = layers.Dense(1000, "softmax", name="classes")
    pooled = layers.GlobalAveragePooling2D()(x)
    return keras.Model(image, filled(head, pooled, weights["fc.weight"].T, weights["fc.bias"]))


MODELS = {
    "Small CNN": small_cnn,
    "LSTM": model_zoo.lstm,
    "MobileNetV2": model_zoo.mobilenet_v2,
    "ResNet50": model_zoo.resnet50,
    "EfficientNet-B2 U-Net": unet,
    "ResNet18, trained": trained_resnet18,
}


def build(title, work, *stock):
    """Return the model's Keras file, and write stock tf2onnx's conversion to any path `stock`."""
    source = work / f"{MODELS[title].__name__}.keras"
    # In a process of its own, so that TensorFlow's threads are gone before the timing starts.
    command = [sys.executable, "-m", __name__, title, source, *stock]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stderr[-2000:]
    return source


def prepare(mill, title, work):
    """Return the converted model, and its ONNX file for the peers."""
    source = build(title, work)
    model = mill.convert(source, name=source.stem).result()
    return model, model.download(work)


def random_rows(model_title, shape, count):
    generator = np.random.default_rng(0)
    if model_title == "LSTM":
        return generator.integers(0, 12_000, (count, *shape)).astype(np.float32)
    # The distribution that the models' batch statistics were fitted to.
    return generator.standard_normal((count, *shape), np.float32)


if __name__ == "__main__":
    import keras

    keras.utils.set_random_seed(0)
    (built := MODELS[sys.argv[1]](keras)).save(sys.argv[2])
    for path in sys.argv[3:]:
        with tempfile.TemporaryDirectory() as saved:
            built.export(saved, verbose=False)
            stock = ["-m", "tf2onnx.convert", "--saved-model", saved, "--output", path]
            subprocess.run([sys.executable, *stock], check=True)
