"""Runs the trtexec dialect, and makes the models that its tests share."""

import json
import re
from pathlib import Path

import numpy as np
from harness import random_floats, save_model, tinforge

QUICK = ["--warmUp=0", "--duration=0"]


def trtexec(*arguments, **options):
    return tinforge("trtexec", *arguments, **options)


def quick(*arguments, **options):
    return trtexec(*QUICK, *arguments, **options)


def refusal(*arguments):
    """The message for arguments that are wrong."""
    result = trtexec(*arguments, code=1)
    assert "=== Model Options ===" in result.stdout and "&&&&" not in result.stdout
    return result.stderr


def failure(*arguments):
    result = quick(*arguments, code=1)
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED")
    return result.stderr


def read_json(path):
    return json.loads(Path(path).read_text())


def number_in(text, pattern):
    return float(re.search(pattern, text)[1])


def run_raw(inputs, *arguments):
    """The outputs for these inputs, by way of raw files and --exportOutput."""
    for name, array in inputs.items():
        array.tofile(f"{name}.bin")
    files = ",".join(f"{name}:{name}.bin" for name in inputs)
    quick(f"--loadInputs={files}", "--exportOutput=outputs.json", *arguments)
    return {
        entry["name"]: np.reshape(entry["values"], [int(n) for n in entry["dimensions"].split("x")])
        for entry in read_json("outputs.json")
    }


def layered_model(path="model.onnx", seed=0):
    """Saves a model whose weights are folded, merged and packed by a build, and returns them."""
    shapes = {"k": (16, 16, 3, 3), "p": (16, 16, 1, 1), "a": (16, 32), "b": (16, 32)}
    shapes |= dict.fromkeys(["scale", "shift", "mean", "spread"], (16,))
    weights = {
        name: random_floats(*shape, seed=100 * seed + i) / 4
        for i, (name, shape) in enumerate(shapes.items())
    }
    weights["spread"] = np.abs(weights["spread"]) + 0.5
    text = """g (float[1,16,16,16] x) => (float[1,16,16,32] y) {
        c = Conv<pads=[1,1,1,1]>(x, k)
        n = BatchNormalization(c, scale, shift, mean, spread)
        r = Relu(n)
        s = Conv(r, p)
        left = MatMul(s, a)
        right = MatMul(s, b)
        y = Mul(left, right)
    }"""
    save_model(text, path, weights)
    return weights
