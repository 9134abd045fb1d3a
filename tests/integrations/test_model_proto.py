"""`open_engine` on the objects of other packages, where PyTorch is not needed."""

import onnx
import pytest
from harness import dense_model, random_floats

import tinforge


def test_a_model_proto_opens_like_its_file():
    weight, x = dense_model(), random_floats(3, 64)
    engine = tinforge.open_engine(onnx.load("model.onnx"), threads=1)
    assert engine.run({"x": x})["y"] == pytest.approx((x @ weight).clip(0), abs=1e-4)


def test_example_inputs_are_only_for_modules():
    with pytest.raises(tinforge.InputError, match=r"is for a torch\.nn\.Module, not str"):
        tinforge.open_engine("model.onnx", example_inputs=[1])
