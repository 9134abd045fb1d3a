"""The kernels that replace a front end's formula must agree with it, and with NumPy."""

import itertools

import numpy as np
import pytest
from harness import random_floats
from kernel_devices import engine_on, on_every_device, side_by_side

REALS = {"float": "f", "double": "d"}


def assert_transform(x, found, is_inverse):
    signal = x.astype("d") @ [1, 1j][: x.shape[-1]]
    wanted = (np.fft.ifft if is_inverse else np.fft.fft)(signal)[:, : found.shape[1]]
    error = np.linalg.norm(found.astype("d") @ [1, 1j] - wanted)
    assert error <= 10 * np.finfo(x.dtype).eps * np.linalg.norm(wanted), (x.dtype, x.shape)


@on_every_device
def test_dft_of_any_length(device):
    cases = [*itertools.product(REALS, [2], [0, 1]), ("float", 1, 0)]
    run = side_by_side(
        device,
        [([f"{kind}[?r,?n,{parts}]"], f"DFT<inverse={back}>({{}})") for kind, parts, back in cases],
    )
    for rows, length in [
        *((n % 19 + 1, n) for n in range(1, 70)),
        *[(40, 512), (2, 1023), (3, 1025), (2, 4096), (2, 8000), (3, 10007), (1, 131101), (0, 5)],
    ]:
        xs = [random_floats(rows, length, parts).astype(REALS[kind]) for kind, parts, _ in cases]
        for x, found, (*_, back) in zip(xs, run([[x] for x in xs]), cases, strict=True):
            assert found.shape == (rows, length, 2)
            assert_transform(x, found, back)


