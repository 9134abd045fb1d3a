"""Runs the command from outside, and makes small models for it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parent.parent
TINFORGE = Path(os.environ.get("TINFORGE_BINARY", ROOT / "build/bin/tinforge"))


def tinforge(*arguments, code=0, env=None, **options):
    command = [TINFORGE, *map(str, arguments)]
    environment = os.environ | (env or {})
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=environment, **options
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result


def report(*arguments, **options):
    return json.loads(tinforge(*arguments, "--json", **options).stdout)


def failure(*arguments, code=1, **options):
    """The one message of a command that must fail."""
    result = tinforge(*arguments, code=code, **options)
    assert result.stdout == ""
    assert result.stderr.count("tinforge: ") == 1, result.stderr
    return result.stderr


def outputs(model, inputs, *arguments, **options):
    np.savez("inputs.npz", **inputs)
    files = ["--load-inputs", "inputs.npz", "--save-outputs", "outputs.npz"]
    tinforge("run", model, *files, *arguments, **options)
    return dict(np.load("outputs.npz"))


def save_model(text, path="model.onnx", weights=None, external=None):
    """Saves a graph in ONNX's text syntax, with its weights in the file `external` if given."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "my": 1]>\n{text}')
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external is not None, location=external)
    return path


def random_floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def dense_model(path="model.onnx", width=64, seed=0, external=None):
    """Saves y = relu(x w) for any batch, and returns w."""
    weight = random_floats(width, width, seed=seed)
    text = (
        f"g (float[batch,{width}] x) => (float[batch,{width}] y) {{ p = MatMul(x, w) y = Relu(p) }}"
    )
    save_model(text, path, {"w": weight}, external)
    return weight


def assert_dense(model, weight, *arguments, batch=3, **options):
    x = random_floats(batch, len(weight), seed=9)
    found = outputs(model, {"x": x}, *arguments, **options)["y"]
    np.testing.assert_allclose(found, np.maximum(x @ weight, 0), rtol=1e-4, atol=1e-3)
