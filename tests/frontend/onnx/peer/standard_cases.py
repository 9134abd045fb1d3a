"""Standard operators, with mixes of attributes that ONNX's own cases leave out."""

import numpy as np
from case_writer import Fixed


def convolutions(w):
    rank, groups = w.pick(1, 2, 2, 3), w.pick(1, 1, 2)
    kernel = w.sizes(1, 4, rank)
    window = {"strides": w.sizes(1, 3, rank), "dilations": w.sizes(1, 2, rank), "group": groups}
    padding = {"pads": w.sizes(0, 2, 2 * rank)}
    x = w.floats(2, 2 * groups, *w.sizes(7, 9, rank))
    w.op(
        "Conv",
        x,
        Fixed(w.floats(3 * groups, 2, *kernel)),
        w.floats(3 * groups),
        **window,
        **padding,
    )
    extra = [int(w.integers(0, stride - 1)) for stride in window["strides"]]
    weights = Fixed(w.floats(2 * groups, 3, *kernel))
    w.op("ConvTranspose", x, weights, output_padding=extra, **window, **padding)
    same = {
        "auto_pad": w.pick("SAME_UPPER", "SAME_LOWER"),
        "strides": window["strides"],
        "group": groups,
    }
    w.op("Conv", x, w.floats(groups, 2, *kernel), **same)
    w.op("ConvTranspose", x, w.floats(2 * groups, 1, *[k + 2 for k in kernel]), **same)
    small = w.integers(0, 255, *x.shape, dtype=np.uint8)
    codes = Fixed(w.integers(0, 255, 3 * groups, 2, *kernel, dtype=np.uint8))
    w.op(
        "ConvInteger", small, codes, Fixed(120, np.uint8), Fixed(130, np.uint8), **window, **padding
    )


def pools(w):
    rank = w.pick(1, 2, 2, 3)
    x = w.floats(2, 3, *w.sizes(5, 9, rank))
    window = {
        "kernel_shape": w.sizes(2, 3, rank),
        "strides": w.sizes(1, 3, rank),
        "pads": w.sizes(0, 1, 2 * rank),
        "dilations": w.sizes(1, 2, rank),
        "ceil_mode": w.pick(0, 1),
    }
    w.op("MaxPool", x, outputs=2, storage_order=w.pick(0, 1), **window)
    w.op("AveragePool", x, count_include_pad=w.pick(0, 1), **window)
    w.op("LpPool", x, p=w.pick(1, 2, 3), **window)
    w.op("GlobalLpPool", x, p=w.pick(1, 2, 3))
    w.op("LRN", w.floats(2, 7, 3, 2), size=w.pick(3, 5), alpha=0.5)


