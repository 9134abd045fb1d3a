"""tf2onnx, on Keras models. It needs tensorflow and tf2onnx."""

import functools

import numpy as np
import tensorflow as tf
import tf2onnx
from tensorflow.keras import Sequential, layers
from write_tool_exports import Made


def cnn():
    return Sequential(
        [
            layers.Conv2D(8, 3, strides=2, padding="same", activation="relu6"),
            layers.BatchNormalization(),
            layers.SeparableConv2D(8, 3, activation="swish"),
            layers.MaxPool2D(padding="same"),
            layers.Conv2DTranspose(4, 3, strides=2, padding="same"),
            layers.UpSampling2D(interpolation="bilinear"),
            layers.GroupNormalization(2),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5, activation="softmax"),
        ]
    )


def recurrent():
    return Sequential([layers.Bidirectional(layers.LSTM(8, return_sequences=True)), layers.GRU(8)])


def transformer():
    attention, norm = layers.MultiHeadAttention(2, 8), layers.LayerNormalization()
    dense = layers.Dense(8, activation="elu")
    return lambda x: dense(norm(x + attention(x, x, use_causal_mask=True)))


def export(make, shapes, scratch):
    tf.keras.utils.set_random_seed(0)
    model, random = make(), np.random.default_rng(0)
    feeds = [{"x": random.normal(size=shape).astype(np.float32)} for shape in shapes]
    model(tf.constant(feeds[0]["x"]))
    signature = [tf.TensorSpec([None] * (len(shapes[0]) - 1) + [shapes[0][-1]], name="x")]
    path = scratch / "model.onnx"
    tf2onnx.convert.from_function(tf.function(lambda x: model(x)), signature, output_path=str(path))
    yield Made("default", path, feeds)


SEQUENCES = (2, 5, 16), (1, 1, 16), (3, 20, 16)
MAKERS = {
    "cnn": functools.partial(export, cnn, [(2, 16, 16, 3), (1, 21, 13, 3), (1, 32, 40, 3)]),
    "recurrent": functools.partial(export, recurrent, SEQUENCES),
    "transformer": functools.partial(export, transformer, SEQUENCES),
}
