"""The cliff finder's cases: a graph in ONNX's text form for each family of operators, its inputs at
a scale of 1 or 10, and the same in PyTorch, which gets `torch`, the inputs and the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Random = np.random.Generator
Feed = Callable[[Random, int], Arrays]


@dataclass
class Case:
    graph: str
    feed: Feed
    in_pytorch: Callable[..., Any] | None = None
    weights: Callable[[], Arrays] = dict


def normal(random: Random, *shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def seeded(**shapes: tuple[int, ...]) -> Callable[[], Arrays]:
    def weights() -> Arrays:
        random = np.random.default_rng(1)
        return {name: 0.05 * normal(random, *shape) for name, shape in shapes.items()}

    return weights


def on(
    shape: tuple[int, ...],
    nodes: str,
    in_pytorch: Callable[..., Any] | None = None,
    *,
    grows: int = 0,
    gives: str = "float[] y",
    **weights: tuple[int, ...],
) -> Case:
    """Of one float input, x. The axis that `grows` with the scale is the symbolic one."""
    sizes = ",".join("n" if axis == grows else str(size) for axis, size in enumerate(shape))

    def feed(random: Random, scale: int) -> Arrays:
        scaled = (size * scale if axis == grows else size for axis, size in enumerate(shape))
        return {"x": normal(random, *scaled)}

    return Case(
        f"(float[{sizes}] x) => ({gives}) {{ {nodes} }}", feed, in_pytorch, seeded(**weights)
    )


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant <value_ints = {list(values)}> ()"


def corners(random: Random, count: int, side: float, largest: float) -> np.ndarray:
    first = random.random((count, 2)) * side
    last = first + 10 + largest * random.random((count, 1)) ** 3 + 20 * random.random((count, 2))
    return np.concatenate([first, last], 1).astype(np.float32)


def nms(classes: int, boxes: int, passing: float, crowded: bool = False) -> Case:
    def feed(random: Random, scale: int) -> Arrays:
        count = boxes * scale
        scores = random.permutation(classes * count).reshape(1, classes, count) / (classes * count)
        scores[0, 0] += crowded
        return {"b": corners(random, count, 600, 80)[None], "s": scores.astype(np.float32)}

    return Case(
        f"""(float[1,n,4] b, float[1,{classes},n] s) => (int64[] y) {{
          most = Constant <value_int = {300 if classes > 1 else 100000}> ()
          overlap = Constant <value_float = 0.5> ()
          least = Constant <value_float = {1.0 - passing}> ()
          y = NonMaxSuppression(b, s, most, overlap, least) }}""",
        feed,
    )


def roi_align(ratio: int) -> Case:
    return Case(
        f"""(float[1,256,50,68] x, float[n,4] r, int64[n] i) => (float[] y) {{
          y = RoiAlign <output_height = 7, output_width = 7, sampling_ratio = {ratio},
                        spatial_scale = 0.0625> (x, r, i) }}""",
        lambda random, scale: {
            "x": normal(random, 1, 256, 50, 68),
            "r": corners(random, 30 * scale, 500, 500),
            "i": np.zeros(30 * scale, np.int64),
        },
    )


def indexed(graph: str, x: tuple[int, ...], i: tuple[int, ...], end: int, *rest: Any) -> Case:
    """Of data, and of indices below `end` whose first axis grows."""
    return Case(
        graph,
        lambda random, scale: {
            "x": normal(random, *x),
            "i": random.integers(0, end, (i[0] * scale, *i[1:])),
        },
        *rest,
    )


def looped(before: str, body: str, after: str) -> Case:
    """A Loop over the rows of x, which carries s and gets each `row`."""
    return on(
        (400, 256),
        f"""shape = Shape(x) zero = Constant <value_int = 0> () trips = Gather(shape, zero) {before}
        last = Loop <body = trip (int64 i, bool go, {body} }}> (trips, "", first) {after}""",
    )


def conv(shape: tuple[int, ...], w: tuple[int, ...], grows: int = 0, **window: int) -> Case:
    spatial = len(shape) - 2
    stride, pad, dilation, group = (
        window.get(key, usual)
        for key, usual in (("stride", 1), ("pad", 0), ("dilation", 1), ("group", 1))
    )
    return on(
        shape,
        f"""y = Conv <strides = {[stride] * spatial}, pads = {[pad] * 2 * spatial},
                      dilations = {[dilation] * spatial}, group = {group}> (x, w)""",
        lambda t, x, w: getattr(t, f"conv{spatial}d")(x, w, None, stride, pad, dilation, group),
        grows=grows,
        w=w,
    )


def resize(shape: tuple[int, ...], scale: float, mode: str, more: str = "") -> Case:
    names = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest-exact"}
    return on(
        shape,
        f"""s = Constant <value_floats = [1.0, 1.0, {scale}, {scale}]> ()
        y = Resize <mode = "{mode}"{more}> (x, "", s)""",
        None if more else lambda t, x: t.nn.functional.interpolate(x, None, scale, names[mode]),
    )


def pool(name: str, shape: tuple[int, ...], side: int, stride: int, pad: int) -> Case:
    counts_pad = ", count_include_pad = 1" * (name == "AveragePool")
    function = "max_pool2d" if name == "MaxPool" else "avg_pool2d"
    return on(
        shape,
        f"""y = {name} <kernel_shape = {[side] * 2}, strides = {[stride] * 2},
                        pads = {[pad] * 4}{counts_pad}> (x)""",
        lambda t, x: getattr(t.nn.functional, function)(x, side, stride, pad),
    )


def recurrent(name: str, gates: int, batch: int, more: str = "") -> Case:
    return on(
        (30, batch, 128),
        f"y = {name} <hidden_size = 256{more}> (x, w, r)",
        w=(1, gates * 256, 128),
        r=(1, gates * 256, 256),
    )


def top_k(shape: tuple[int, int], k: int) -> Case:
    return on(shape, f"{ints('k', k)} y, i = TopK(x, k)", lambda t, x: x.topk(k)[0], grows=1)


IMAGES = (1, 64, 56, 56)
ROWS = (256, 1024)
INTEGERS = "int64[] y"
TO_INTEGERS = "h = Constant <value_float = 300.0> () m = Mul(x, h) w = Cast <to = 7> (m)"
ABOVE_ONE = "one = Constant <value_float = 1.0> () m = Greater(x, one)"

POINTWISE = {
    "add relu": on(ROWS, "s = Add(x, b) y = Relu(s)", lambda t, x, b: (x + b).relu(), b=(1024,)),
    "gelu": on(ROWS, "y = Gelu(x)", lambda t, x: t.nn.functional.gelu(x)),
    "mish": on(ROWS, "y = Mish(x)", lambda t, x: t.nn.functional.mish(x)),
    "sin cos": on(ROWS, "s = Sin(x) c = Cos(x) y = Add(s, c)", lambda t, x: x.sin() + x.cos()),
    "atan": on(ROWS, "y = Atan(x)", lambda t, x: x.atan()),
    "pow": on(
        ROWS,
        "p = Constant <value_float = 0.3> () a = Abs(x) y = Pow(a, p)",
        lambda t, x: x.abs() ** 0.3,
    ),
    "integer div mod": on(
        ROWS, f"{TO_INTEGERS} {ints('d', 7)} q = Div(w, d) y = Mod(q, d)", gives=INTEGERS
    ),
    "float64": on(ROWS, "d = Cast <to = 11> (x) e = Exp(d) y = Div(d, e)", gives="double[] y"),
    "quantize": on(ROWS, "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"),
    "short rows": on((65536, 3), "y = Mul(x, b)", lambda t, x, b: x * b, b=(3,)),
}
REDUCTIONS = {
    "sum of rows": on(ROWS, f"{ints('a', 1)} y = ReduceSum(x, a)", lambda t, x: x.sum(1, True)),
    "sum of columns": on(ROWS, f"{ints('a', 0)} y = ReduceSum(x, a)", lambda t, x: x.sum(0, True)),
    "max of short rows": on(
        (65536, 4), f"{ints('a', 1)} y = ReduceMax(x, a)", lambda t, x: x.amax(1, True)
    ),
    "argmax of rows": on(
        (8, 32000), "y = ArgMax <axis = 1> (x)", lambda t, x: x.argmax(1, True), gives=INTEGERS
    ),
    "argmax of channels": on(
        (1, 21, 128, 128),
        "y = ArgMax <axis = 1> (x)",
        lambda t, x: x.argmax(1, True),
        gives=INTEGERS,
    ),
    "softmax": on(ROWS, "y = Softmax(x)", lambda t, x: x.softmax(-1)),
    "softmax of channels": on(
        (1, 16, 4, 8400), "y = Softmax <axis = 1> (x)", lambda t, x: x.softmax(1)
    ),
    "layer norm": on(
        ROWS, "y = LayerNormalization(x, w)", lambda t, x, w: t.layer_norm(x, (1024,), w), w=(1024,)
    ),
    "instance norm": on(
        IMAGES,
        "y = InstanceNormalization(x, w, b)",
        lambda t, x, w, b: t.nn.functional.instance_norm(x, weight=w, bias=b),
        w=(64,),
        b=(64,),
    ),
    "lrn": on(
        IMAGES, "y = LRN <size = 5> (x)", lambda t, x: t.nn.functional.local_response_norm(x, 5)
    ),
    "cumsum": on(
        (400000,),
        "a = Constant <value_int = 0> () b = Abs(x) y = CumSum(b, a)",
        lambda t, x: x.abs().cumsum(0),
    ),
}
MOVEMENT = {
    "transpose": on(ROWS, "y = Transpose(x)", lambda t, x: x.T.contiguous()),
    "channels first": on(
        (1, 320, 320, 3),
        "y = Transpose <perm = [0,3,1,2]> (x)",
        lambda t, x: x.permute(0, 3, 1, 2).contiguous(),
    ),
    "depth to space": on(
        IMAGES,
        'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)',
        lambda t, x: t.pixel_shuffle(x, 2),
    ),
    "reflect pad": on(
        IMAGES,
        f'{ints("p", 0, 0, 3, 3, 0, 0, 3, 3)} y = Pad <mode = "reflect"> (x, p)',
        lambda t, x: t.nn.functional.pad(x, (3,) * 4, "reflect"),
    ),
    "zero pad": on(
        IMAGES,
        f"{ints('p', 0, 0, 3, 3, 0, 0, 3, 3)} y = Pad(x, p)",
        lambda t, x: t.nn.functional.pad(x, (3,) * 4),
    ),
    "concat": on(ROWS, "y = Concat <axis = 1> (x, x, x, x)", lambda t, x: t.cat([x] * 4, 1)),
    "tile": on((256, 64), f"{ints('r', 2, 8)} y = Tile(x, r)", lambda t, x: x.repeat(2, 8)),
    "trilu": on((1, 512, 512), "y = Trilu(x)", lambda t, x: x.triu()),
    "one hot": indexed(
        f"""(float[2] x, int64[n] i) => (float[] y) {{ {ints("d", 1000)} y = OneHot(i, d, x) }}""",
        (2,),
        (256,),
        1000,
    ),
    "gather rows": indexed(
        "(float[8000,256] x, int64[n] i) => (float[] y) { y = Gather(x, i) }",
        (8000, 256),
        (1000,),
        8000,
        lambda t, x, i: x[i],
    ),
    "gather elements": indexed(
        "(float[2560,256] x, int64[n,256] i) => (float[] y) "
        "{ y = GatherElements <axis = 1> (x, i) }",
        (2560, 256),
        (256, 256),
        256,
        lambda t, x, i: x.gather(1, i),
    ),
    "gather nd": indexed(
        "(float[500,500,4] x, int64[n,2] i) => (float[] y) { y = GatherND(x, i) }",
        (500, 500, 4),
        (20000, 2),
        500,
        lambda t, x, i: x[i[:, 0], i[:, 1]],
    ),
    "scatter add": indexed(
        """(float[2000,64] x, int64[n,1] i) => (float[] y) {
          u = GatherND(x, i) y = ScatterND <reduction = "add"> (x, i, u) }""",
        (2000, 64),
        (5000, 1),
        2000,
        lambda t, x, i: x.index_add(0, i[:, 0], x[i[:, 0]]),
    ),
    "scatter elements": indexed(
        """(float[2000,64] x, int64[n,64] i) => (float[] y) {
          u = Cast <to = 1> (i) y = ScatterElements <reduction = "add"> (x, i, u) }""",
        (2000, 64),
        (2000, 64),
        2000,
        lambda t, x, i: x.scatter_add(0, i, i.float()),
    ),
}
SELECTION = {
    "top 300": top_k((1, 67200), 300),
    "top 50 of rows": top_k((32, 12800), 50),
    "top 2 of 8": on((8000, 8), f"{ints('k', 2)} y, i = TopK(x, k)", lambda t, x: x.topk(2)[0]),
    "sort": on(
        (100000,), "k = Shape(x) y, i = TopK(x, k)", lambda t, x: x.sort(descending=True)[0]
    ),
    "nonzero": on(
        (1000, 1000),
        f"{ABOVE_ONE} y = NonZero(m)",
        lambda t, x: (x > 1).nonzero().T,
        gives=INTEGERS,
    ),
    "compress": on((400000,), f"{ABOVE_ONE} y = Compress(x, m)", lambda t, x: x[x > 1]),
    "unique": on(
        (1000000,),
        f"{TO_INTEGERS} y = Unique(w)",
        lambda t, x: (x * 300).long().unique(),
        gives=INTEGERS,
    ),
    "nms of one class": nms(1, 400, 1),
    "nms of 80 classes": nms(80, 1000, 0.01),
    "nms with a crowded class": nms(80, 300, 0.002, crowded=True),
}
SAMPLING = {
    "bilinear x16": resize((1, 21, 32, 32), 16.0, "linear"),
    "bilinear x2": resize(IMAGES, 2.0, "linear"),
    "bilinear down": resize((1, 3, 720, 1280), 0.25, "linear"),
    "antialiased down": resize((1, 3, 360, 640), 0.25, "linear", ", antialias = 1"),
    "bicubic x2": resize((1, 3, 128, 128), 2.0, "cubic"),
    "nearest x2": resize(IMAGES, 2.0, "nearest"),
    "grid sample": Case(
        "(float[n,32,64,64] x, float[n,64,64,2] g) => (float[] y) { y = GridSample(x, g) }",
        lambda random, scale: {
            "x": normal(random, scale, 32, 64, 64),
            "g": normal(random, scale, 64, 64, 2) / 2,
        },
        lambda t, x, g: t.nn.functional.grid_sample(x, g, align_corners=False),
    ),
    "roi align": roi_align(2),
    "roi align, adaptive": roi_align(0),
    "dft": on(
        (1, 800, 2),
        "y = DFT(x)",
        lambda t, x: t.view_as_real(t.fft.fft(t.view_as_complex(x))),
        grows=1,
    ),
    "dft of a prime": on((1, 809, 1), "y = DFT(x)", grows=1),
    "stft": on(
        (1, 16000, 1),
        "step = Constant <value_int = 160> () y = STFT(x, step, w)",
        grows=1,
        w=(512,),
    ),
}
WINDOWS = {
    "conv 3x3": conv(IMAGES, (64, 64, 3, 3), pad=1),
    "conv stem": conv((1, 3, 224, 224), (32, 3, 7, 7), stride=2, pad=3),
    "conv to 3 channels": conv(IMAGES, (3, 64, 3, 3), pad=1),
    "conv dilated 12": conv((1, 960, 32, 32), (256, 960, 3, 3), pad=12, dilation=12),
    "conv dilated 24": conv((1, 960, 32, 32), (256, 960, 3, 3), pad=24, dilation=24),
    "conv dilated 36": conv((1, 960, 32, 32), (256, 960, 3, 3), pad=36, dilation=36),
    "conv grouped": conv((1, 128, 56, 56), (128, 4, 3, 3), pad=1, group=32),
    "conv depthwise 7x7": conv(IMAGES, (64, 1, 7, 7), pad=3, group=64),
    "conv depthwise x2": conv(IMAGES, (128, 1, 3, 3), pad=1, group=64),
    "conv 1-d": conv((1, 32, 2000), (32, 32, 11), grows=2, pad=25, dilation=5),
    "conv 1-d of audio": conv((1, 1, 16000), (64, 1, 10), grows=2, stride=5),
    "filter of one channel": conv((1, 1, 16000), (1, 1, 127), grows=2),
    "depthwise by an input": on(
        (1, 128, 31, 31),
        f"""{ints("a", 0, 0, 0)} {ints("b", 1, 7, 7)} {ints("axes", 0, 2, 3)}
        {ints("s", 128, 1, 7, 7)} k = Slice(x, a, b, axes) w = Reshape(k, s)
        y = Conv <group = 128> (x, w)""",
        lambda t, x: t.conv2d(x, x[:1, :, :7, :7].transpose(0, 1), groups=128),
    ),
    "conv 3-d": conv((1, 32, 4, 28, 28), (32, 32, 3, 3, 3), pad=1),
    "conv transpose": on(
        (1, 64, 32, 32),
        "y = ConvTranspose <strides = [2,2], pads = [1,1,1,1]> (x, w)",
        lambda t, x, w: t.conv_transpose2d(x, w, None, 2, 1),
        w=(64, 32, 4, 4),
    ),
    "conv transpose 1-d": on(
        (1, 128, 200),
        "y = ConvTranspose <strides = [8], pads = [4,4]> (x, w)",
        lambda t, x, w: t.conv_transpose1d(x, w, None, 8, 4),
        grows=2,
        w=(128, 64, 16),
    ),
    "max pool": pool("MaxPool", IMAGES, 3, 2, 1),
    "max pool 13x13": pool("MaxPool", (1, 256, 20, 20), 13, 1, 6),
    "max pool of one channel": pool("MaxPool", (1, 1, 240, 320), 9, 1, 4),
    "average pool": pool("AveragePool", IMAGES, 2, 2, 0),
    "global pool": on(IMAGES, "y = GlobalAveragePool(x)", lambda t, x: x.mean((2, 3), True)),
}
CONTRACTIONS = {
    "matmul": on((64, 768), "y = MatMul(x, w)", lambda t, x, w: x @ w, w=(768, 768)),
    "matmul of a vector": on((1, 2048), "y = MatMul(x, w)", lambda t, x, w: x @ w, w=(2048, 2048)),
    "matmul to one column": on(ROWS, "y = MatMul(x, w)", lambda t, x, w: x @ w, w=(1024, 1)),
    "small matrices": on((5000, 4, 4), "y = MatMul(x, x)", lambda t, x: x @ x),
    "matmul in float64": on(
        (1, 128, 128),
        "d = Cast <to = 11> (x) y = MatMul(d, d)",
        lambda t, x: x.double() @ x.double(),
        gives="double[] y",
    ),
    "gathered experts": on(
        (16, 256, 1),
        f"""{ints("a", 0)} {ints("b", 8)} {ints("axes", 1)} {ints("rows", -1)}
        scores = Slice(x, a, b, axes) best = ArgMax <axis = 1> (scores) at = Reshape(best, rows)
        own = Gather(w, at) y = MatMul(own, x)""",
        lambda t, x, w: w[x[:, :8, 0].argmax(1)] @ x,
        w=(8, 256, 256),
    ),
    "einsum": on(
        (1, 100, 256),
        'y = Einsum <equation = "bqc,chw->bqhw"> (x, w)',
        lambda t, x, w: t.einsum("bqc,chw->bqhw", x, w),
        w=(256, 16, 16),
    ),
    "attention": on(
        (1, 4, 256, 64),
        "k = Transpose <perm = [0,1,3,2]> (x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)",
        lambda t, x: t.nn.functional.scaled_dot_product_attention(x, x, x, scale=1),
    ),
    "lstm": recurrent("LSTM", 4, 8),
    "gru": recurrent("GRU", 3, 1, ", linear_before_reset = 1"),
    "gru, reset first": recurrent("GRU", 3, 1),
}
CONTROL = {
    "loop": looped(
        "first = Gather(x, zero)",
        """float[] s) => (bool on, float[] t) {
          on = Identity(go) row = Gather(x, i) a = Add(s, row) t = Tanh(a)""",
        "y = Identity(last)",
    ),
    "appending in a loop": looped(
        "first = SequenceEmpty <dtype = 1> ()",
        """seq(float[]) s) => (bool on, seq(float[]) t) {
          on = Identity(go) row = Gather(x, i) t = SequenceInsert(s, row)""",
        "y = ConcatFromSequence <axis = 0, new_axis = 1> (last)",
    ),
    "scattering in a loop": looped(
        f"first = Neg(x) {ints('ones', 1, 1)} {ints('front', 0)}",
        """float[] s) => (bool on, float[] t) {
          on = Identity(go) row = Gather(x, i) u = Unsqueeze(row, front) at = Reshape(i, ones)
          t = ScatterND(s, at, u)""",
        "y = Identity(last)",
    ),
}
CASES = POINTWISE | REDUCTIONS | MOVEMENT | SELECTION | SAMPLING | WINDOWS | CONTRACTIONS | CONTROL
