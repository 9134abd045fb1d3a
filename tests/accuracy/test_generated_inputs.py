"""Inputs that are generated suit each other."""

import numpy as np
import onnx
import pytest
from harness import failure, random_floats, report, save_model, tinforge

QUICK = ["--optimization-level", 0]
BENCH = [*QUICK, "--iterations", 1, "--warm-up", 0]


def decoder(positions):
    """As PyTorch exports one, with a name of its own for each size."""
    weights = {"tokens": random_floats(50, 8), "places": random_floats(positions, 8, seed=1)}
    weights |= {"one": np.array([1]), "middle": np.array([1, 2]), "far": np.array(1e4, "f4")}
    text = """g (int64[b,s] input_ids, int64[b,total] attention_mask, int64[b,s] position_ids,
                float[b,1,past,8] past_key) => (float[b,1,s,8] y) {
        t = Gather(tokens, input_ids) p = Gather(places, position_ids) h = Add(t, p)
        q = Unsqueeze(h, one) k = Concat<axis=2>(past_key, q) kt = Transpose<perm=[0,1,3,2]>(k)
        scores = MatMul(q, kt) m = Cast<to=1>(attention_mask) m4 = Unsqueeze(m, middle)
        open = Mul(m4, far) shut = Sub(open, far) masked = Add(scores, shut)
        w = Softmax(masked) y = MatMul(w, k) }"""
    return save_model(text, weights=weights)


def generated(*flags):
    tinforge("run", "model.onnx", *QUICK, "--save-inputs", "inputs.npz", *flags)
    return np.load("inputs.npz")


@pytest.mark.parametrize("positions", [1024, 40])
@pytest.mark.parametrize("flags", [[], ["--input-shapes", "input_ids:2x5"]])
def test_a_decoders_mask_and_positions_follow_its_cache(positions, flags):
    decoder(positions)
    inputs = generated(*flags)
    past, new = inputs["past_key"].shape[2], inputs["input_ids"].shape[1]
    assert past > 0 and new == (5 if flags else new)
    np.testing.assert_equal(inputs["attention_mask"], np.ones((2 if flags else 1, past + new)))
    assert inputs["position_ids"][-1].tolist() == list(range(past, past + new))


def test_a_decoder_is_timed_and_guarded_with_no_flags():
    assert report("bench", decoder(64), *BENCH)["iterations"] == 1
    assert report("build", "model.onnx", *QUICK, "--fp16")["errors"]["y"] < 0.05


def test_a_mask_that_gives_the_lengths_stays_inside_the_rotary_table():
    """As onnxruntime-genai builds one."""
    text = """<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>
    g (int64[b,s] input_ids, int64[b,total] attention_mask, float[b,1,past,d] past_key,
       float[b,1,past,d] value) => (float[b,s,16] y) <int64 one = {1}, int64[1] axis = {1}> {
        h = Gather(tokens, input_ids) seen = ReduceSum(attention_mask, axis) last = Sub(seen, one)
        lengths = Cast<to=6>(last) sizes = Shape(attention_mask) size = Gather(sizes, one)
        total = Cast<to=6>(size)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>(
            h, h, h, past_key, value, lengths, total, angles, angles) }"""
    model = onnx.parser.parse_model(text)
    for name, rows, width in (("tokens", 50, 16), ("angles", 100, 8)):
        weight = onnx.numpy_helper.from_array(random_floats(rows, width), name)
        model.graph.initializer.append(weight)
    onnx.save(model, "model.onnx")
    inputs = generated()
    past, new = inputs["past_key"].shape[2], inputs["input_ids"].shape[1]
    assert inputs["attention_mask"].sum() == past + new <= 100


def test_a_sample_rate_and_a_state_suit_the_branch_that_they_choose():
    branch = """{0} () => (float[?,4] {0}y) {{
        {0}m = ReduceMean(samples, one) {0}s = Gather(state, zero) {0}j = Concat<axis=1>({0}m, {0}s)
        {0}y = MatMul({0}j, w) }}"""
    text = f"""g (float[?,?] samples, float[2,?,3] state, int64 sr) => (float[?,4] y) {{
        wide = Equal(sr, rate)
        y = If(wide) <then_branch = {branch.format("a")}, else_branch = {branch.format("b")}> }}"""
    numbers = {"rate": np.array(16000), "one": np.array([1]), "zero": np.array(0)}
    save_model(text, weights={"w": random_floats(4, 4), **numbers})
    inputs = generated()
    assert inputs["sr"] == 16000 and len(inputs["samples"]) == inputs["state"].shape[1] == 1
    report("bench", "model.onnx", *BENCH)


def test_an_image_has_as_many_patches_as_the_model_has_positions():
    text = """g (float[n,c,h,w] image) => (y) {
        patches = Conv<strides=[8,8]>(image, filters) flat = Reshape(patches, sizes)
        y = Add(flat, positions) }"""
    weights = {"filters": random_floats(4, 3, 8, 8), "positions": random_floats(49)}
    save_model(text, weights=weights | {"sizes": np.array([0, 4, -1])})
    assert generated()["image"].shape == (1, 3, 56, 56)


@pytest.mark.parametrize("shape", ["6", "6,b,c,d,e"])
def test_an_input_that_cannot_be_guessed_is_named_with_its_flag(shape):
    save_model(f"g (float[{shape}] x, int64[2] sizes) => (y) {{ y = Reshape(x, sizes) }}")
    for verb in ("run", "bench"):
        assert "'sizes' with --load-inputs" in failure(verb, "model.onnx")
    message = tinforge("trtexec", "--onnx=model.onnx", code=1).stderr
    assert "'sizes' with --loadInputs" in message


def test_a_failed_comparison_says_that_the_model_draws_random_numbers():
    save_model(
        "g (float[64] x) => (float[64] y) { [noise] r = RandomUniformLike(x) y = Add(x, r) }"
    )
    np.savez("saved.npz", y=np.zeros(64, "f4"))
    command = ["run", "model.onnx", "--load-outputs", "saved.npz"]
    assert "draws random numbers in node 'noise'" in tinforge(*command, code=1).stderr
    save_model("g (float[64] x) => (float[64] y) { y = Exp(x) }")
    assert "random" not in tinforge(*command, code=1).stderr
