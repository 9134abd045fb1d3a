"""Rewrites and tilings that only start at sizes which the random graphs do not reach."""

import numpy as np
import onnx
import pytest
from harness import random_floats

import tinforge


def model_of(nodes, weights=None, inputs="float[n,c,h,w] x"):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({inputs}) => (y) {{ {nodes} }}'
    )
    for name, array in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model.SerializeToString()


def assert_as_reference(model, x, tolerance=1e-5):
    found, wanted = (
        tinforge.open_engine(model, device=device, cache_mode="off").run({"x": x})["y"]
        for device in (None, "reference")
    )
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def random_step(random, i, weights):
    axis = random.integers(4)
    x, y = f"v{i}", f"v{i + 1}"
    weights |= {
        f"axis{i}": [axis],
        f"cut{i}": [random.integers(1, 4)],
        f"step{i}": [random.choice([2, -1])],
    }
    weights |= {
        f"pads{i}": random.integers(0, 3, 8),
        f"end{i}": [-999 if weights[f"step{i}"][0] < 0 else 999],
    }
    return random.choice(
        [
            f"{y} = Pad({x}, pads{i})",
            f"{y} = Pad({x}, pads{i}, two)",
            f"a{i} = Neg({x}) {y} = Concat<axis={axis}>({x}, a{i})",
            f"a{i} = Slice({x}, cut{i}, far, axis{i}) b{i} = Slice({x}, front, cut{i}, axis{i})"
            f" {y} = Concat<axis={axis}>(a{i}, b{i})",
            f"{y} = Slice({x}, cut{i}, end{i}, axis{i}, step{i})",
            f"{y} = Transpose<perm={random.permutation(4).tolist()}>({x})",
            f"{y} = Add({x}, two)",
            f"a{i} = Less({x}, two) {y} = Where(a{i}, {x}, two)",
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_pads_slices_and_concatenations(seed):
    random = np.random.default_rng(seed)
    weights = {"two": np.float32(2), "far": [999], "front": [0]}
    nodes = " ".join(random_step(random, i, weights) for i in range(4))
    weights = {name: one for name, one in weights.items() if name in nodes}
    shape = random.permutation([5, 7, 18, 37])
    inputs = f"float[{','.join(map(str, shape)) if seed % 2 else 'n,c,h,w'}] x"
    model = model_of(f"v0 = Identity(x) {nodes} y = Abs(v4)", weights, inputs)
    assert_as_reference(model, random_floats(*shape), 0)


@pytest.mark.parametrize("groups", [1, 8, 32])
def test_a_group_norm_between_convolutions_keeps_its_digits(groups):
    weights = {
        "k": random_floats(64, 3, 1, 1),
        "b": np.full(64, 30, "f"),
        "scale": random_floats(64),
    }
    nodes = f"h = Conv(x, k, b) y = GroupNormalization<num_groups={groups}>(h, scale, scale)"
    assert_as_reference(
        model_of(nodes, weights, "float[n,3,r,s] x"), random_floats(2, 3, 33, 41), 2e-4
    )


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("channels", [1, 3, 40])
def test_large_pools(name, channels):
    x = random_floats(2, channels, 23, 45)
    x[0, 0, 5, 5] = np.nan
    nodes = f"y = {name}<kernel_shape=[7,9], pads=[3,4,1,0], dilations=[2,1]>(x)"
    assert_as_reference(model_of(nodes), x)


@pytest.mark.parametrize(("channels", "repeats"), [(100, 1), (12, 3)])
def test_large_depthwise_windows(channels, repeats):
    weights = {
        "k": random_floats(channels * repeats, 1, 7, 7),
        "b": random_floats(channels * repeats),
    }
    nodes = f"h = Conv<group={channels}, pads=[3,3,3,3]>(x, k, b) y = Relu(h)"
    assert_as_reference(
        model_of(nodes, weights, f"float[n,{channels},r,s] x"),
        random_floats(1, channels, 9, 40),
        1e-4,
    )


@pytest.mark.parametrize(
    ("name", "function"), [("Exp", np.exp), ("Atan", np.arctan), ("Pow", np.power)]
)
def test_vector_functions_are_right_to_the_last_bits(name, function):
    random = np.random.default_rng(0)
    special = [
        0,
        -0.0,
        1,
        -1,
        2,
        -3,
        0.5,
        np.inf,
        -np.inf,
        np.nan,
        1e-40,
        3e38,
        88.5,
        -87.5,
        -103,
        -200,
    ]
    values = np.concatenate(
        [special, random.uniform(-110, 110, 200), random.normal(0, 2, 200)]
    ).astype("f")
    x = np.stack(np.meshgrid(values, values))[: 2 if name == "Pow" else 1]
    names = "ab"[: len(x)]
    model = model_of(
        f"y = {name}({', '.join(names)})", inputs=", ".join(f"float[r,s] {one}" for one in names)
    )
    found = tinforge.open_engine(model, device="cpu").run(dict(zip(names, x, strict=True)))["y"]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            found, function(*x.astype("d")).astype("f"), rtol=4e-7, atol=2e-38
        )


def test_a_large_result_that_is_held_is_never_written_again():
    engine = tinforge.open_engine(model_of("y = Neg(x)"))
    held = []
    for i in range(12):
        y = engine.run({"x": np.full((1, 1, 300, 300), i, "f")})["y"]
        held += [(i, y[0, 0, -1])] * (i % 4 == 1)
    assert [(i, set(row)) for i, row in held] == [(1, {-1}), (5, {-5}), (9, {-9})]


@pytest.mark.parametrize("before", ["h = Neg(x)", "h = MatMul(x, m)", "h = ReduceSum(x, last)"])
@pytest.mark.parametrize(
    "gate",
    [
        "y = HardSwish(h)",
        "a = Add(h, three) c = Clip(a, zero, six) p = Mul(c, h) y = Div(p, six)",
        "a = Add(h, three) c = Clip(a, zero, six) p = Mul(c, h) y = Add(p, c)",
        "a = Add(h, three) c = Clip(a, six, zero) y = Mul(c, h)",
    ],
)
def test_hard_gates(before, gate):
    weights = {"three": np.float32(3), "zero": np.float32(0), "six": np.float32(6)}
    weights |= {"m": random_floats(19, 19), "last": [-1]}
    x = random_floats(1, 3, 7, 19)
    x[0, :, 0, 0] = np.nan, np.inf, -np.inf
    assert_as_reference(model_of(f"{before} {gate}", weights, "float[n,c,r,19] x"), x)
