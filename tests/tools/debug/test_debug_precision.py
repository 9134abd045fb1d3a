from pathlib import Path

import numpy as np
import pytest
from harness import TINFORGE, failure, outputs, save_model, tinforge

X = np.arange(1, 17, dtype="f").reshape(1, 16)
LIMITS = ["--load-inputs", "x.npz", "--atol", "1e-4", "--rtol", "0"]


@pytest.fixture(autouse=True)
def model(isolated):
    """Six products. Only the fourth, which float16 cannot hold the weights of, is inexact."""
    given = {f"w{i}": np.roll(np.eye(16, dtype="f"), i, 0) for i in range(6)}
    given["w3"] *= np.float32(1 + 2**-12)
    given["w4"] *= 0.5
    steps = " ".join(f"[n{i}] x{i + 1} = MatMul(x{i}, w{i})" for i in range(6))
    save_model(f"g (float[1,16] x0) => (float[1,16] x6) {{ {steps} }}", weights=given)
    np.savez("x.npz", x0=X)
    marks = ["--onnx-outputs", "mark", "all", "--load-inputs", "x.npz"]
    tinforge("run", "model.onnx", "--reference", *marks, "--save-outputs", "golden.json")


def widened(*arguments):
    shown = tinforge(*arguments).stdout
    assert "To achieve acceptable accuracy" in shown, shown
    return shown.split("(float32):\n")[1].split()


def error_with(nodes):
    flags = ["--layer-precisions", *[f"{node}:fp32" for node in nodes]]
    found = outputs("model.onnx", {"x0": X}, "--fp16", "--no-guard", *flags)["x6"]
    return np.abs(found - outputs("model.onnx", {"x0": X})["x6"]).max()


def assert_fewest(nodes):
    assert error_with(nodes) <= 1e-4 < error_with(nodes[:-1])


@pytest.mark.parametrize("mode", ["bisect", "linear"])
def test_a_check_finds_the_fewest_last_nodes(mode):
    check = [
        TINFORGE,
        "run",
        "polygraphy_debug.engine",
        "--trt",
        "--load-outputs",
        "golden.json",
        *LIMITS,
    ]
    nodes = widened(
        "debug",
        "precision",
        "model.onnx",
        "--fp16",
        "--mode",
        mode,
        "--dir",
        "reverse",
        "--check",
        *check,
    )
    assert nodes == ["n5", "n4", "n3"]
    assert_fewest(nodes)
    assert not Path("polygraphy_debug.engine").exists()


def test_the_older_spelling_compares_with_saved_outputs():
    flags = ["model.onnx", "--fp16", "--golden", "golden.json", *LIMITS]
    assert widened("precision", "bisect", *flags) == ["n5", "n4", "n3"]
    assert_fewest(widened("precision", "linear", *flags, "--mode", "forward"))
    worst = widened("precision", "worst-first", *flags, "--top", "1")
    assert worst[0] == "n3"
    assert_fewest(worst)


def test_a_search_that_cannot_succeed_says_so():
    shown = tinforge("debug", "precision", "model.onnx", "--fp16", "--check", "false").stdout
    assert "Could not find a configuration" in shown
    assert "--fp16" in failure("debug", "precision", "model.onnx", "--check", "true", code=2)
