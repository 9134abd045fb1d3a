"""Inputs and sizes that exporters declare loosely, or whose expressions grow."""

import numpy as np
import pytest
from harness import outputs, random_floats, save_model
from onnx_tools import PYTHON, run_onnx

import tinforge


def as_arrays(lists):
    return {name: np.array(values) for name, values in lists.items()}


def test_axes_of_one_name_may_differ_where_the_model_allows_it():
    save_model("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }")
    for options in ({}, {"input_shapes": {"a": [2], "b": [5]}}):
        engine = tinforge.open_engine("model.onnx", **options)
        for sizes in [(3, 3), (2, 5), (4, 0), (1, 1)]:
            a, b = map(random_floats, sizes)
            np.testing.assert_array_equal(engine.run({"a": a, "b": b})["y"], [*a, *b])


def test_axes_of_one_name_broadcast_but_must_fit():
    save_model("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    engine = tinforge.open_engine("model.onnx")
    a = random_floats(3)
    np.testing.assert_array_equal(engine.run({"a": a, "b": a[:1]})["y"], a + a[0])
    with pytest.raises(tinforge.InputError, match="broadcast"):
        engine.run({"a": a, "b": a[:2]})


@pytest.mark.parametrize("kept", [1, 2])
def test_a_sliding_window_of_many_steps(kept):
    steps = " ".join(
        f"""a{i} = Slice(x{i}, one, far, one) b{i} = Slice(x{i}, last, far, one) c{i} = Cos(b{i})
        x{i + 1} = Concat<axis=1>(a{i}, c{i})"""
        for i in range(40)
    )
    weights = {"one": np.array([1]), "far": np.array([2**63 - 1]), "last": np.array([-kept])}
    save_model(f"g (float[2,n] x0) => (x40) {{ {steps} }}", weights=weights)
    engine = tinforge.open_engine("model.onnx")
    for length in (0, 1, 2, 7):
        x = wanted = random_floats(2, length)
        for _ in range(40):
            wanted = np.concatenate([wanted[:, 1:], np.cos(wanted[:, -kept:])], 1)
        np.testing.assert_allclose(engine.run({"x0": x})["x40"], wanted, atol=1e-5)


def test_windows_are_padded_to_a_multiple_with_no_wait_for_the_host():
    """As Swin's blocks are."""
    steps = " ".join(
        f"""n{i} = Shape(x{i}) r{i} = Mod(n{i}, seven) m{i} = Sub(seven, r{i})
        p{i} = Mod(m{i}, seven) pads{i} = Concat<axis=0>(zero, p{i}) y{i} = Pad(x{i}, pads{i})
        w{i} = Reshape(y{i}, windows) s{i} = Softmax(w{i}) f{i} = Reshape(s{i}, flat)
        x{i + 1} = Slice(f{i}, zero, n{i}, zero, two)"""
        for i in range(4)
    )
    numbers = {"seven": [7], "zero": [0], "two": [2], "windows": [-1, 7], "flat": [-1]}
    save_model(f"g (float[n] x0) => (x4) {{ {steps} }}", weights=as_arrays(numbers))
    engine = tinforge.open_engine("model.onnx")
    for length in (1, 28, 300):
        x = random_floats(length)
        found = engine.run({"x0": x})["x4"]
        np.testing.assert_allclose(found, run_onnx("model.onnx", x0=x)["x4"], rtol=1e-5)
    context = engine.create_context()
    context.set_input_shapes({"x0": [300]})
    assert context.output_shape("x4") == (19,)


def test_a_size_that_grows_without_end_is_read_at_run_time():
    steps = " ".join(
        f"s{i} = Mul(n{i}, n{i}) t{i} = Add(s{i}, three) n{i + 1} = Mod(t{i}, prime)"
        for i in range(30)
    )
    text = f"g (float[n] x) => (y) {{ n0 = Shape(x) {steps} y = Tile(x, n30) }}"
    save_model(text, weights=as_arrays({"three": [3], "prime": [101]}))
    engine = tinforge.open_engine("model.onnx")
    for x in map(random_floats, (1, 2, 9)):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], run_onnx("model.onnx", x=x)["y"])


