"""Inputs that the guard never saw, and that a lower precision cannot hold."""

import numpy as np
import pytest
from harness import failure, random_floats, save_model

import tinforge


@pytest.fixture(autouse=True)
def model():
    text = """g (float[n,64] x) => (float[n,64] y) {
        ["first"] h = MatMul(x, a)
        ["relu"] r = Relu(h)
        ["second"] y = MatMul(r, b)
    }"""
    save_model(text, weights={"a": random_floats(64, 64), "b": random_floats(64, 64, seed=1) / 64})


def test_an_overflow_names_the_layer_and_its_remedy_works():
    large = {"x": 4e4 + random_floats(4, 64)}
    engine = tinforge.open_engine("model.onnx", precision="fp16")
    with pytest.raises(tinforge.InputError, match=r"overflow.*'first'.*guard_inputs"):
        engine.run(large)
    assert np.isfinite(engine.run({"x": random_floats(4, 64)})["y"]).all()

    mended = tinforge.open_engine("model.onnx", precision="fp16", guard_inputs=[large])
    exact = tinforge.open_engine("model.onnx").run(large)["y"]
    assert np.linalg.norm(mended.run(large)["y"] - exact) < 0.01 * np.linalg.norm(exact)


def test_a_nan_is_no_overflow():
    x = random_floats(2, 64)
    x[1, 5] = np.nan
    y = tinforge.open_engine("model.onnx", precision="fp16").run({"x": x})["y"]
    assert np.isfinite(y[0]).all()
    assert np.isnan(y[1]).all()


@pytest.mark.parametrize("quantization", ["int8", "fp8"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_eight_bits_swallow_nothing(quantization, value):
    x = random_floats(32, 64)
    engine = tinforge.open_engine(
        "model.onnx", quantization=quantization, calibration_data=[{"x": x}]
    )
    engine.save("model.engine")
    x[3, 7] = value
    np.savez("inputs.npz", x=x)
    message = failure("run", "model.engine", "--load-inputs", "inputs.npz", "--validate")
    assert "a NaN or an infinity has reached node 'first'" in message
