import json
import math
from pathlib import Path

import numpy as np
import pytest
from harness import random_floats
from safetensors.numpy import save_file

import tinforge

X = random_floats(2, 3, 4)
POSITIVE = np.abs(X) + 0.5
erf = np.vectorize(math.erf)


def evaluate(formula, *arrays):
    """Inputs have a symbolic first axis, and the engine passes through its file format."""

    def define(g):
        inputs = [g.input(f"x{i}", x.dtype, ("n", *x.shape[1:])) for i, x in enumerate(arrays)]
        g.output("y", formula(g, *inputs))

    engine = tinforge.open_engine(tinforge.open_engine(define, optimization_level=0).to_bytes())
    return engine.run({f"x{i}": x for i, x in enumerate(arrays)})["y"]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def windows(x, size, stride):
    return np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::stride, :]


PADDED = np.pad(X, [(0, 0), (0, 0), (1, 1)])
FILTERS = random_floats(5, 3, 2, seed=1)
CASES = {
    "arithmetic": (lambda g, x: (1 - x) * 2 / (x**2 + 0.5) - -x, (1 - X) * 2 / (X**2 + 0.5) + X),
    "logic": (
        lambda g, x: g.where((x > 0) & ~(x >= 1) | (x < -1), x, 9),
        np.where((X > 0) & (X < 1) | (X < -1), X, 9),
    ),
    "equality": (
        lambda g, x: (g.floor(x) == 0) | (g.floor(x) != 1) & (x <= -1),
        (np.floor(X) == 0) | (X <= -1),
    ),
    "extremes": (lambda g, x: g.minimum(g.maximum(x, -0.5), 0.5), X.clip(-0.5, 0.5)),
    "roots": (lambda g, x: g.log(g.sqrt(g.abs(x) + 0.5)), np.log(POSITIVE) / 2),
    "waves": (
        lambda g, x: g.sin(x) + 2 * g.cos(x) + 3 * g.tanh(x) + g.exp(x),
        np.sin(X) + 2 * np.cos(X) + 3 * np.tanh(X) + np.exp(X),
    ),
    "erf": (lambda g, x: g.erf(x) + g.gelu(x), erf(X) + X / 2 * (1 + erf(X / 2**0.5))),
    "gelu_tanh": (
        lambda g, x: g.gelu_tanh(x),
        X / 2 * (1 + np.tanh(0.7978846 * (X + 0.044715 * X**3))),
    ),
    "gates": (
        lambda g, x: g.relu(x) + g.silu(x) + g.sigmoid(x),
        X.clip(0) + (X + 1) / (1 + np.exp(-X)),
    ),
    "cast": (lambda g, x: (x * 10).cast(np.int32), (X * 10).astype(np.int32)),
    "sum": (lambda g, x: g.sum(x, (0, -1)) + g.mean(x, (2, 0)), X.sum((0, 2)) + X.mean((0, 2))),
    "max": (
        lambda g, x: g.max(x, 1, keepdims=True) - g.min(x, 1, True),
        np.ptp(X, 1, keepdims=True),
    ),
    "argmax": (lambda g, x: g.argmax(x, -1), X.argmax(-1)),
    "cumsum": (lambda g, x: g.cumsum(x, 1), X.cumsum(1)),
    "reshape": (lambda g, x: x.reshape((-1, 4)).reshape(("n", 6, -1)), X.reshape(2, 6, 2)),
    "transpose": (lambda g, x: x.transpose((1, 2, 0)).T, X.transpose(1, 0, 2)),
    "slice": (lambda g, x: x.slice(-1, -3, 2).slice(0, -1, 1), X[-1:, :, 1:3]),
    "sizes": (
        lambda g, x: (g.arange(x.shape[0]) + g.size("n")).broadcast_to((3, "n")),
        [[2, 3]] * 3,
    ),
    "concat": (lambda g, x: g.pad(g.concat([x, x], 0), -1, 1, 1), np.concatenate([PADDED] * 2)),
    "gather": (lambda g, x: g.gather(x, g.constant([[2, -1]]), 2), X.take([[2, -1]], 2)),
    "matmul": (lambda g, x: g.softmax(x @ x.T), softmax(X @ X.swapaxes(1, 2))),
    "layer_norm": (
        lambda g, x: g.layer_norm(x, x, x),
        (X - X.mean(-1, keepdims=True)) / np.sqrt(X.var(-1, keepdims=True) + 1e-5) * X + X,
    ),
    "rms_norm": (
        lambda g, x: g.rms_norm(x, x),
        X * X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-6),
    ),
    "conv": (
        lambda g, x: g.conv(
            x, g.constant(FILTERS), g.constant(np.ones(5, "f4")), strides=2, padding=1
        ),
        np.einsum("ncik,fck->nfi", windows(PADDED, 2, 2), FILTERS) + 1,
    ),
    "max_pool": (lambda g, x: g.max_pool(x, 2, strides=2), windows(X, 2, 2).max(-1)),
    "average_pool": (
        lambda g, x: g.average_pool(x, [3], padding=1),
        windows(PADDED, 3, 1).mean(-1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operation_matches_numpy(name):
    formula, expected = CASES[name]
    found = evaluate(formula, X)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_attention_with_shared_heads_a_mask_and_earlier_keys():
    q, k, v = (
        random_floats(2, 3, 4, 8),
        random_floats(2, 5, 2, 8, seed=1),
        random_floats(2, 5, 2, 8, seed=2),
    )
    mask = np.ones((2, 1, 1, 5), bool)
    mask[1, ..., 1] = False
    found = evaluate(lambda g, q, k, v, m: g.attention(q, k, v, mask=m, causal=True), q, k, v, mask)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) / 8**0.5
    scores = np.where(mask & np.tri(3, 5, 2, bool), scores, -np.inf)
    expected = np.einsum("bhqk,bkhd->bqhd", softmax(scores), v.repeat(2, 2))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda g, x: x @ x, "matmul: .*inner sizes"),
        (lambda g, x: x + x.T, "add: "),
        (lambda g, x: x + x.cast("int32"), "add: "),
        (lambda g, x: x.cast("int32") * 0.5, "cast the int32 tensor"),
        (lambda g, x: x.cast("uint8") + 256, "256 does not fit in uint8"),
        (lambda g, x: x.reshape((5, 5)), "reshape: "),
        (lambda g, x: x.reshape(("m", -1)), "size named 'm'"),
        (lambda g, x: x.slice(1, 2, 2), "slice: "),
        (lambda g, x: g.softmax(x, 3), "softmax: "),
        (lambda g, x: g.max_pool(x, 2, strides=0), "max_pool: 0 is out of range"),
        (lambda g, x: g.input("x", "float32", ()), "already in use"),
        (lambda g, x: bool(x > 0), "no truth"),
    ],
)
def test_mistake_is_raised_at_its_call(mistake, cause):
    def define(g):
        x = g.input("x", "float32", (2, 3, 4))
        with pytest.raises(tinforge.ModelError, match=cause):
            mistake(g, x)
        g.output("y", x + 1)

    np.testing.assert_array_equal(tinforge.open_engine(define).run({"x": X})["y"], X + 1)


