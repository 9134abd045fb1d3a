from pathlib import Path

import numpy as np
import pytest
from harness import failure, outputs, random_floats, report, save_model, tinforge

import tinforge as api

WIDTH = 32


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def chain(*weights, last="Identity(t{})", result="float[n,m]"):
    """Saves products named p0, p1 and so on, one after the other."""
    nodes = [f"[p{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(len(weights))]
    text = f"g (float[n,{WIDTH}] t0) => ({result} y) {{ {' '.join(nodes)} y = {last} }}"
    named = {f"w{i}": np.float32(weight) for i, weight in enumerate(weights)}
    return save_model(text.replace("t{}", f"t{len(weights)}"), weights=named)


def mixing(seed, scale=1.0):
    return scale * np.linalg.qr(random_floats(WIDTH, WIDTH, seed=seed))[0]


def overflowing():
    """Only p1's result is too large for float16."""
    weights = [mixing(0, 1000), mixing(1, 1000), mixing(2, 1e-3), mixing(3, 1e-3)]
    return chain(*weights), np.linalg.multi_dot(weights)


def cancelling():
    """p2 takes small differences of p1's large results, so only it needs all their bits."""
    lift = np.concatenate([np.eye(WIDTH) + 50, np.full((WIDTH, WIDTH), 50.0)], axis=1)
    weights = [mixing(0), lift, np.concatenate([np.eye(WIDTH), -np.eye(WIDTH)]), mixing(1)]
    return chain(*weights), np.linalg.multi_dot(weights)


def test_a_reduced_build_prints_its_error():
    model = chain(mixing(0), mixing(1))
    result = tinforge("build", model, "--fp16")
    assert "error against float32" in result.stderr
    assert "warning" not in result.stderr
    built = report("build", model, "--fp16")
    assert built["cache"] == "hit"
    assert 1e-5 < built["errors"]["y"] < 2e-3
    assert (built["widened"], built["share_in_16_bits"]) == ([], 1)
    assert report("build", model, "--bf16")["errors"]["y"] > 4 * built["errors"]["y"]


def refusal(model, x, *flags):
    np.savez("inputs.npz", t0=x)
    return tinforge("run", model, "--load-inputs", "inputs.npz", "--fp16", *flags, code=1).stderr


def test_an_overflow_is_repaired_with_no_other_flag():
    model, whole = overflowing()
    x = random_floats(4, WIDTH)
    assert "overflow the 16 bits of node 'p1'" in refusal(model, x, "--no-guard")
    assert relative_error(outputs(model, {"t0": x}, "--fp16")["y"], x @ whole) < 3e-3
    built = report("build", model, "--fp16", "-o", "saved.engine")
    assert built["widened"] == ["p1"]
    assert built["share_in_16_bits"] >= 0.5
    assert report("build", "saved.engine")["widened"] == ["p1"]
    assert relative_error(outputs("saved.engine", {"t0": x})["y"], x @ whole) < 3e-3


def offset_model():
    """The columns sum to 0, so the result is that of the bits which the offset pushes out."""
    weight = random_floats(WIDTH, WIDTH)
    weight -= weight.mean(axis=0)
    text = "g (float[n,32] x) => (float[n,32] y) { s = Add(x, offset)  [p] y = MatMul(s, w) }"
    return save_model(text, weights={"offset": np.float32(1000), "w": weight}), weight


@pytest.mark.parametrize("precision", ["--fp16", "--bf16"])
def test_a_large_error_is_repaired_with_no_other_flag(precision):
    model, weight = offset_model()
    x = random_floats(4, WIDTH)
    assert relative_error(outputs(model, {"x": x}, precision, "--no-guard")["y"], x @ weight) > 0.1
    for status in ("miss", "hit"):
        built = report("build", model, precision, "-o", "saved.engine")
        assert (built["cache"], built["widened"]) == (status, ["p"])
        assert relative_error(outputs("saved.engine", {"x": x})["y"], x @ weight) < 2e-3


def test_a_large_error_that_may_not_be_repaired_names_the_remedies():
    flags = ["--fp16", "--layer-precisions", "*:fp16", "--precision-constraints", "obey"]
    model, _ = offset_model()
    refusal = tinforge("build", model, *flags, code=1).stderr
    assert "allowed, 0.05" in refusal and "--max-error" in refusal and "--no-guard" in refusal
    assert report("build", model, *flags, "--max-error", 10)["errors"]["y"] > 0.05


def test_8_bits_have_a_wider_default_bound():
    np.save("x.npy", random_floats(16, WIDTH))
    errors = {}
    for scale in (15, 100):
        model = chain(mixing(0, scale), last="Sin(t{})")
        built = report("build", model, "--int8", "--load-inputs", "x.npy")
        errors[scale] = built["errors"]["y"]
    assert 0.05 < errors[15] < 0.25
    assert errors[100] < 1e-3


def test_the_inputs_of_a_run_do_not_feed_the_guard():
    model = chain(mixing(0), mixing(1))
    x = 1e6 * random_floats(4, WIDTH)
    assert "overflow the 16 bits of node 'p0'" in refusal(model, x)
    guarded = outputs(model, {"t0": x}, "--fp16", "--guard-inputs", "inputs.npz")["y"]
    assert relative_error(guarded, x @ mixing(0) @ mixing(1)) < 3e-3


def test_the_guards_inputs_and_limit_are_part_of_the_key():
    model = chain(mixing(0))
    for seed, limit, status in [(0, 1, "miss"), (0, 1, "hit"), (1, 1, "miss"), (1, 2, "miss")]:
        np.save("x.npy", random_floats(4, WIDTH, seed=seed))
        flags = ["--fp16", "--guard-inputs", "x.npy", "--max-error", limit]
        assert report("build", model, *flags)["cache"] == status


def test_only_the_layers_that_break_the_limit_are_widened():
    model, whole = cancelling()
    built = report("build", model, "--fp16", "--max-error", 0.005)
    assert built["widened"] == ["p2"]
    assert built["errors"]["y"] <= 0.005
    x = np.abs(random_floats(8, WIDTH))
    found = outputs(model, {"t0": x}, "--fp16", "--max-error", 0.005)["y"]
    assert relative_error(found, x @ whole) < 0.005


def test_large_channels_do_not_hide_small_ones():
    lift = np.concatenate([np.eye(WIDTH) + 50, np.full((WIDTH, WIDTH), 50.0)], axis=1)
    boxes_and_scores = np.zeros((2 * WIDTH, 2))
    boxes_and_scores[0] = 10, 1
    boxes_and_scores[WIDTH, 1] = -1
    model = chain(lift, boxes_and_scores)
    x = np.abs(random_floats(16, WIDTH))
    flags = ["--fp16", "--max-error", 10]
    found = outputs(model, {"t0": x}, *flags)["y"]
    assert relative_error(found, x @ lift @ boxes_and_scores) < 1e-3
    assert report("build", model, *flags, "--guard-inputs", "inputs.npz")["errors"]["y"] > 0.05


def test_the_error_is_judged_before_a_selection():
    model = chain(mixing(0), mixing(1), last="ArgMax<axis=1>(t{})", result="int64[n,1]")
    errors = report("build", model, "--fp16")["errors"]
    assert 0 < errors["p1 (before a selection)"] < 2e-3
    assert "y" not in errors


def test_obeyed_precisions_outrank_the_guard():
    model, _ = overflowing()
    wish = ["--fp16", "--layer-precisions", "*:fp16"]
    assert report("build", model, *wish)["errors"]["y"] < 3e-3
    obey = [*wish, "--precision-constraints", "obey"]
    refusal = tinforge("build", model, *obey, "-o", "e.engine", code=1).stderr
    assert "NaNs or infinities" in refusal and "--precision-constraints prefer" in refusal
    assert not Path("e.engine").exists()
    assert "no engine meets" in tinforge("build", model, *obey, "--max-error", 0.1, code=1).stderr


def test_layer_precisions_take_wildcards_and_the_last_match_counts():
    model = chain(*map(mixing, range(4)))
    built = report("build", model, "--fp16", "--layer-precisions", "p*:float32", "*3:fp16")
    assert built["share_in_16_bits"] == 0.25
    assert (
        "no node is named 'q*'" in tinforge("build", model, "--layer-precisions", "q*:fp32").stderr
    )
    assert "does not permit" in failure("build", model, "--layer-precisions", "p0:fp16")
    assert "fp32, fp16" in failure("build", model, "--layer-precisions", "p0:half", code=2)


def test_a_metric_of_the_users_own_decides():
    model, whole = cancelling()
    x = np.abs(random_floats(8, WIDTH))

    def largest_difference(found, in_float32):
        return np.abs(found["y"] - in_float32["y"]).max()

    options = {"guard_inputs": [{"t0": x}], "error_metric": largest_difference, "max_error": 0.01}
    engine = api.open_engine(model, precision="fp16", **options)
    assert engine.cache_report.status == "off"
    assert engine.info.accuracy.errors["metric"] <= 0.01
    assert np.abs(engine.run({"t0": x})["y"] - x @ whole).max() < 0.011
    with pytest.raises(api.Error, match="no engine meets"):
        api.open_engine(model, precision="fp16", **options | {"error_metric": lambda *_: 1.0})


def test_a_refit_is_guarded_again():
    chain(*map(mixing, range(4)))
    before = report("build", "model.onnx", "--fp16", "-o", "old.engine")
    model, product = overflowing()
    refit = ["build", "old.engine", "--refit-from", model]
    assert report(*refit, "-o", "new.engine")["widened"] and not before["widened"]
    x = np.abs(random_floats(3, WIDTH))
    assert relative_error(outputs("new.engine", {"t0": x})["y"], x @ product) < 5e-3
    assert not report(*refit, "--no-guard").get("errors")
    assert "--no-guard" in failure(*refit, "--never-build", "--cache-dir", "empty")


@pytest.mark.parametrize("sample", [np.zeros((0, WIDTH)), np.full((1, WIDTH), np.inf)])
def test_inputs_that_give_nothing_to_compare_meet_no_largest_error(sample):
    options = {"guard_inputs": [{"t0": np.float32(sample)}], "max_error": 1e-9}
    with pytest.raises(api.InputError, match="no finite output in float32"):
        api.open_engine(chain(mixing(0)), device="cpu", precision="fp16", **options)


@pytest.mark.parametrize("precision", ["--int8", "--fp16"])
def test_each_of_several_convolutions_of_one_input_can_be_widened(precision):
    weights = {name: random_floats(32, 32, 1, seed=ord(name)) for name in "abc"}
    nodes = "p = Conv(x, a)  q = Conv(x, b)  r = Conv(x, c)  m = Mul(p, q)  y = Add(m, r)"
    model = save_model(f"g (float[1,32,64] x) => (y) {{ {nodes} }}", weights=weights)
    np.savez("x.npz", x=random_floats(1, 32, 64))
    built = report("build", model, precision, "--load-inputs", "x.npz", "--max-error", 1e-4)
    assert built["errors"]["y"] <= 1e-4
