import struct
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from harness import failure, outputs, random_floats, report, save_model, tinforge
from onnxruntime import quantization

import tinforge as api

CONVOLUTIONS = """g (float[n,8,12,12] x) => (float[n,10] y) {
    [a] a = Conv<pads=[1,1,1,1]>(x, wa, ba)  ra = Relu(a)
    [b] b = Conv<pads=[1,1,1,1]>(ra, wb)  sum = Add(b, ra)  rb = Relu(sum)
    small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(rb)
    [c] c = Conv(small, wc)  gate = Sigmoid(c)  gated = Mul(c, gate)  leaky = LeakyRelu(c)
    both = Concat<axis=1>(gated, leaky)  mean = GlobalAveragePool(both)  flat = Flatten(mean)
    [d] d = Gemm<transB=1>(flat, wd, bd)  [e] y = MatMul(d, we) }"""


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def network():
    shapes = {"wa": (16, 8, 3, 3), "wb": (16, 16, 3, 3), "wc": (24, 16, 1, 1), "wd": (20, 48)}
    shapes |= {"we": (20, 10), "ba": (16,), "bd": (20,)}
    weights = {
        name: random_floats(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    return save_model(CONVOLUTIONS, weights=weights)


def images(seed, count=16):
    return {"x": random_floats(count, 8, 12, 12, seed=100 + seed)}


def data_folder():
    Path("data").mkdir(exist_ok=True)
    for seed in range(3):
        np.savez(f"data/{seed}.npz", **images(seed))
    return ["--load-inputs", "data"]


def error_of(engine, model):
    return relative_error(outputs(engine, images(9))["y"], outputs(model, images(9))["y"])


@pytest.mark.parametrize("method", ["min-max", "entropy", "percentile"])
def test_int8_is_close_on_inputs_that_it_was_not_calibrated_on(method):
    model = network()
    flags = ["--int8", "--calibration-method", method, "-o", "int8.engine"]
    built = report("build", model, *flags, *data_folder())
    assert (built["share_in_8_bits"], built["unabsorbed_pairs"]) == (1, 0)
    assert 1e-4 < error_of("int8.engine", model) < 0.03


def test_calibration_data_need_not_have_the_size_that_is_tuned_for():
    flags = [network(), "--int8", *data_folder()]
    caches = [
        report("build", *flags, "--input-shapes", f"x:{batch}x8x12x12")["cache"]
        for batch in (32, 16)
    ]
    assert [*caches, report("build", *flags)["cache"]] == ["miss", "miss", "hit"]
    assert (
        "was asked for"
        in tinforge("bench", *flags, "--input-shapes", "x:32x8x12x12", code=1).stderr
    )


def test_fp8_rounds_more_coarsely_than_int8():
    model = network()
    for name in ("int8", "fp8"):
        tinforge("build", model, f"--{name}", "-o", f"{name}.engine", *data_folder())
    assert error_of("int8.engine", model) < error_of("fp8.engine", model) < 0.1


def test_layers_that_are_not_quantised_use_fp16():
    flags = ["--int8", "--fp16", "--layer-precisions", "b:fp16", "--precision-constraints", "obey"]
    built = report("build", network(), *flags, *data_folder())
    # A GPU pads the channels of 8-bit layers, which adds to their share.
    least = 0.5 if built["device"] == "cpu" else 0.45
    assert least < built["share_in_16_bits"] < 0.7
    assert built["share_in_8_bits"] == pytest.approx(1 - built["share_in_16_bits"])


def test_a_largest_error_takes_layers_out_of_int8():
    loose = report("build", network(), "--int8", *data_folder())["errors"]["y"]
    built = report("build", network(), "--int8", "--max-error", loose / 2, *data_folder())
    assert built["errors"]["y"] <= loose / 2
    assert 0 < len(built["widened"]) < 5


def test_unlike_ranges_do_not_share_a_scale():
    weight = random_floats(16, 16) * np.repeat(np.float32([1e-3, 1]), 8)[:, None]
    text = """g (float[n,8] boxes, float[n,8] scores) => (float[n,16] y) {
        both = Concat<axis=1>(boxes, scores)  y = MatMul(both, w) }"""
    model = save_model(text, weights={"w": weight})
    feed = {"boxes": 1000 * random_floats(64, 8), "scores": random_floats(64, 8, seed=1)}
    expected = np.concatenate([feed["boxes"], feed["scores"]], axis=1) @ weight
    assert 1e-4 < relative_error(outputs(model, feed, "--int8")["y"], expected) < 0.02


def test_without_data_the_engine_is_only_for_timing():
    result = tinforge("build", network(), "--int8", "--calibration-cache", "table")
    assert "good only for timing" in result.stderr
    assert not Path("table").exists()


def test_a_calibration_cache_gives_the_same_engine_however_it_was_saved():
    model = network()
    Path("table").touch()
    flags = ["--int8", "--calibration-cache", "table", "-o", "int8.engine"]
    tinforge("build", model, *flags, *data_folder())
    expected = outputs("int8.engine", images(9))["y"]
    text = Path("table").read_text()
    assert text.startswith("TRT-")
    largest = max(np.abs(images(seed)["x"]).max() for seed in range(3))
    assert f"\nx: {struct.pack('>f', largest / np.float32(127)).hex()}\n" in text
    for variant in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n" + text.replace("\n", " \n\n"),
    ):
        Path("table").write_text(variant, newline="")
        assert "only for timing" not in tinforge("build", model, *flags).stderr
        np.testing.assert_array_equal(outputs("int8.engine", images(9))["y"], expected)


def test_tensorrts_own_cache_sets_the_scale():
    model = save_model(
        "g (float[n,8] x) => (float[n,8] y) { y = MatMul(x, w) }",
        weights={"w": np.eye(8, dtype=np.float32)},
    )
    lines = [
        "TRT-8601-EntropyCalibration2",
        "x: 3f000000",
        "(Unnamed Layer* 1) [Constant]: 0",
        "y: 3c",
    ]
    Path("table").write_text("\n".join(lines))
    x = np.float32([[0.2, 0.3, -1.1, 63.5, 100, -100, 0, 7]])
    found = outputs(model, {"x": x}, "--int8", "--calibration-cache", "table", "--no-guard")["y"]
    np.testing.assert_allclose(found, [[0, 0.5, -1, 63.5, 63.5, -63.5, 0, 7]], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("TRT-8601-MinMaxCalibration\ndata: 3c008912\nfc1: 3c008912\n", "for another model"),
        ("x: 3c008912\n", "line 1: expected a header"),
        ("TRT-8601-MinMaxCalibration\n\nx: 0.5\n", "line 3"),
        ("TRT-8601-MinMaxCalibration\nx: 7fc00000\n", "scale of 'x' is nan"),
    ],
)
def test_a_bad_calibration_cache_is_refused_and_kept(text, cause):
    Path("table").write_text(text)
    assert cause in failure("build", network(), "--int8", "--calibration-cache", "table")
    assert Path("table").read_text() == text


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "no samples"),
        ([{"z": images(0)["x"]}], "'z'"),
        ([images(0), {"x": random_floats(1, 8, 12, 13)}], r"sample 2.*\[1,8,12,13\]"),
        ([{"x": np.full((1, 8, 12, 12), np.nan, np.float32)}], "'x' holds a NaN"),
    ],
)
def test_bad_calibration_data_is_refused(samples, cause):
    with pytest.raises(api.InputError, match=cause):
        api.open_engine(network(), quantization="int8", calibration_data=samples)


