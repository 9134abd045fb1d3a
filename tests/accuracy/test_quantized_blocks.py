"""Residual and attention blocks in 8 bits, whose roundings a GPU joins to other layers."""

import numpy as np
import pytest
from harness import outputs, random_floats, report, save_model
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RESIDUAL = """g (float[n,3,16,16] x) => (float[n,32,8,8] y) {
    [s] stem = Conv<pads=[1,1,1,1]>(x, ws)  rs = Relu(stem)
    p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(rs)
    [a] a = Conv<pads=[1,1,1,1]>(p, wa, ba)  [b] b = Conv(p, wb)  ab = Add(a, b)  r = Relu(ab)
    [c] c = Conv<pads=[1,1,1,1]>(r, wc)  rc = Add(c, r)  z = Relu(rc)  [d] y = Conv(z, wd) }"""
RESIDUAL_SHAPES = {"ws": (16, 3, 3, 3), "wa": (32, 16, 3, 3), "wb": (32, 16, 1, 1), "ba": (32,)}
RESIDUAL_SHAPES |= {"wc": (32, 32, 3, 3), "wd": (32, 32, 1, 1)}

ENCODER = """g (float[n,10,32] x) => (float[n,10,32] y)
    <int64[4] split = {0,0,2,16}, int64[3] whole = {0,0,32}> {
    e = LayerNormalization(x, gain)  [q] q = MatMul(e, wq)  h = Reshape(q, split)
    v = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)
    s = MatMul(v, k)  w = Softmax(s)  m = MatMul(w, v)
    t = Transpose<perm=[0,2,1,3]>(m)  u = Reshape(t, whole)
    [o] o = MatMul(u, wo)  r = Add(o, e)  f = LayerNormalization(r, gain)
    [a] a = MatMul(f, wa)  g = Gelu(a)  [b] b = MatMul(g, wb)  y = Add(b, f) }"""
ENCODER_SHAPES = {"gain": (32,), "wq": (32, 32), "wo": (32, 32), "wa": (32, 48), "wb": (48, 32)}

BLOCKS = {
    "residual": (RESIDUAL, RESIDUAL_SHAPES, (8, 3, 16, 16)),
    "encoder": (ENCODER, ENCODER_SHAPES, (16, 10, 32)),
}


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("flags", [["--int8"], ["--int8", "--fp16"], ["--fp8", "--fp16"]], ids=str)
def test_a_block_is_close_to_float32(block, flags):
    text, shapes, shape = BLOCKS[block]
    weights = {
        name: random_floats(*one, seed=seed) / np.float32(np.prod(one[1:]) ** 0.5)
        for seed, (name, one) in enumerate(shapes.items())
    }
    model = save_model(text, weights=weights)
    np.savez("data.npz", x=random_floats(*shape, seed=20))
    built = report("build", model, *flags, "--load-inputs", "data.npz", "-o", "narrow.engine")
    feed = {"x": random_floats(*shape, seed=20)[:3] * np.float32(0.9)}
    exact = outputs(model, feed)["y"]
    error = np.linalg.norm(outputs("narrow.engine", feed)["y"] - exact) / np.linalg.norm(exact)
    assert 1e-3 < error < (0.04 if "--int8" in flags else 0.15)
    if built["device"] != "cpu" and "--int8" in flags:
        assert built["unabsorbed_pairs"] == 0 and built["share_in_8_bits"] > 0.7
        assert built["layers"] == 7, "no layer should only round"


def test_a_term_that_is_spread_over_the_channels_is_scaled_for_each():
    text = """g (float[4,6,16] a, float[24,1] b) => (float[4,6,8] y) <int64[3] to = {4,6,1}> {
        p = Mul(a, gain)  q = Mul(b, two)  r = Reshape(q, to)  s = Add(p, r)  y = MatMul(s, w) }"""
    weights = {"gain": random_floats(16), "two": np.array(2, "f"), "w": random_floats(16, 8)}
    feed = {"a": 9 * random_floats(4, 6, 16), "b": random_floats(24, 1)}
    exact = (feed["a"] * weights["gain"] + 2 * feed["b"].reshape(4, 6, 1)) @ weights["w"]
    found = outputs(save_model(text, weights=weights), feed, "--int8")["y"]
    assert np.linalg.norm(found - exact) / np.linalg.norm(exact) < 0.02


def test_explicit_float8_pairs_give_what_they_say():
    kind = TensorProto.FLOAT8E4M3FN
    constants = [
        helper.make_tensor("codes", kind, (80, 72), 20 * random_floats(80, 72).ravel()),
        helper.make_tensor("zero", kind, (), [0]),
        numpy_helper.from_array(np.array(0.125, np.float32), "step"),
        numpy_helper.from_array(np.linspace(0.5, 2, 72, dtype=np.float32), "scales"),
    ]
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["d"]),
        helper.make_node("DequantizeLinear", ["codes", "scales"], ["w"], axis=1),
        helper.make_node("MatMul", ["d", "w"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", None]) for n in "xy")
    x.type.tensor_type.shape.dim[1].dim_value = 80
    graph = helper.make_graph(nodes, "g", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    with open("model.onnx", "wb") as file:
        file.write(model.SerializeToString())
    feed = {"x": 30 * random_floats(9, 80, seed=1)}
    [exact] = ReferenceEvaluator(model).run(None, feed)
    error = np.linalg.norm(outputs("model.onnx", feed)["y"] - exact) / np.linalg.norm(exact)
    assert error < 1e-3
    built = report("build", "model.onnx")
    assert built["unabsorbed_pairs"] == 1 - built["share_in_8_bits"]
