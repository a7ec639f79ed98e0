"""Models for tests and benchmarks, with seeded weights that behave like trained ones."""

import numpy as np


def lstm(keras):
    """A sentiment classifier whose token ids are floats, as Keras makes them by default."""
    tokens = keras.Input((40,), name="tokens")
    embedded = keras.layers.Embedding(12_000, 32)(tokens)
    scores = keras.layers.Dense(3, "softmax", name="sentiment")(keras.layers.LSTM(64)(embedded))
    return keras.Model(tokens, scores)


def mobilenet_v2(keras):
    return with_real_statistics(keras, keras.applications.MobileNetV2(weights=None))


def resnet50(keras):
    return with_real_statistics(keras, keras.applications.ResNet50(weights=None))


def with_real_statistics(keras, model):
    """Fit batch normalization to data. Untrained, it lets activations vanish or explode."""
    layers = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    generator = np.random.default_rng(0)
    for layer in layers:
        layer.momentum = 0.0
        # Scales below one keep a deep random network from amplifying every rounding error.
        layer.gamma.assign(generator.uniform(0.3, 0.7, layer.gamma.shape))
        layer.beta.assign(generator.uniform(0, 1, layer.beta.shape))
    model(generator.standard_normal((4, *model.input_shape[1:]), np.float32), training=True)
    return model