@on_every_device
def test_dft_of_fixed_lengths(device):
    # (type, length, parts, is inverse, is one-sided)
    cases = [
        *[("float", 512, 1, 0, 1), ("double", 400, 1, 0, 1), ("float", 4096, 1, 0, 0)],
        *[("double", 2, 1, 0, 0), ("double", 42, 1, 1, 0), ("float", 45, 1, 0, 1)],
        *[("float", 1, 2, 0, 0), ("double", 1001, 2, 1, 0), ("double", 2048, 2, 0, 0)],
        *[("double", 6000, 1, 0, 1), ("float", 2**15 * 9, 2, 1, 0), ("double", 34, 2, 0, 0)],
        *[("float", 42, 1, 1, 0), ("float", 1001, 2, 0, 0), ("float", 34, 1, 0, 1)],
    ]
    run = side_by_side(
        device,
        [
            ([f"{kind}[?r,{length},{parts}]"], f"DFT<inverse={back}, onesided={half}>({{}})")
            for kind, length, parts, back, half in cases
        ],
    )
    for rows in (1, 23):
        xs = [
            random_floats(rows if length < 10**5 else 1, length, parts).astype(REALS[kind])
            for kind, length, parts, *_ in cases
        ]
        for x, found, (*_, back, half) in zip(xs, run([[x] for x in xs]), cases, strict=True):
            assert found.shape[1] == (x.shape[1] // 2 + 1 if half else x.shape[1])
            assert_transform(x, found, back)


@on_every_device
def test_stft_frames_and_keeps_a_nan_in_its_own(device):
    for sizes, parts, step, length in [
        *[("3,2000", 1, 160, 512), ("b,n", 1, 160, 400), ("b,n", 2, 96, 32)],
        *[("3,2000", 1, 64, 64), ("b,n", 1, 441, 512)],
    ]:
        engine = engine_on(
            device,
            f"""(float[{sizes},{parts}] x, float[{length}] w) => (y) {{
              step = Constant<value_int={step}>()  y = STFT<onesided={2 - parts}>(x, step, w) }}""",
        )
        for samples in (2000, length, 1531) if sizes == "b,n" else (2000,):
            x, window = random_floats(3, samples, parts), random_floats(length)
            x[1, 20] = np.nan
            frames = x[:, np.arange(0, samples - length + 1, step)[:, None] + np.arange(length)]
            found = engine.run({"x": x, "w": window})["y"]
            is_clean = ~np.isnan(frames).any((2, 3))
            np.testing.assert_array_equal(~np.isnan(found).any((2, 3)), is_clean)
            assert_transform(frames[is_clean] * window[:, None], found[is_clean], False)


@on_every_device
def test_non_zero(device):
    shapes = [(1000,), (7, 33), (3, 1, 5, 9), (50, 1), (4, 0, 3), (129, 1001)]
    sizes = [",".join(f"?{axis}" for axis in range(len(shape))) for shape in shapes]
    run = side_by_side(device, [([f"float[{names}]"], "NonZero({})") for names in sizes])
    random = np.random.default_rng(0)
    for share in (0, 0.02, 0.5, 1):
        xs = [np.where(random.random(shape) < share, np.nan, -0.0).astype("f") for shape in shapes]
        for x, found in zip(xs, run([[x] for x in xs]), strict=True):
            np.testing.assert_array_equal(found, np.nonzero(x))


NMS = """(float[b,n,4] boxes, float[b,c,n] scores, int64 most, float overlap, float least)
  => (y) { y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""


def greedy_nms(boxes, scores, most, overlap, least):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    order = np.argsort(-scores, kind="stable")
    waiting, kept = order[scores[order] > least], []
    while len(waiting) > 0 and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        low, high = np.maximum(boxes[waiting], boxes[best]), np.minimum(boxes[waiting], boxes[best])
        shared = (high[:, 2:] - low[:, :2]).clip(0).prod(1)
        waiting = waiting[shared / (areas[waiting] + areas[best] - shared) <= overlap]
    return kept


@on_every_device
def test_nms(device):
    engine, reference = engine_on(device, NMS), engine_on("reference", NMS)
    random = np.random.default_rng(0)
    # Ties and strange boxes.
    for threshold, (count, most) in itertools.product(
        [0, 0.4, 1], [(0, 5), (1, 0), (20, 9), (40, -1), (40, 3), (150, 2**62)]
    ):
        boxes = random.integers(0, 12, (2, count, 4)).astype("f")
        boxes[:, ::17, 1] = np.nan
        boxes[:, 5::19, 2] = np.inf
        scores = random.choice([np.nan, np.inf, 0.1, 0.3, 0.5, 0.9], (2, 3, count)).astype("f")
        feed = {"boxes": boxes, "scores": scores, "most": np.array(most)}
        feed |= {"overlap": np.array(threshold, "f"), "least": np.array(0.1, "f")}
        np.testing.assert_array_equal(engine.run(feed)["y"], reference.run(feed)["y"])
    # Many boxes, whose areas are exact. Some classes have few candidates, or none.
    for classes, count, most in [(1, 2500, 300), (3, 5000, 5000), (2, 5000, 900), (1, 17000, 1500)]:
        corners = random.integers(0, 400, (count, 2))
        boxes = np.hstack([corners, corners + random.integers(20, 60, (count, 2))]).astype("f")
        scores = (random.random((classes, count)) * [[1], [0.11], [0.05]][:classes]).astype("f")
        limits = {
            "most": np.array(most),
            "overlap": np.array(0.5, "f"),
            "least": np.array(0.1, "f"),
        }
        found = engine.run({"boxes": boxes[None], "scores": scores[None]} | limits)["y"]
        wanted = [
            (0, group, box)
            for group in range(classes)
            for box in greedy_nms(boxes, scores[group], **limits)
        ]
        np.testing.assert_array_equal(found, wanted)


@on_every_device
def test_nms_of_boxes_of_very_unlike_sizes(device):
    random = np.random.default_rng(0)
    corners = random.integers(0, [3000, 40], (3000, 2))
    sides = random.integers(4, 30, (3000, 2)) * random.choice(
        [1, 4, 30], (3000, 1), p=[0.9, 0.08, 0.02]
    )
    boxes = np.hstack([corners, corners + sides]).astype("f")
    scores = random.random(3000, "f")
    engine = engine_on(device, NMS)
    for overlap in [0, 0.0625, 0.5]:
        limits = {"most": np.array(3000), "overlap": np.float32(overlap), "least": np.float32(0)}
        found = engine.run({"boxes": boxes[None], "scores": scores[None, None]} | limits)["y"]
        assert found[:, 2].tolist() == greedy_nms(boxes, scores, **limits)


@on_every_device
def test_nms_within_classes(device):
    text = """(float[2,700,4] boxes, float[2,700,3] scores) => (n, b, s, c) {
      n, b, s, c = EfficientNMS_TRT<max_output_boxes=90, iou_threshold=0.25,
                                    score_threshold=0.2>(boxes, scores) }"""
    random = np.random.default_rng(0)
    feed = {
        "boxes": random.integers(0, 16, (2, 700, 4)).astype("f"),
        "scores": random.random((2, 700, 3), "f"),
    }
    found, wanted = (engine_on(name, text).run(feed) for name in (device, "reference"))
    for name in "nbsc":
        np.testing.assert_array_equal(found[name], wanted[name])


@on_every_device
@pytest.mark.parametrize("channels", ["?c", "8"])
def test_roi_align_of_regions_outside_reversed_and_on_nans(device, channels):
    nodes = [
        (
            [f"float[2,{channels},?h,?w]", "float[?n,4]", "int64[?n]"],
            f"""RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=3, output_width=2,
                         coordinate_transformation_mode="{transform}">({{}}, {{}}, {{}})""",
        )
        for mode, ratio, transform in itertools.product(
            ["avg", "max"], [0, 3], ["half_pixel", "output_half_pixel"]
        )
    ]
    pair = [side_by_side(name, nodes) for name in (device, "reference")]
    random = np.random.default_rng(0)
    for height, width in [(9, 13), (1, 2)]:
        x = random_floats(2, 8 if channels == "8" else 5, height, width)
        x[0, 1, 0, 1], x[1, 2], x[1, 3, -1, -1] = np.nan, -abs(x[1, 2]), np.inf
        regions = random.uniform(-4, 4 + width, (80, 4)).astype("f")
        regions[:10] = regions[:10].round() + 0.5
        feeds = [[x, regions, random.integers(0, 2, 80)]] * len(nodes)
        np.testing.assert_allclose(*(run(feeds) for run in pair), atol=1e-5)
