"""Makes, reads and runs the models that the editing and debugging tools are tested on."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import random_floats, save_model, tinforge

PYTHON = {"TINFORGE_PYTHON": sys.executable}
NO_PYTHON = {"TINFORGE_PYTHON": "no-such-python"}


def run_onnx(path, **inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def edited(verb, *flags, source="model.onnx", target="new.onnx", **options):
    """The model that a surgeon's verb writes, once ONNX's checker has accepted it."""
    tinforge("surgeon", verb, source, "-o", target, *flags, **options)
    onnx.checker.check_model(target, full_check=True)
    return onnx.load(target)


def ops(model):
    return [node.op_type for node in model.graph.node]


def names(parts):
    return [part.name for part in parts]


def shape(port):
    return [size.dim_param or size.dim_value for size in port.type.tensor_type.shape.dim]


def weights(model):
    return {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}


def layers_model(path="model.onnx", external=None):
    """Saves y = tanh(relu(x v) w) + x, and returns v and w."""
    found = {"v": random_floats(32, 32, seed=1), "w": random_floats(32, 32, seed=2) / 32}
    text = """g (float[batch,32] x) => (float[batch,32] y) {
        [first] p = MatMul(x, v) [relu] r = Relu(p) [second] q = MatMul(r, w)
        [tanh] t = Tanh(q) [add] y = Add(t, x) }"""
    save_model(text, path, found, external)
    return found["v"], found["w"]


def assert_layers(path, v, w, batch=3, tolerance=1e-4):
    x = random_floats(batch, 32)
    expected = np.tanh(np.maximum(x @ v, 0) @ w) + x
    np.testing.assert_allclose(run_onnx(path, x=x)["y"], expected, atol=tolerance)


def files():
    return sorted(path.name for path in Path().iterdir() if path.name != "cache")
