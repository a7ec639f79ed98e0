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


def small_kinds(keras):
    """Return builders of one small model of each kind, for Keras 2 or Keras 3."""
    layers = keras.layers

    def chain(shape, *steps, dtype="float32"):
        x = first = keras.Input(shape, dtype=dtype, name="x")
        for step in steps:
            x = step(x)
        return keras.Model(first, layers.Activation("linear", name="y")(x))

    def masked(*steps):
        return chain((9,), layers.Embedding(50, 6, mask_zero=True), *steps, dtype="int32")

    def several_tensors():
        a, b = keras.Input((4,), name="zeta"), keras.Input((3,), dtype="int32", name="alpha")
        joined = layers.Concatenate()([a, layers.Flatten()(layers.Embedding(20, 2)(b))])
        return keras.Model([a, b], [layers.Dense(2, name=name)(joined) for name in "qzb"])

    def dicts():
        a, b = keras.Input((4,), name="left"), keras.Input((4,), name="right")
        outputs = {"sum": layers.Add()([a, b]), "score": layers.Dense(1, "sigmoid")(b)}
        return keras.Model({"right": b, "left": a}, outputs)

    def attention():
        x = keras.Input((None, 8), name="x")
        attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
        normalized = layers.LayerNormalization()(layers.Add()([x, attended]))
        return keras.Model(x, layers.Dense(5, "gelu", name="y")(normalized))

    def free_size_unet():
        x = keras.Input((None, None, 3), name="x")
        skip = layers.Conv2D(4, 3, padding="same", activation="swish")(x)
        low = layers.SeparableConv2D(8, 3, padding="same", dilation_rate=2)(
            layers.MaxPool2D()(skip)
        )
        up = [layers.Conv2DTranspose(4, 3, 2, "same")(low), skip]
        up += [layers.UpSampling2D(interpolation=how)(low) for how in ("nearest", "bilinear")]
        return keras.Model(x, layers.Conv2D(2, 1, name="y")(layers.Concatenate()(up)))

    return {
        "gru": lambda: chain(
            (7, 3), layers.GRU(5, return_sequences=True), layers.GRU(4, reset_after=False)
        ),
        "bidirectional": lambda: chain(
            (None, 3),
            layers.Bidirectional(layers.LSTM(5, return_sequences=True)),
            layers.SimpleRNN(3),
        ),
        "masked_lstm": lambda: masked(
            layers.Bidirectional(layers.LSTM(5, return_sequences=True)), layers.LSTM(3)
        ),
        "masked_gru": lambda: masked(layers.Bidirectional(layers.GRU(5)), layers.Dense(2)),
        "several_tensors": several_tensors,
        "dicts": dicts,
        "attention": attention,
        "free_size_unet": free_size_unet,
        "preprocessing": lambda: chain(
            (20, 24, 3),
            layers.Resizing(16, 16),
            layers.CenterCrop(12, 12),
            layers.Rescaling(1 / 255),
            layers.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.1, 0.2, 0.3]),
            layers.Conv2D(4, 3),
            layers.Dropout(0.5),
            dtype="uint8",
        ),
        "integer_lookup": lambda: chain(
            (3,),
            layers.IntegerLookup(vocabulary=[1200, -36, 7, 42]),
            layers.Embedding(5, 2),
            dtype="int64",
        ),
    }
