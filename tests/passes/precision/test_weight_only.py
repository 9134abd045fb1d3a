"""Weights that are quantised alone stay packed in memory."""

import numpy as np
import pytest
from harness import random_floats
from onnx import TensorProto, helper, numpy_helper

import tinforge

DEPTH, COLUMNS = 320, 192
RANGES = {"INT8": (-128, 128), "UINT8": (0, 256), "INT4": (-8, 8), "UINT4": (0, 16)}


def check(nodes, initializers, weights, bits, depth=DEPTH):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy"]
    ports[0] = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "length", depth])
    graph = helper.make_graph(nodes, "g", ports[:1], ports[1:], initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    engine = tinforge.open_engine(
        helper.make_model(graph, opset_imports=opsets).SerializeToString()
    )
    for shape in [(1, 1, depth), (3, 50, depth)]:
        x = random_floats(*shape)
        expected = x.astype(np.float64) @ weights
        error = np.linalg.norm(engine.run({"x": x})["y"] - expected) / np.linalg.norm(expected)
        assert error < 1e-5
    assert engine.info.weight_bytes * 8 / weights.size < bits + 0.5


def test_bitsandbytes_weights_stay_in_4_bits():
    values = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
    codes = np.random.default_rng(0).integers(0, 16, COLUMNS * DEPTH, np.uint8)
    scales = random_floats(codes.size // 64)
    initializers = [
        numpy_helper.from_array(codes[::2] << 4 | codes[1::2], "codes"),
        numpy_helper.from_array(scales, "scales"),
    ]
    sizes = {"K": DEPTH, "N": COLUMNS, "block_size": 64, "quant_type": 0}
    node = helper.make_node(
        "MatMulBnb4", ["x", "codes", "scales"], ["y"], domain="com.microsoft", **sizes
    )
    weights = np.concatenate([values, -values])[codes] * scales.repeat(64)
    check([node], initializers, weights.reshape(COLUMNS, DEPTH).T, 4 + 0.5)


@pytest.mark.parametrize("lowest", [-16, -8, 0])
def test_weights_from_a_table_take_negative_indices(lowest):
    table = random_floats(16)
    codes = np.random.default_rng(0).integers(lowest, lowest + 16, (DEPTH, COLUMNS), np.int8)
    arrays = {"table": table, "codes": codes, "scales": random_floats(COLUMNS)}
    nodes = [
        helper.make_node("Cast", ["codes"], ["indices"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "indices"], ["levels"]),
        helper.make_node("Mul", ["levels", "scales"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    initializers = [numpy_helper.from_array(one, name) for name, one in arrays.items()]
    check(nodes, initializers, table[codes] * arrays["scales"], 32)


def test_float4_weights_stay_in_bytes():
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    random = np.random.default_rng(0)
    codes = random.choice([*values, *-values], (DEPTH, COLUMNS))
    scales = random_floats(DEPTH // 32, COLUMNS)
    initializers = [
        numpy_helper.from_array(scales, "scales"),
        helper.make_tensor("codes", TensorProto.FLOAT4E2M1, codes.shape, codes.ravel()),
    ]
    nodes = [
        helper.make_node("DequantizeLinear", ["codes", "scales"], ["w"], axis=0, block_size=32),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    check(nodes, initializers, codes * scales.repeat(32, 0), 8 + 1)


@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize(
    ("depth", "block", "is_transposed"), [(320, 0, False), (320, 32, True), (304, 64, False)]
)
def test_dequantize_linear(kind, depth, block, is_transposed):
    random = np.random.default_rng(0)
    blocks = -(-depth // block) if block else 1
    codes = random.integers(*RANGES[kind], (depth, COLUMNS))
    zeros = random.integers(*RANGES[kind], (blocks, COLUMNS))
    scales = random_floats(blocks, COLUMNS)
    rows = np.arange(depth) // (block or depth)
    weights = (codes - zeros[rows]) * scales[rows]
    if not block:
        zeros, scales = zeros[0], scales[0]
    if is_transposed:
        codes, zeros, scales = codes.T, zeros.T, scales.T
    initializers = [numpy_helper.from_array(scales, "scales")] + [
        helper.make_tensor(name, getattr(TensorProto, kind), one.shape, one.ravel())
        for name, one in [("codes", codes), ("zeros", zeros)]
    ]
    axis = int(is_transposed) if block else 1
    nodes = [
        helper.make_node(
            "DequantizeLinear", ["codes", "scales", "zeros"], ["d"], axis=axis, block_size=block
        ),
        helper.make_node("Transpose" if is_transposed else "Identity", ["d"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    parameter_bits = 64 / np.gcd(depth, block)
    check(nodes, initializers, weights, int(kind[-1]) + parameter_bits, depth)


def test_matmul_n_bits():
    codes = np.random.default_rng(0).integers(0, 16, (COLUMNS, DEPTH // 32, 32), np.uint8)
    scales = random_floats(COLUMNS, DEPTH // 32, 1)
    weights = ((codes - 8.0) * scales).reshape(COLUMNS, DEPTH).T
    initializers = [
        numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, "codes"),
        numpy_helper.from_array(scales.ravel(), "scales"),
    ]
    sizes = {"K": DEPTH, "N": COLUMNS, "bits": 4, "block_size": 32}
    node = helper.make_node(
        "MatMulNBits", ["x", "codes", "scales"], ["y"], domain="com.microsoft", **sizes
    )
    check([node], initializers, weights, 4 + 1)