def test_a_generator_may_yield_more_than_stays_in_memory():
    def engine(count):
        samples = (images(seed, 1500) for seed in range(count))
        return api.open_engine(
            network(), quantization="int8", calibration_data=samples, guard=False
        )

    assert [engine(count).cache_report.status for count in (11, 11, 1)] == ["miss", "hit", "miss"]
    found = engine(11).run(images(99))["y"]
    assert relative_error(found, api.open_engine(network()).run(images(99))["y"]) < 0.03


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = map(images, range(3))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("codes", ["QInt8", "QUInt8"])
def test_onnx_runtimes_quantised_models_run_in_integers(form, codes):
    model, kind = network(), quantization.QuantType[codes]
    if form == "dynamic":
        quantization.quantize_dynamic(model, "q.onnx", weight_type=kind)
    else:
        options = {"activation_type": kind, "weight_type": kind, "per_channel": codes == "QInt8"}
        layout = quantization.QuantFormat[form]
        quantization.quantize_static(model, "q.onnx", Reader(), layout, **options)
    assert report("build", "q.onnx", "--int8")["share_in_8_bits"] > 0.99
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    theirs = onnxruntime.InferenceSession("q.onnx", plain).run(None, images(9))[0]
    exact = outputs(model, images(9))["y"]
    assert error_of("q.onnx", model) <= 1.25 * relative_error(theirs, exact)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16"])
def test_quantising_a_nan_gives_the_lowest_code(kind):
    text = f"g (float[4] x) => ({kind}[4] y) {{ y = QuantizeLinear(x, step, zero) }}"
    save_model(text, weights={"step": np.array(0.5, "f"), "zero": np.array(3, kind)})
    found = outputs("model.onnx", {"x": np.array([np.nan, -np.inf, np.inf, 1], "f")})["y"]
    limits = np.iinfo(kind)
    assert found.tolist() == [limits.min, limits.min, limits.max, 5]


def test_the_builder_quantises_and_a_lone_pair_is_counted():
    codes = np.random.default_rng(0).integers(-127, 128, (16, 8), dtype=np.int8)
    scales = np.linspace(0.01, 0.02, 8, dtype=np.float32)

    def define(g):
        def rounded(x):
            step = g.constant(np.array(0.25, np.float32))
            return g.dequantize(g.quantize(x, step, "int8"), step)

        weight = g.dequantize(g.constant(codes), g.constant(scales), axis=1)
        g.output("y", rounded(rounded(g.input("x", "float32", ["n", 16])) @ weight))

    engine = api.open_engine(define)
    assert (engine.info.accuracy.share_in_8_bits, engine.info.accuracy.unabsorbed_pairs) == (1, 1)
    x = random_floats(5, 16)
    expected = np.round(4 * (np.round(4 * x) / 4 @ (codes * scales))) / 4
    np.testing.assert_allclose(engine.run({"x": x})["y"], expected)


def test_no_calibration_option_is_ignored_in_silence():
    options = {"quantization": "int8", "calibration_data": [images(0)], "calibration_cache": "t"}
    api.open_engine(network(), calibration_percentile=90, **options).save("int8.engine")
    alone = Path("t").read_text()
    Path("t").unlink()
    api.open_engine(
        "model.onnx", calibration_percentile=90, calibration_method="percentile", **options
    )
    assert Path("t").read_text() == alone
    entropy = ["--calibration-method", "entropy"]
    assert "keeps its ranges" in tinforge("build", "int8.engine", *entropy).stderr
    cached = ["model.onnx", "--int8", "--calibration-cache", "t"]
    assert "the ranges come from 't'" in tinforge("build", *cached, *entropy).stderr
