"""Top-k, scans and scatters against NumPy, at sizes on both sides of each change of algorithm."""

import numpy as np
import pytest
from kernel_devices import engine_on, on_every_device, side_by_side

DTYPES = {
    kind: np.dtype({"float": "f", "double": "d"}.get(kind, kind))
    for kind in ["float", "double", "float16", "int8", "uint8", "int32", "int64", "uint64"]
}


def rows_to_order(dtype, rows, length, random):
    """Distinct values, then ties among the strangest ones, a sorted row and a constant one."""
    if dtype.kind == "f":
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 1e-7, 3], dtype)
        x = random.standard_normal((rows, length)).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        pool = np.array([limits.min, limits.max, 0, 1, 7], dtype)
        x = random.integers(limits.min, limits.max, (rows, length), dtype)
    x[1::4] = random.choice(pool, x[1::4].shape)
    x[2::4].sort()
    x[3::4] = pool[1]
    return x


def best_positions(x, k, largest):
    if not largest:
        return np.argsort(x, kind="stable")[:, :k]
    return x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, : -k - 1 : -1]


# (rows, length, k)
SELECTIONS = [
    *[(5, 1, 1), (70, 7, 2), (5, 32, 32), (5, 33, 1), (5, 33, 33), (5, 128, 8), (5, 700, 40)],
    *[(4, 1024, 1024), (4, 1025, 256), (4, 2000, 600), (4, 2049, 2049), (4, 4096, 4096)],
    *[(4, 4097, 4097), (4, 8400, 300), (4, 8400, 2048), (4, 16385, 4096), (4, 50001, 50)],
    *[(530, 1030, 5), (4, 66000, 4100), (2, 70001, 70001)],
]


@on_every_device
def test_top_k_of_any_size(device):
    kinds = [(kind, i % 2 == 0) for i, kind in enumerate(DTYPES)] + [("float", False)]
    run = side_by_side(
        device,
        [
            ([f"{kind}[?r,?n]", "int64[1]"], f"TopK<largest={largest:d}>({{}}, {{}})")
            for kind, largest in kinds
        ],
    )
    random = np.random.default_rng(0)
    for rows, length, k in SELECTIONS:
        xs = [rows_to_order(DTYPES[kind], rows, length, random) for kind, _ in kinds]
        results = run([(x, np.array([k])) for x in xs])
        for x, found, (kind, largest) in zip(xs, results, kinds, strict=True):
            wanted = best_positions(x, k, largest)
            np.testing.assert_array_equal(found, wanted, f"{k} of {kind}{x.shape}")


def constant(value):
    return f"Constant<value = int64[1] {{{value}}}>()"


@on_every_device
def test_top_k_of_fixed_sizes(device):
    sizes = [(5, 8, 2), (5, 100, 6), (5, 128, 128), (4, 8400, 300), (4, 50001, 33)]
    inputs = ", ".join(f"float[{rows},{length}] x{i}" for i, (rows, length, _) in enumerate(sizes))
    outputs = ", ".join(f"y{i}" for i in range(len(sizes)))
    nodes = [
        f"k{i} = {constant(k)} v{i}, y{i} = TopK(x{i}, k{i})" for i, (*_, k) in enumerate(sizes)
    ]
    engine = engine_on(device, f"({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}")
    random = np.random.default_rng(0)
    xs = [rows_to_order(DTYPES["float"], rows, length, random) for rows, length, _ in sizes]
    results = engine.run({f"x{i}": x for i, x in enumerate(xs)})
    for i, (x, (*_, k)) in enumerate(zip(xs, sizes, strict=True)):
        np.testing.assert_array_equal(results[f"y{i}"], best_positions(x, k, True))


@on_every_device
def test_unique_of_many(device):
    engine = engine_on(device, "(int32[n] x) => (y, i, g, c) { y, i, g, c = Unique(x) }")
    x = np.random.default_rng(0).integers(-3000, 3000, 20001, np.int32)
    found = engine.run({"x": x})
    for name, wanted in zip("yigc", np.unique(x, True, True, True), strict=True):
        np.testing.assert_array_equal(found[name], wanted)


