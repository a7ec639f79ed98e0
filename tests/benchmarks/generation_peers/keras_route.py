"""Usage: keras_route.py WEIGHTS.npz HEADS FOLDER. Rebuilds the GPT in Keras and saves it."""

import sys

import numpy as np
import tensorflow as tf
import tf_keras as keras

weights, heads = np.load(sys.argv[1]), int(sys.argv[2])
width = weights["token_embd.weight"].shape[1]


def applied(layer, name, x):
    y = layer(x)
    layer.set_weights([weights[f"{name}.weight"].T, weights[f"{name}.bias"]])
    return y


def dense(name, x):
    return applied(keras.layers.Dense(len(weights[f"{name}.bias"])), name, x)


def norm(name, x):
    return applied(keras.layers.LayerNormalization(epsilon=1e-5), name, x)


class Embedding(keras.layers.Layer):
    def build(self, shape):
        self.tokens = tf.Variable(weights["token_embd.weight"])
        self.positions = tf.Variable(weights["position_embd.weight"])

    def call(self, x):
        if x.dtype.is_integer:
            return tf.gather(self.tokens, x) + self.positions[: tf.shape(x)[1]]
        return tf.matmul(x, self.tokens, transpose_b=True)


class Attention(keras.layers.Layer):
    def call(self, qkv):
        length = tf.shape(qkv)[1]
        split = tf.reshape(qkv, [-1, length, 3 * heads, width // heads])
        queries, keys, values = tf.split(tf.transpose(split, [0, 2, 1, 3]), 3, axis=1)
        future = tf.cast(tf.range(length)[:, None] < tf.range(length), tf.float32)
        scores = tf.matmul(queries, keys, transpose_b=True) * (width // heads) ** -0.5
        attended = tf.nn.softmax(scores - 1e9 * future) @ values
        return tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, length, width])


ids, embedding = keras.Input([None], dtype="int32", name="input_ids"), Embedding()
state = embedding(ids)
for block in [name.removesuffix(".ffn_up.bias") for name in weights if "ffn_up.bias" in name]:
    attended = Attention()(dense(f"{block}.attn_qkv", norm(f"{block}.attn_norm", state)))
    state += dense(f"{block}.attn_output", attended)
    inner = dense(f"{block}.ffn_up", norm(f"{block}.ffn_norm", state))
    state += dense(f"{block}.ffn_down", tf.nn.gelu(inner, approximate=True))
model = keras.Model(ids, embedding(norm("output_norm", state)))
serve = tf.function(model, input_signature=[tf.TensorSpec([None, None], tf.int32, "input_ids")])
model.save(sys.argv[3], signatures=serve, save_traces=False)
