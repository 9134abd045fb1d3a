"""ONNX's .pb tensors and test_data_set folders."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import failure, save_model, tinforge
from onnx import helper, numpy_helper

DIFFERENCE = "g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"


def save(path, values, name=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(np.array(values, "f4"), name), path)
    return path


def result(*files):
    tinforge("run", save_model(DIFFERENCE), "--load-inputs", *files, "--save-outputs", "y.npy")
    return np.load("y.npy").tolist()


def test_tensors_go_by_name_then_by_number_then_in_order():
    assert result(save("first.pb", [1], "b"), save("second.PB", [5], "a")) == [4]
    assert result(save("input_1.pb", [1], "other"), save("input_0.pb", [7])) == [6]
    assert result(save("p.pb", [9]), save("q.pb", [1])) == [8]


def test_data_may_be_a_list_of_numbers():
    onnx.save_tensor(helper.make_tensor("a", onnx.TensorProto.FLOAT, [2], [3, 4]), "a.pb")
    assert result("a.pb", save("b.pb", [1, 1], "b")) == [2, 3]
    assert "[3. 4.]" in tinforge("inspect", "data", "a.pb", "-s").stdout


def test_a_folder_gives_inputs_and_the_outputs_to_compare_with():
    for number in (0, 2, 10):
        for name, value in {
            "input_0": 3 * number,
            "input_1": number,
            "output_0": 2 * number,
        }.items():
            save(f"case/test_data_set_{number}/{name}.pb", [value])
    model = save_model(DIFFERENCE, "case/model.onnx")
    text = tinforge("run", model, "--load-inputs", "case", "--load-outputs", "case").stdout
    assert text.count("PASSED") == 3
    one, other = "case/test_data_set_2", "case/test_data_set_10"
    tinforge("run", model, "--load-inputs", one, "--load-outputs", one)
    tinforge("run", model, "--load-inputs", one, "--load-outputs", other, code=1)
    failure("run", model, "--load-inputs", "case", "--save-outputs", f"{one}/input_0.pb")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "8 bytes"),
        ({"dims": [1 << 40], "float_data": [1]}, "bad.pb"),
        ({"dims": [-1]}, "bad.pb"),
        ({"data_location": onnx.TensorProto.EXTERNAL}, "another file"),
    ],
)
def test_a_bad_tensor_is_refused(fields, cause):
    Path("bad.pb").write_bytes(onnx.TensorProto(data_type=1, **fields).SerializeToString())
    assert cause in failure("inspect", "data", "bad.pb")


def test_a_model_is_no_tensor():
    Path(save_model(DIFFERENCE)).rename("model.pb")
    assert "not one of ONNX's tensors" in failure("inspect", "data", "model.pb")