def test_sharded_weights_with_metadata_and_their_own_precision():
    save_file({"a": np.float16([1, 2])}, "1.safetensors", {"by": "first"})
    save_file({"b": np.float16([3, 4])}, "2.safetensors", {"by": "second", "more": "yes"})
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    Path("model.safetensors.index.json").write_text(json.dumps(index), "utf-8-sig")

    def define(g):
        w = g.weights("model.safetensors.index.json")
        assert (w.names, w.metadata) == (["a", "b"], {"by": "first", "more": "yes"})
        with pytest.raises(tinforge.ModelError, match=r"no tensor 'model\.a'; they have 'a'"):
            w["model.a"]
        with pytest.raises(tinforge.FileError, match=r"'a' of '1\.safetensors' is also in"):
            g.weights(["1.safetensors", "1.safetensors"])
        g.output("y", g.input("x", "float16", [2]) * w["a"] + w["b"])

    y = tinforge.open_engine(define).run({"x": np.float16([1, 1])})["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [4, 6])


def test_changed_function_misses_with_no_version():
    for amount, status in [(1, "miss"), (2, "miss"), (1, "hit")]:
        engine = tinforge.open_engine(
            lambda g, k=amount: g.output("y", g.input("x", "int8", ()) + k)
        )
        assert (engine.cache_report.status, engine.run({"x": 0})["y"]) == (status, amount)


def test_versioned_hit_skips_the_function_but_sees_new_weights():
    calls = []

    def define(g):
        calls.append(g)
        x = g.input("x", "float32", [1])
        g.output("y", x + g.weights("w.safetensors")["w"] + g.constant(np.float32([10])))

    options = {"name": "adder", "graph_version": 1, "weights": "w.safetensors"}
    for weight, status, count in [(1, "miss", 1), (1, "hit", 1), (2, "miss", 2), (1, "hit", 2)]:
        save_file({"w": np.float32([weight])}, "w.safetensors")
        engine = tinforge.open_engine(define, **options)
        assert (engine.cache_report.status, len(calls)) == (status, count)
        assert engine.run({"x": [0.0]})["y"] == [10 + weight]
    with pytest.raises(tinforge.InputError, match="must be among"):
        tinforge.open_engine(define, name="adder", graph_version=1)
    with pytest.raises(tinforge.ModelError, match="already returned"):
        calls[0].input("late", "float32", [1])


def test_a_numpy_number_is_an_operand():
    found = evaluate(lambda g, x: np.float32(3) * 2**x, X)
    np.testing.assert_allclose(found, 3 * 2**X, rtol=1e-5)


def two_checkpoints(g):
    first, second = (g.weights(f"{name}.safetensors")["w"] for name in "ab")
    g.output("y", g.input("x", "float32", (1,)) * first + second)


@pytest.fixture
def checkpoints():
    for name, value in [("a", 2), ("b", 3), ("c", 5)]:
        save_file({"w": np.float32([value])}, f"{name}.safetensors")


def test_one_name_in_two_checkpoints_is_never_confused(checkpoints):
    engine = tinforge.open_engine(two_checkpoints)
    assert engine.run({"x": np.float32([10])})["y"] == 23
    with pytest.raises(tinforge.ModelError, match="unlike weights named 'w'"):
        tinforge.open_engine(engine.to_bytes(), weights="c.safetensors")
    files = ["a.safetensors", "b.safetensors"]
    with pytest.raises(tinforge.FileError, match="also in an earlier file"):
        tinforge.open_engine(two_checkpoints, name="n", graph_version=1, weights=files)


def test_weights_that_the_function_never_asks_for_are_refused(checkpoints):
    with pytest.raises(tinforge.InputError, match=r"'c\.safetensors', but the graph's function"):
        tinforge.open_engine(two_checkpoints, weights="c.safetensors")


def test_a_version_of_none_is_no_version():
    for step in [1, 2]:

        def define(g, step=step):
            g.output("y", g.input("x", "int32", ()) + step)

        engine = tinforge.open_engine(define, name="n", graph_version=None)
        assert engine.run({"x": 0})["y"] == step


def test_sums_are_not_limited_by_their_type():
    found = evaluate(lambda g, x: g.mean(x, [1]), np.int8([[100, 120]]))
    assert found.ravel().tolist() == [110]
    found = evaluate(lambda g, x: g.cumsum(x, 1), np.float16([[2048, 1, 1]]))
    assert found.tolist() == [[2048, 2048, 2050]]


def test_an_array_beside_a_value_becomes_a_constant():
    row, matrix = random_floats(4, seed=1), random_floats(4, 4, seed=2)
    for formula in (
        lambda x: x + row,
        lambda x: row - x * np.float64(2),
        lambda x: x @ matrix,
        lambda x: row < x,
    ):
        found = evaluate(lambda g, x, formula=formula: formula(x), X)
        np.testing.assert_allclose(found, formula(X), atol=1e-5)
    with pytest.raises(tinforge.Error, match="float64"):
        evaluate(lambda g, x: x + np.zeros(4), X)
    with pytest.raises(TypeError, match="not str"):
        evaluate(lambda g, x: x + "text", X)


def test_the_name_of_a_weights_file_may_be_in_capitals():
    save_file({"w": np.float32([1, 2, 3, 4])}, "A.SAFETENSORS")
    found = evaluate(lambda g, x: x + g.weights("A.SAFETENSORS")["w"], X)
    np.testing.assert_allclose(found, X + np.arange(1, 5), atol=1e-6)
