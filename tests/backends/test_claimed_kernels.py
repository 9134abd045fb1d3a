"""The kernels that replace a front end's formula must agree with it, and with NumPy."""

import numpy as np
import onnx
import pytest
from harness import random_floats

import tinforge


def engines(text, devices=("cpu", "reference")):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {text}')
    return [tinforge.open_engine(model.SerializeToString(), device=device) for device in devices]


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("is_inverse", [0, 1])
def test_dft_of_any_length(kind, is_inverse):
    [engine] = engines(f"({kind}[r,n,2] x) => (y) {{ y = DFT<inverse={is_inverse}>(x) }}", ["cpu"])
    for rows, length in [
        *((n % 19 + 1, n) for n in range(1, 70)),
        (40, 512),
        (2, 8000),
        (3, 10007),
        (0, 5),
    ]:
        x = random_floats(rows, length, 2).astype("f" if kind == "float" else "d")
        wanted = (np.fft.ifft if is_inverse else np.fft.fft)(x.astype("d") @ [1, 1j])
        found = engine.run({"x": x})["y"].astype("d") @ [1, 1j]
        assert np.linalg.norm(found - wanted) <= 10 * np.finfo(x.dtype).eps * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    "kind", ["float", "double", "float16", "int8", "uint8", "int32", "int64", "uint64"]
)
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_ties_zeros_and_nans(kind, largest):
    pair = engines(f"({kind}[r,n] x, int64[1] k) => (i) {{ v, i = TopK<largest={largest}>(x, k) }}")
    dtype = np.dtype({"float": "f", "double": "d"}.get(kind, kind))
    if dtype.kind == "f":
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 1e-7, 3], dtype)
    else:
        pool = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 7], dtype)
    random = np.random.default_rng(0)
    for length, k in [(1, 1), (33, 1), (33, 33), (700, 5), (700, 40), (2000, 600), (2000, 2000)]:
        x = np.stack(
            [
                random.choice(pool, length),
                np.sort(random.choice(pool, length)),
                np.full(length, pool[0]),
                np.full(length, pool[1]),
                random.uniform(0, 100, length).astype(dtype),
            ]
        )
        found, wanted = (engine.run({"x": x, "k": np.array([k])})["i"] for engine in pair)
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(1000,), (7, 33), (3, 1, 5, 9), (50, 1), (4, 0, 3)])
def test_non_zero(shape):
    sizes = ",".join(f"n{axis}" for axis in range(len(shape)))
    [engine] = engines(f"(float[{sizes}] x) => (y) {{ y = NonZero(x) }}", ["cpu"])
    for share in (0, 0.02, 0.5, 1):
        x = np.where(np.random.default_rng(0).random(shape) < share, np.nan, -0.0).astype("f")
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.nonzero(x))


@pytest.mark.parametrize("threshold", [0, 0.4, 1])
def test_nms_with_ties_and_strange_boxes(threshold):
    pair = engines(
        """(float[b,n,4] boxes, float[b,c,n] scores, int64 most, float overlap, float least)
          => (y) { y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    )
    random = np.random.default_rng(0)
    for count, most in [(0, 5), (1, 0), (40, -1), (40, 3), (150, 2**62)]:
        boxes = random.integers(0, 12, (2, count, 4)).astype("f")
        boxes[:, ::17, 1] = np.nan
        boxes[:, 5::19, 2] = np.inf
        scores = random.choice([np.nan, np.inf, 0.1, 0.3, 0.5, 0.9], (2, 3, count)).astype("f")
        feed = {"boxes": boxes, "scores": scores, "most": np.array(most)}
        feed |= {"overlap": np.array(threshold, "f"), "least": np.array(0.1, "f")}
        np.testing.assert_array_equal(*(engine.run(feed)["y"] for engine in pair))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align_of_regions_outside_reversed_and_on_nans(mode, ratio, transform):
    pair = engines(
        f"""(float[b,c,h,w] x, float[n,4] r, int64[n] i) => (y) {{
          y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=3, output_width=2,
                       coordinate_transformation_mode="{transform}">(x, r, i) }}"""
    )
    random = np.random.default_rng(0)
    for height, width in [(9, 13), (1, 2)]:
        x = random_floats(2, 5, height, width)
        x[0, 1, 0, 1], x[1, 2], x[1, 3, -1, -1] = np.nan, -abs(x[1, 2]), np.inf
        regions = random.uniform(-4, 4 + width, (80, 4)).astype("f")
        regions[:10] = regions[:10].round() + 0.5
        feed = {"x": x, "r": regions, "i": random.integers(0, 2, 80)}
        np.testing.assert_allclose(*(engine.run(feed)["y"] for engine in pair), atol=1e-5)