def test_many_inputs_of_their_own_lengths_are_joined_in_order():
    names = [f"x{i}" for i in range(600)]
    inputs = ", ".join(f"float[2,n_{name}] {name}" for name in names)
    save_model(f"g ({inputs}) => (y) {{ y = Concat<axis=1>({', '.join(names)}) }}")
    feed = {name: random_floats(2, i % 4, seed=i) for i, name in enumerate(names)}
    found = tinforge.open_engine("model.onnx").run(feed)["y"]
    np.testing.assert_array_equal(found, np.concatenate(list(feed.values()), 1))


def test_an_initializer_that_is_also_an_input_can_be_given():
    save_model(
        """g (float[n] x, float[k] a, float[1] b, int64[1] axes) => (y) {
          s = Mul(x, a) t = Add(s, b) y = Unsqueeze(t, axes) }""",
        weights={"a": np.array([2], "f"), "b": np.array([3], "f"), "axes": np.array([0])},
    )
    engine = tinforge.open_engine("model.onnx")
    x, one = random_floats(4), np.array([7], "f")
    for given, wanted in [
        ({}, x[None] * 2 + 3),
        ({"a": one}, x[None] * 7 + 3),
        ({"b": one}, x[None] * 2 + 7),
        ({"b": one, "a": x}, x[None] * x + 7),
        ({"axes": np.array([1])}, x[:, None] * 2 + 3),
        ({"a": one}, x[None] * 7 + 3),
        ({}, x[None] * 2 + 3),
    ]:
        np.testing.assert_allclose(engine.run({"x": x} | given)["y"], wanted, 1e-6, strict=True)
    with pytest.raises(tinforge.InputError, match="no input 'c'"):
        engine.run({"x": x, "c": one})
    with pytest.raises(tinforge.InputError, match="replaces an initializer"):
        tinforge.open_engine("model.onnx", precision="fp16").run({"x": x, "a": one})


@pytest.mark.parametrize("runner", ["--trt", "--reference", "--onnxrt"])
def test_loaded_inputs_replace_such_an_initializer(runner):
    text = "g (float[2] x, float[2] a) => (float[2] y) { y = Mul(x, a) }"
    save_model(text, weights={"a": np.ones(2, "f")})
    x, a = random_floats(2), random_floats(2, seed=1)
    found = outputs("model.onnx", {"x": x, "a": a}, runner, env=PYTHON)
    np.testing.assert_allclose(found["y"], x * a)


def test_sizes_that_are_guessed_for_tuning_fit_in_memory():
    text = """g (float[n, a, b] x) => (float[n, 1, k] y) {
        row = Gather<axis=1>(x, far) square = Mul(x, x) wide = Tile(square, many)
        sums = CumSum(wide, one) top = ReduceMax(sums, ones) y = Concat<axis=2>(row, top) }"""
    ones, many = np.array([1]), np.array([1, 1, 1000])
    save_model(text, weights={"far": 5000 * ones, "one": np.array(1), "ones": ones, "many": many})
    engine = tinforge.open_engine("model.onnx")
    assert engine.info.activation_bytes < 2**31
    y = engine.run({"x": np.ones((1, 5001, 1), "f")})["y"]
    np.testing.assert_array_equal(y.ravel(), [1] + 1000 * [5001])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("rank", [5, 8])
def test_pads_on_every_axis_are_read_at_run_time(mode, rank):
    sizes = ", ".join("abcdefgh"[:rank])
    save_model(
        f"""g (float[{sizes}] x, int64[{2 * rank}] pads) => (float[n, m] y) {{
        padded = Pad<mode="{mode}">(x, pads) y = Flatten(padded) }}"""
    )
    x, pads = random_floats(*rank * [2]), np.arange(2 * rank) % 3 % 2
    wanted = np.pad(x, pads.reshape(2, rank).T, mode)
    found = tinforge.open_engine("model.onnx").run({"x": x, "pads": pads})["y"]
    np.testing.assert_array_equal(found, wanted.reshape(len(wanted), -1))


def test_a_size_from_data_need_not_suit_the_tuners_guess():
    text = """g (float[n] x) => (float[1, 8, m] y) <int64[3] row = {1, 1, -1}> {
        at = NonZero(x) kept = Gather(x, at) signal = Reshape(kept, row) y = Conv(signal, w) }"""
    w, x = random_floats(8, 1, 400), random_floats(500)
    save_model(text, weights={"w": w})
    wanted = np.lib.stride_tricks.sliding_window_view(x, 400) @ w[:, 0].T
    found = tinforge.open_engine("model.onnx").run({"x": x})["y"]
    np.testing.assert_allclose(found[0], wanted.T, atol=1e-3)
