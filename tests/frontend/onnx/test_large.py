"""Models above 2 GB and tensors above 2^31 elements. They need 10 GB of memory."""

import os

import numpy as np
import onnx
import pytest
from harness import outputs, save_model

pytestmark = pytest.mark.skipif(
    "TINFORGE_TEST_LARGE" not in os.environ, reason="set TINFORGE_TEST_LARGE=1"
)

ROWS, COLUMNS = 33000, 65536
assert ROWS * COLUMNS > 2**31


def add_external(model, name, dtype, shape, offset):
    tensor = model.graph.initializer.add(name=name, data_type=dtype, dims=shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    tensor.external_data.add(key="offset", value=str(offset))
    length = int(np.prod(shape)) * onnx.helper.tensor_dtype_to_np_dtype(dtype).itemsize
    tensor.external_data.add(key="length", value=str(length))
    return length


def test_weights_past_two_gigabytes_are_read_and_multiplied():
    text = f"""g (int64[2] rows, float[1,8] x) => (uint8[2,{COLUMNS}] picked, float[1,4] y) {{
        picked = Gather(table, rows)  y = MatMul(x, w) }}"""
    model = onnx.load(save_model(text))
    end = add_external(model, "table", onnx.TensorProto.UINT8, [ROWS, COLUMNS], 0)
    add_external(model, "w", onnx.TensorProto.FLOAT, [8, 4], end)
    onnx.save(model, "model.onnx")
    last = np.arange(COLUMNS).astype(np.uint8)
    weight = np.arange(32, dtype=np.float32).reshape(8, 4)
    with open("weights.bin", "wb") as file:
        file.seek(end - COLUMNS)
        file.write(last.tobytes() + weight.tobytes())
    found = outputs("model.onnx", {"rows": np.int64([-1, 7]), "x": np.ones((1, 8), np.float32)})
    np.testing.assert_array_equal(found["picked"], [last, 0 * last])
    np.testing.assert_array_equal(found["y"], weight.sum(0, keepdims=True))


def test_a_stored_tensor_may_have_more_than_two_to_the_31_elements():
    text = f"""g (uint8[{ROWS},1] down, uint8[1,{COLUMNS}] across, int64[2] rows)
        => (uint8[2,{COLUMNS}] picked, uint8[{ROWS},1] least) <int64[1] axes = {{1}}> {{
        grid = Max(down, across)  picked = Gather(grid, rows)  least = ReduceMin(grid, axes) }}"""
    down = (np.arange(ROWS) % 251).astype(np.uint8)[:, None]
    across = (np.arange(COLUMNS) % 241).astype(np.uint8)[None]
    found = outputs(save_model(text), {"down": down, "across": across, "rows": np.int64([-1, 3])})
    np.testing.assert_array_equal(found["picked"], np.maximum(down[[-1, 3]], across))
    np.testing.assert_array_equal(found["least"], down)


def test_a_product_may_have_more_than_two_to_the_31_elements():
    text = f"""g (float[{ROWS},2] a, float[2,{COLUMNS}] b, int64[2] rows)
        => (float[2,{COLUMNS}] y) {{ whole = MatMul(a, b)  y = Gather(whole, rows) }}"""
    a = np.float32(np.arange(2 * ROWS).reshape(ROWS, 2) % 13)
    b = np.float32(np.arange(2 * COLUMNS).reshape(2, COLUMNS) % 11)
    found = outputs(save_model(text), {"a": a, "b": b, "rows": np.int64([-1, 0])})["y"]
    np.testing.assert_array_equal(found, a[[-1, 0]] @ b)
