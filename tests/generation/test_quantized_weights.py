import numpy as np
import pytest
from harness import failure, outputs, random_floats, save_model
from language_models import Model, error_of, prompt

import tinforge

GROUP = 32


def packed(codes, bits, order=None):
    """Along the last axis."""
    fields = codes.reshape(len(codes), -1, 32 // bits).astype(np.uint32) % 2**bits
    shifted = fields[..., order or slice(None)] << np.arange(0, 32, bits, dtype=np.uint32)
    return np.ascontiguousarray(np.bitwise_or.reduce(shifted, -1)).view(np.int32)


@pytest.mark.parametrize(
    "how",
    [
        {"quant_method": "gptq", "bits": 4},
        {"quant_method": "gptq", "bits": 4, "desc_act": True, "checkpoint_format": "gptq_v2"},
        {"quant_method": "gptq", "bits": 8, "group_size": -1},
        {"quant_method": "awq", "bits": 4, "version": "GEMM"},
    ],
)
def test_gptq_and_awq(how):
    how = {"group_size": GROUP} | how
    model, bits = Model("qwen2", sliding_window=0, head_dim=64), how["bits"]
    model.config |= {"quantization_config": how, "sliding_window": None}
    tensors = dict(model.weights)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        columns, rows = tensors.pop(name).shape
        groups = np.arange(rows) // (GROUP if how["group_size"] > 0 else rows)
        if how.get("desc_act"):
            model.random.shuffle(groups)
        codes = model.random.integers(0, 2**bits, (rows, columns))
        zeros = model.random.integers(2**bits // 4, 2**bits * 3 // 4, (max(groups) + 1, columns))
        scales = (model.random.uniform(2, 4, zeros.shape) / 2**bits / rows**0.5).astype("e")
        model.weights[name] = ((codes - zeros[groups]) * scales[groups].astype("f")).T
        if how["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            parts = {"qweight": packed(codes, 4, order), "qzeros": packed(zeros, 4, order)}
        else:
            parts = {"qweight": packed(codes.T, bits).T.copy(), "g_idx": groups.astype(np.int32)}
            parts["qzeros"] = packed(zeros - ("checkpoint_format" not in how), bits)
        parts["scales"] = scales
        tensors |= {name.replace("weight", part): one for part, one in parts.items()}
    model.save(tensors)
    generator = tinforge.open_generator(model.folder, optimization_level=0, precision="fp32")
    assert error_of(generator, model, prompt(20)) < 1e-4
    assert generator.engine.info.weight_bytes < 1.4 * sum(one.nbytes for one in tensors.values())


@pytest.mark.parametrize(("bits", "limit"), [(4, 0.45), (8, 0.03)])
def test_a_generator_quantises_under_the_guard(bits, limit):
    model = Model(dtype="float16")
    for status in ("miss", "hit"):
        generator = tinforge.open_generator(model.folder, weight_bits=bits, optimization_level=0)
        assert generator.engine.cache_report.status == status
        assert limit / 10 < error_of(generator, model, prompt(20)) < limit
        errors = generator.engine.info.accuracy.errors
        assert errors.keys() == {"logits"} and limit / 10 < errors["logits"] < limit


def two_layers(**weights):
    text = """g (float[batch,256] x) => (float[batch,200] y) {
        [first] p = Gemm(x, a, c)
        r = Relu(p)
        [second] y = MatMul(r, b)
    }"""
    weights = {"a": random_floats(256, 320), "b": random_floats(320, 200, seed=1)} | weights
    weights["c"] = random_floats(320)
    save_model(text, weights=weights)
    return weights


def rounded(weights, bits):
    blocks, zero = weights.reshape(-1, 32, weights.shape[1]), 2 ** (bits - 1)
    scales = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1) / -zero
    fraction, exponent = np.frexp(scales)
    scales = np.ldexp(np.rint(fraction * 256) / 256, exponent)
    codes = np.floor(blocks / np.where(scales == 0, 1, scales) + np.float32(zero + 0.5))
    return ((np.minimum(codes, 2 * zero - 1) - zero) * scales).reshape(weights.shape)


@pytest.mark.parametrize("bits", [4, 8])
def test_weight_bits_rounds_blocks_and_is_stored(bits):
    a = random_floats(256, 320)
    a[:32] = 0
    weights = two_layers(a=a)
    engine = tinforge.open_engine("model.onnx", weight_bits=bits)
    engine.save("model.engine")
    assert engine.info.weight_bytes < (256 * 320 + 320 * 256) * (bits + 1.6) / 8
    for batch in (1, 3, 50):
        x = random_floats(batch, 256)
        y = np.maximum(x @ rounded(a, bits) + weights["c"], 0) @ rounded(weights["b"], bits)
        np.testing.assert_allclose(engine.run({"x": x})["y"], y, atol=2e-3)
    np.testing.assert_allclose(outputs("model.engine", {"x": x})["y"], y, atol=2e-3)
    exact = np.maximum(x @ a + weights["c"], 0) @ weights["b"]
    np.testing.assert_allclose(outputs("model.engine", {"x": x}, "--fp32")["y"], exact, atol=2e-3)
    np.testing.assert_allclose(outputs("model.onnx", {"x": x})["y"], exact, atol=2e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_huge_activation_whose_weights_are_zero_costs_no_accuracy(bits):
    w = random_floats(256, 320)
    w[5] = 0
    save_model("g (float[n,256] x) => (float[n,320] y) { y = MatMul(x, w) }", weights={"w": w})
    engine = tinforge.open_engine("model.onnx", weight_bits=bits)
    for batch in (1, 3):
        x = random_floats(batch, 256)
        x[-1, 5] = 1e6
        np.testing.assert_allclose(engine.run({"x": x})["y"], x @ rounded(w, bits), atol=2e-3)


def test_the_guard_leaves_a_layer_in_floats():
    # Each block of `b` has one large weight, for an input that is always 0.
    a, b = random_floats(256, 320), random_floats(320, 200, seed=1)
    a[:, ::32], b[::32] = -100, 1000
    two_layers(a=a, b=b)
    samples = [{"x": abs(random_floats(8, 256))}]
    accuracy = tinforge.open_engine("model.onnx", weight_bits=4, guard_inputs=samples).info.accuracy
    assert accuracy.widened == ["second"] and 0.01 < accuracy.errors["y"] < 0.25


def test_weights_that_are_not_finite_stay_floats():
    b = random_floats(320, 200)
    b[0, 0] = np.inf
    two_layers(b=b)
    y = tinforge.open_engine("model.onnx", weight_bits=8).run({"x": random_floats(2, 256)})["y"]
    assert np.isfinite(y[:, 1:]).all() and not np.isfinite(y[:, 0]).any()


def test_other_bits_are_refused():
    two_layers()
    assert "not 4 or 8" in failure("build", "model.onnx", "--weight-bits", "3", code=2)
    assert "excludes int8" in failure("build", "model.onnx", "--weight-bits", "4", "--int8")
    with pytest.raises(tinforge.InputError, match="weight_bits must be 4 or 8"):
        tinforge.open_engine("model.onnx", weight_bits=2)


@pytest.mark.parametrize("bits", [4, 8])
def test_one_row_keeps_the_range_of_floats(bits):
    a = random_floats(64, 40)
    save_model("g (float[1,64] x) => (float[1,40] y) { y = MatMul(x, a) }", weights={"a": a})
    engine, weights = tinforge.open_engine("model.onnx", weight_bits=bits), rounded(a, bits)
    for size in (0, 1e-33, 1e-20, 1, 1e30):
        x = random_floats(1, 64) * np.float32(size)
        np.testing.assert_allclose(engine.run({"x": x})["y"], x @ weights, atol=size * 3e-5)
    for x[0, 3] in (np.inf, np.nan):
        with np.errstate(invalid="ignore"):
            expected = x[0, 3] * weights[3]
        np.testing.assert_array_equal(engine.run({"x": x})["y"][0], expected)