@on_every_device
def test_running_sums_of_any_size(device):
    kinds = ["float", "double", "float16", "int32", "int64"]
    inputs = ", ".join(f"{kind}[a,n,b] x{kind}" for kind in kinds)
    nodes = " ".join(f"y{kind} = CumSum(x{kind}, axis)" for kind in kinds)
    outputs = ", ".join(f"y{kind}" for kind in kinds)
    engine = engine_on(
        device, f"({inputs}) => ({outputs}) {{ axis = Constant<value_int = 1>() {nodes} }}"
    )
    random = np.random.default_rng(0)
    for shape in [
        *[(1, 1, 1), (300, 32, 1), (11, 33, 1), (9, 1024, 1), (3, 1025, 1), (2, 16384, 1)],
        *[(3, 20001, 1), (1, 300000, 1), (2, 9, 300), (3, 700, 5), (2, 40001, 3), (0, 5, 1)],
    ]:
        # Sums of small integers are exact in any order.
        x = random.integers(-9, 10, shape)
        found = engine.run({f"x{kind}": x.astype(DTYPES[kind]) for kind in kinds})
        for kind in kinds:
            wanted = x.cumsum(1).astype(DTYPES[kind])
            np.testing.assert_array_equal(found[f"y{kind}"], wanted, f"{kind}{shape}")


@on_every_device
def test_scatters_of_rows_of_any_width(device):
    cases = [("float", 1), ("float", 6), ("float16", 64), ("uint8", 3), ("int64", 2)]
    types = [[f"{kind}[2,?n,{width}]", f"{kind}[2,?m,{width}]"] for kind, width in cases]
    caches = side_by_side(
        device, [([*pair, "int64[2]"], "TensorScatter({}, {}, {})") for pair in types]
    )
    tables = side_by_side(
        device, [([*pair, "int64[2,?m,2]"], "ScatterND({0}, {2}, {1})") for pair in types]
    )
    random = np.random.default_rng(0)
    for rows, count in [(3, 1), (9001, 300)]:
        pairs = [
            [random.integers(0, 99, (2, n, width)).astype(DTYPES[kind]) for n in (rows, count)]
            for kind, width in cases
        ]
        starts = np.array([rows - count, 1])
        for (data, new), found in zip(pairs, caches([[*p, starts] for p in pairs]), strict=True):
            wanted = data.copy()
            wanted[0, -count:], wanted[1, 1 : count + 1] = new
            np.testing.assert_array_equal(found, wanted)
        # Many updates meet, and the last one wins.
        at = random.integers(0, [2, min(rows, 50)], (2, count, 2))
        for (data, new), found in zip(pairs, tables([[*p, at] for p in pairs]), strict=True):
            wanted = data.copy()
            wanted[at[..., 0], at[..., 1]] = new
            np.testing.assert_array_equal(found, wanted)


@on_every_device
@pytest.mark.parametrize(
    ("given", "expanded", "axis"),
    [
        ((2, 9, 1, 1), (2, 9, 3, 4), 1),
        ((9, 1, 1), (1, 9, 3, 4), 1),
        ((9, 3, 1), (2, 9, 3, 4), -3),
        ((9, 1, 1), (2, 9, 2, 4), 1),
        ((9, 1, 1), (2, 9, 3, 3), 1),
        ((1,), (2, 5, 3, 4), 3),
    ],
)
def test_expanded_indices_gather_and_scatter_as_stored_ones_do(device, given, expanded, axis):
    def typed(shape):
        return ",".join(map(str, shape))

    text = f"""(float[2,5,3,4] x, int64[{typed(given)}] few, int64[{typed(expanded)}] many,
                float[{typed(expanded)}] new) => (a, b, c, d) {{
      shape = Shape(many)
      spread = Expand(few, shape)
      a = GatherElements<axis={axis}>(x, spread)
      b = GatherElements<axis={axis}>(x, many)
      c = ScatterElements<axis={axis}, reduction="add">(x, spread, new)
      d = ScatterElements<axis={axis}, reduction="add">(x, many, new) }}"""
    random = np.random.default_rng(0)
    few = random.integers(-4, 4, given)
    feed = {"few": few, "many": np.broadcast_to(few, expanded).copy()}
    feed["x"], feed["new"] = (
        random.integers(0, 99, s).astype("f") for s in [(2, 5, 3, 4), expanded]
    )
    found = engine_on(device, text).run(feed)
    np.testing.assert_array_equal(found["a"], found["b"])
    np.testing.assert_array_equal(found["c"], found["d"])
    assert not np.array_equal(found["c"], feed["x"])
