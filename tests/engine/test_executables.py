"""A cache hit and an engine file run no importer and no pass, and hold no copy of the weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import random_floats, save_model
from onnx import TensorProto, helper, numpy_helper

import tinforge

K, N = 512, 384
RANDOM = np.random.default_rng(0)
DENSE = f"g (float[n,{K}] x) => (float[n,{N}] y)"


def matrix(seed):
    return random_floats(K, N, seed=seed) / np.float32(K**0.5)


def save_nodes(nodes, initializers):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", K])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", N])
    graph = helper.make_graph(nodes, "g", [x], [y], initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), "model.onnx")


def merged_and_scaled(external=None):
    text = DENSE + "{ p = MatMul(x, a)  q = Mul(p, s)  r = Gemm<transB=1>(x, b)  y = Mul(q, r) }"
    weights = {"a": matrix(1), "b": matrix(2).T.copy(), "s": random_floats(N)}
    save_model(text, weights=weights, external=external)


def convolution():
    text = (
        "g (float[n,64,8,8] x) => (float[n,96,8,8] y) {"
        " c = Conv<pads=[1,1,1,1]>(x, w)  y = BatchNormalization(c, s, s, s, v) }"
    )
    weights = {"w": random_floats(96, 64, 3, 3) / 24, "s": random_floats(96)}
    save_model(text, weights=weights | {"v": np.full(96, 2, np.float32)})
    return 64, 8, 8


def branches():
    text = DENSE + (
        "{ t = ReduceSum<keepdims=0>(x)  z = Constant<value_float=0.0>()  c = Less(t, z)"
        " y = If(c) <then_branch = yes () => (p) { p = MatMul(x, a) },"
        " else_branch = no () => (q) { q = MatMul(x, b) }> }"
    )
    save_model(text, weights={"a": matrix(1), "b": matrix(2)})


def four_bits():
    packed = RANDOM.integers(0, 256, (N, K // 32, 16), np.uint8)
    scales = random_floats(N * K // 32) / 100
    sizes = {"K": K, "N": N, "bits": 4, "block_size": 32}
    node = helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
    save_nodes([node], [numpy_helper.from_array(packed, "w"), numpy_helper.from_array(scales, "s")])


def packed_initializer():
    packed = RANDOM.integers(0, 256, K * N // 2, np.uint8).tobytes()
    weights = helper.make_tensor("w", TensorProto.INT4, [K, N], packed, raw=True)
    scales = numpy_helper.from_array(random_floats(K // 32, N) / 100, "s")
    nodes = [helper.make_node("DequantizeLinear", ["w", "s"], ["d"], axis=0, block_size=32)]
    save_nodes([*nodes, helper.make_node("MatMul", ["x", "d"], ["y"])], [weights, scales])


def quantize_dequantize():
    text = DENSE + (
        "{ q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)"
        " e = DequantizeLinear(w, s, z)  y = MatMul(d, e) }"
    )
    weights = {"w": RANDOM.integers(0, 256, (K, N), np.uint8)}
    save_model(text, weights=weights | {"s": np.float32(0.03), "z": np.uint8(128)})


SAMPLES = [{"x": random_floats(16, K)}]
CASES = {
    "fp32": (merged_and_scaled, {}),
    "external data": (lambda: merged_and_scaled("model.data"), {}),
    "fp16": (merged_and_scaled, {"precision": "fp16"}),
    "int8": (merged_and_scaled, {"quantization": "int8", "calibration_data": SAMPLES}),
    "fp8": (merged_and_scaled, {"quantization": "fp8", "calibration_data": SAMPLES}),
    "profiles": (
        merged_and_scaled,
        {"profiles": [{"x": tinforge.ShapeRange((1, K), (n, K), (n, K))} for n in (4, 64)]},
    ),
    "convolution": (convolution, {}),
    "branches": (branches, {}),
    "MatMulNBits": (four_bits, {}),
    "int4": (packed_initializer, {}),
    "Q/DQ": (quantize_dequantize, {}),
}


def opened(model="model.onnx", **options):
    """The engine, and whether the importer ran."""
    stages = set()
    engine = tinforge.open_engine(model, progress=lambda stage, *_: stages.add(stage), **options)
    return engine, "importing" in stages


def assert_alike(engine, other, shape=(K,)):
    for seed, rows in enumerate((1, 3, 40)):
        inputs = {"x": random_floats(rows, *shape, seed=seed)}
        np.testing.assert_array_equal(engine.run(inputs)["y"], other.run(inputs)["y"])


@pytest.mark.parametrize("case", CASES)
def test_a_hit_and_a_file_only_load_weights(case):
    write, options = CASES[case]
    shape = write() or (K,)
    built, has_imported = opened(**options)
    assert has_imported
    built.save("model.engine")
    hit, has_imported = opened(**options)
    assert (hit.cache_report.status, has_imported) == ("hit", False)
    from_file, has_imported = opened("model.engine")
    assert not has_imported
    for engine in (hit, from_file):
        assert_alike(engine, built, shape)
        assert (engine.signature, engine.info.layers) == (built.signature, built.info.layers)
        assert engine.info.weight_bytes == built.info.weight_bytes
        assert engine.to_bytes() == built.to_bytes()
    if built.info.device == "cpu":
        assert Path(hit.cache_report.path).stat().st_size < 20_000


def test_a_file_with_other_options_or_weights_is_compiled_again():
    merged_and_scaled()
    tinforge.open_engine("model.onnx").save("model.engine")
    for options in ({"precision": "fp16"}, {"knobs": {"fold_scales": "off"}}):
        assert opened("model.engine", **options)[1]
    assert not opened("model.engine", precision="fp32")[1]
    model = onnx.load("model.onnx")
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(matrix(3), "a"))
    onnx.save(model, "model.onnx")
    assert_alike(opened("model.engine", weights="model.onnx")[0], opened()[0])


def test_other_threads_keep_the_executable_until_it_is_retuned(capfd):
    merged_and_scaled()
    content = tinforge.open_engine("model.onnx", device="cpu", threads=1).to_bytes()
    engine, has_imported = opened(content, device="cpu", threads=2, cache_mode="never_build")
    assert not has_imported
    assert "tuned for other threads" in capfd.readouterr().err
    assert engine.to_bytes() == content
    retuned, has_imported = opened(content, device="cpu", threads=2, retune=True)
    assert has_imported
    capfd.readouterr()
    opened(retuned.to_bytes(), device="cpu", threads=2)
    assert not capfd.readouterr().err


def test_other_threads_retarget_what_is_compiled_again(capfd):
    merged_and_scaled()
    content = tinforge.open_engine("model.onnx", device="cpu", threads=1).to_bytes()
    for options in ({"weights": "model.onnx"}, {"save_timing_cache": "timings"}):
        tinforge.open_engine(content, device="cpu", threads=2, **options)
        assert "re-targeting" in capfd.readouterr().err
    strict = {"load_timing_cache": "timings", "error_on_timing_cache_miss": True}
    tinforge.open_engine("model.onnx", device="cpu", threads=2, **strict)


def test_an_entry_that_fits_a_workspace_limit_is_checked_once():
    merged_and_scaled()
    opened()
    opens = [opened(workspace_limit=1 << 30) for _ in range(2)]
    assert [(one.cache_report.status, ran) for one, ran in opens] == [("hit", True), ("hit", False)]


def test_options_take_the_forms_that_python_has():
    merged_and_scaled()
    shapes = [("x", (np.int64(4), K))]
    ranges = [{"x": {"min": (1, K), "opt": np.array([4, K]), "max": (8, K)}}]
    engine = tinforge.open_engine(
        "model.onnx", input_shapes=shapes, profiles=ranges, knobs=(), layer_precisions=[]
    )
    assert engine.run({"x": random_floats(8, K)})["y"].shape == (8, N)
    with pytest.raises(tinforge.InputError, match="50%"):
        tinforge.open_engine("model.onnx", weight_streaming_budget=0.5)


def test_stripping_streaming_timing_caches_and_replay_are_options():
    merged_and_scaled()
    # At this level, every processor has several tactics to time.
    level = {"optimization_level": 4}
    built = tinforge.open_engine(
        "model.onnx", save_timing_cache="timings", save_tactics="t.json", **level
    )
    bare = built.to_bytes(strip_weights=True)
    assert len(built.to_bytes()) - len(bare) > 2 * matrix(1).nbytes
    assert_alike(tinforge.open_engine(bare, weights="model.onnx"), built)

    streaming = tinforge.open_engine("model.onnx", weight_streaming_budget=0)
    assert (streaming.info.weight_bytes, built.info.streamed_bytes) == (0, 0)
    assert streaming.info.streamed_bytes >= streaming.info.staging_bytes >= matrix(1).nbytes
    assert_alike(streaming, built)

    strict = {"error_on_timing_cache_miss": True} | level
    with pytest.raises(tinforge.InputError, match="no entry"):
        tinforge.open_engine("model.onnx", **strict)
    for options in ({"load_timing_cache": Path("timings")} | strict, {"load_tactics": "t.json"}):
        engine = tinforge.open_engine("model.onnx", **options)
        assert (engine.info.timed_layers, engine.cache_report.status) == (0, "off")
        assert_alike(engine, built)