def resizes(w):
    x = w.floats(1, 2, *w.sizes(3, 9, 2))
    style = {
        "mode": w.pick("nearest", "linear", "cubic"),
        "nearest_mode": w.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    transforms = ("half_pixel", "pytorch_half_pixel", "asymmetric")
    scales = [1, 1, w.pick(0.5, 0.7, 1.5, 2, 3), w.pick(0.75, 1, 2, 2.5)]
    w.op(
        "Resize",
        x,
        None,
        Fixed(scales, np.float32),
        coordinate_transformation_mode=w.pick(*transforms),
        **style,
    )
    sizes = w.pick(Fixed, np.array)([1, 2, *w.sizes(2, 12, 2)])
    w.op(
        "Resize",
        x,
        None,
        None,
        sizes,
        coordinate_transformation_mode=w.pick("align_corners", *transforms),
        **style,
    )
    w.op("Resize", x, Fixed(scales, np.float32), mode=w.pick("nearest", "linear"), opset=10)
    for mode in ("linear", "cubic"):
        uneven = Fixed([1, 1, 0.8, 1.3], np.float32)
        w.op("Resize", x, None, uneven, mode=mode, coordinate_transformation_mode="align_corners")
    w.op("Upsample", x, scales=[1.0, 1.0, 2.0, 1.5], mode=w.pick("nearest", "linear"), opset=7)


def samples(w):
    x = w.floats(2, 3, 6, 7)
    w.op(
        "GridSample",
        x,
        w.floats(2, 4, 5, 2, low=-2.5, high=2.5),
        mode=w.pick("linear", "nearest"),
        padding_mode=w.pick("zeros", "border", "reflection"),
        align_corners=w.pick(0, 1),
    )
    corner = w.floats(4, 2, low=-2, high=9)
    rois = np.concatenate([corner, corner + w.floats(4, 2, low=0.2, high=9)], 1)
    w.op(
        "RoiAlign",
        x,
        rois,
        w.integers(0, 1, 4),
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        sampling_ratio=w.pick(0, 2),
        coordinate_transformation_mode=w.pick("half_pixel", "output_half_pixel"),
    )
    with_image = np.concatenate([w.integers(0, 1, 4, 1, dtype=np.float32), rois], 1)
    w.op("MaxRoiPool", x, with_image, pooled_shape=[2, 4], spatial_scale=0.5)


def slices(w):
    x = w.floats(5, 6, w.pick(0, 1, 4))
    bounds = (-(2**63), -7, -3, -1, 0, 1, 2, 5, 9, 2**62)
    starts, ends = ([w.pick(*bounds) for _ in range(2)] for _ in range(2))
    steps = Fixed([w.pick(-3, -1, 1, 2), w.pick(-1, 1, 1)])
    for kind in (Fixed, np.array):
        w.op("Slice", x, kind(starts), kind(ends), Fixed([1, -1]), steps)
    pads = w.pick(Fixed, np.array)(w.sizes(-1, 2, 4))
    w.op("Pad", w.floats(6, 7), pads, mode="constant")
    w.op("Pad", w.floats(3, 4), Fixed(w.sizes(0, 2, 4)), mode=w.pick("reflect", "edge", "wrap"))
    w.op("Reshape", w.floats(2, 3, 4), np.array(w.pick([0, -1], [-1, 0, 2], [4, 0, -1, 1])))
    w.op("Expand", w.floats(3, 1), np.array(w.pick([2, 1, 4], [1], [3, 0])))
    w.op("Range", *[np.array(v) for v in (w.pick(-3, 0, 7), w.pick(-5, 0, 9), w.pick(-2, 1, 3))])


def selections(w):
    x = w.integers(0, 2, w.pick(1, 5, 40), 3, 2, dtype=np.float32)
    w.op("Unique", x, outputs=4, sorted=w.pick(0, 1))
    w.op("Unique", x, outputs=4, sorted=w.pick(0, 1), axis=w.pick(0, 1, -1))
    w.op("NonZero", x * w.pick(0, 1, 1))
    w.op("TopK", x, np.array([w.pick(0, 1, 3)]), outputs=2, axis=1, largest=w.pick(0, 1))
    w.op("ArgMax", x, axis=w.pick(0, 1), select_last_index=w.pick(0, 1), keepdims=w.pick(0, 1))
    w.op("GatherND", w.floats(3, 4, 5, 2), w.integers(-4, 3, 3, 6, 2), batch_dims=1)
    w.op(
        "ScatterElements",
        w.floats(4, 5),
        w.integers(-4, 3, 6, 3),
        w.floats(6, 3),
        reduction=w.pick("add", "mul", "max"),
    )


def recurrences(w):
    steps, way = w.pick(1, 3, 20), w.pick("forward", "reverse", "bidirectional")
    ways = 2 if way == "bidirectional" else 1
    lengths = w.pick(None, w.integers(1, steps, 2, dtype=np.int32))
    clip = w.pick({}, {"clip": 0.8})

    def inputs(gates):
        weights = (w.floats(ways, 4 * gates, n, low=-0.5, high=0.5) for n in (3, 4))
        biases = w.floats(ways, 8 * gates)
        return w.floats(steps, 2, 3), *map(Fixed, weights), biases, lengths, w.floats(ways, 2, 4)

    common = {"hidden_size": 4, "direction": way, **clip}
    w.op("RNN", *inputs(1), outputs=2, activations=[w.pick("Tanh", "Relu")] * ways, **common)
    w.op("GRU", *inputs(3), outputs=2, linear_before_reset=w.pick(0, 1), **common)
    state, peepholes = w.floats(ways, 2, 4), w.pick(None, w.floats(ways, 12))
    w.op("LSTM", *inputs(4), state, peepholes, outputs=3, input_forget=w.pick(0, 1), **common)


def products(w):
    equation, *shapes = w.pick(
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
        ("iji->j", (3, 4, 3)),
        ("i,j->ji", (3,), (4,)),
        ("bqnc,bnchw->bqnhw", (1, 2, 3, 4), (1, 3, 4, 2, 2)),
        ("cb,ab", (2, 3), (4, 3)),
        ("ij,ij->", (2, 3), (2, 3)),
    )
    w.op("Einsum", *[w.floats(*shape) for shape in shapes], equation=equation)
    size = w.pick(1, 4, 18)
    w.op("Det", w.floats(2, size, size), tolerance=(2e-3, 1e-5))


def signals(w):
    length = w.pick(7, 16, 300, 512, 257)
    x = w.floats(2, length, w.pick(1, 2))
    spectrum = np.fft.fft(x[..., 0] + (1j * x[..., 1] if x.shape[2] == 2 else 0), axis=1)
    expected = np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)
    w.op("DFT", x, expected=[expected])
    signal, window = w.floats(2, 900, 1), Fixed(w.floats(w.pick(16, 400), low=0))
    w.op("STFT", signal, Fixed(160), window, tolerance=(1e-3, 1e-3))


FAMILIES = (
    convolutions,
    pools,
    resizes,
    samples,
    slices,
    selections,
    recurrences,
    products,
    signals,
)
