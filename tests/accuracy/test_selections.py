"""The guard judges what follows a selection, by giving both runs float32's selections."""

import numpy as np
import pytest
from harness import outputs, random_floats, report, save_model

WIDTH = 32
X = random_floats(64, WIDTH)
WEIGHTS = {
    "first": random_floats(WIDTH, WIDTH, seed=1) / np.float32(WIDTH**0.5),
    # Sin turns a small relative error in these products into a large one.
    "second": 3 * random_floats(WIDTH, WIDTH, seed=2),
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "one": np.int64(1),
    "three": np.int64(3),
    "eight": np.int64([8]),
    "flat": np.int64([-1]),
    "corners": np.int64([0, 1, 2, 3]),
    "outer": np.int64([0]),
    "pair": np.int64([0, 1]),
    "third": np.int64(2),
    "yes": np.array(True),
}
# Each makes `rows` from `p` and its first column, `score`.
SELECTIONS = {
    "NonZero": "keep = Greater(score, zero)  at = NonZero(keep)  rows = Reshape(at, flat)",
    "TopK": "best, rows = TopK(score, eight)",
    "ArgMax": "rows = ArgMax<axis=0, keepdims=0>(p)",
    "Unique": "bin = Floor(score)  bins, rows, groups, counts = Unique(bin)",
    "Ceil": "size = Abs(score)  steps = Ceil(size)  rows = Cast<to=7>(steps)",
    "NMS": """b = Gather<axis=1>(p, corners)  boxes = Unsqueeze(b, outer)
        scores = Unsqueeze(score, pair)  kept = NonMaxSuppression(boxes, scores, eight, half)
        rows = Gather<axis=1>(kept, third)""",
    "If": """top = ReduceMax<keepdims=0>(score)  any = Greater(top, zero)
        rows = If(any) <
            then_branch = found () => (int64[m] a) {
                keep = Greater(score, zero)  at = NonZero(keep)  a = Reshape(at, flat) },
            else_branch = none () => (int64[m] b) { b = Identity(pair) }>""",
    "Loop": """last, picks = Loop(three, yes, p) <body = step (int64 i, bool c, float[n,32] s) =>
            (bool d, float[n,32] t, int64[32] pick) {
                d = Identity(c)  t = MatMul(s, first)  pick = ArgMax<axis=0, keepdims=0>(t) }>
        rows = Reshape(picks, flat)""",
}


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def model_of(nodes, results="float[k,32] y"):
    np.savez("x.npz", x=X)
    return save_model(f"g (float[n,32] x) => ({results}) {{ {nodes} }}", weights=WEIGHTS)


def two_stages(selection):
    return model_of(
        f"""[p] p = MatMul(x, first)  score = Gather<axis=1>(p, one)  {SELECTIONS[selection]}
        chosen = Gather(x, rows)  [q] q = MatMul(chosen, second)  y = Sin(q)""",
        "float[k,32] y, int64[k] rows",
    )


def error_after_own_selection(engine):
    found = outputs(engine, {"x": X})
    return relative_error(found["y"], np.sin(X[found["rows"]] @ WEIGHTS["second"]))


@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_bound_holds_after_a_selection(selection):
    build = ["build", two_stages(selection), "--int8", "--load-inputs", "x.npz", "-o", "e.engine"]
    loose = report(*build, "--max-error", 1)
    # The guard's error is the larger of this one and that by slices.
    assert 0.7 < loose["errors"]["y"] / error_after_own_selection("e.engine") < 1.5
    assert loose["errors"]["y"] > 0.05
    read = [error for name, error in loose["errors"].items() if "before a selection" in name]
    assert 1e-3 < max(read) < 0.02
    # The first stage stays in 8 bits, though it may select other rows than float32 does.
    assert report(*build, "--max-error", 0.02)["widened"] == ["q"]
    assert error_after_own_selection("e.engine") < 1e-4


def test_what_a_selection_reads_is_bounded_too():
    flags = ["--int8", "--load-inputs", "x.npz", "--max-error", 1e-3]
    assert report("build", two_stages("TopK"), *flags)["widened"] == ["p", "q"]


def test_errors_from_before_a_selection_reach_what_follows_it():
    model = model_of(
        f"""[p] p = MatMul(x, second)  score = Gather<axis=1>(p, one)  {SELECTIONS["NonZero"]}
        chosen = Gather(p, rows)  y = Sin(chosen)"""
    )
    flags = ["--int8", "--max-error", 0.02]
    found = outputs(model, {"x": X}, *flags)["y"]
    exact = X @ WEIGHTS["second"]
    assert relative_error(found, np.sin(exact[exact[:, 1] > 0])) < 0.02


def test_what_a_selection_in_a_loop_reads_is_judged():
    loop = SELECTIONS["Loop"].replace("yes, p", "yes, x").replace("last,", "[loop] last,")
    built = report("build", model_of(loop, "int64[96] rows"), "--bf16", "--guard-inputs", "x.npz")
    assert 1e-3 < built["errors"]["loop (before a selection)"] < 0.02


@pytest.mark.parametrize(
    "noise",
    [
        "noise = RandomNormalLike(x)",
        """noise = Loop(three, yes, x) <body = step (int64 i, bool c, float[n,32] s) =>
            (bool d, float[n,32] t) { d = Identity(c)  r = RandomNormalLike(s)  t = Add(s, r) }>""",
    ],
    ids=["plain", "in a loop"],
)
def test_both_runs_draw_the_same_random_numbers(noise):
    model = model_of(f"{noise}  [q] y = MatMul(noise, second)")
    built = report("build", model, "--fp16", "--guard-inputs", "x.npz")
    assert 1e-5 < built["errors"]["y"] < 2e-3
    assert not built["widened"]


def test_a_comparison_that_only_chooses_between_floats_is_no_selection():
    model = model_of("p = MatMul(x, first)  r = LeakyRelu(p)  y = MatMul(r, second)")
    assert list(report("build", model, "--fp16")["errors"]) == ["y"]


@pytest.mark.parametrize("kind", ["int8", "int16"])
def test_a_models_own_quantisation_is_no_selection(kind):
    text = """g (float[n,32] x) => (float[n,32] y) { p = MatMul(x, first)
        codes = QuantizeLinear(p, step, zero)  r = DequantizeLinear(codes, step, zero)
        y = MatMul(r, second) }"""
    weights = WEIGHTS | {"step": np.float32(0.05), "zero": np.array(0, kind)}
    assert list(report("build", save_model(text, weights=weights), "--fp16")["errors"]) == ["y"]
