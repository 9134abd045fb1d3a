"""What the pinned onnx package has no cases for: opsets 28 and 29, against formulas, and corners
of older operators, against ONNX Runtime."""

import numpy as np
from case_writer import Fixed, peer
from fusion_cases import silu
from low_bit_cases import pack, random_bytes
from microsoft_cases import DOMAIN


def newest(w, name, *inputs, expected, **node):
    answers = expected if isinstance(expected, list) else [np.asarray(expected)]
    w.op(name, *inputs, opset=29, outputs=len(answers), expected=answers, **node)


def arithmetic(w):
    x = np.array([1e-8, -1e-8, 1e-30, 0, 0.5, -0.9, 3, 80, np.inf, np.nan], "f")
    newest(w, "Log1p", x, expected=np.log1p(x), tolerance=(1e-5, 0))
    x = np.append(x, np.float32(-np.inf))
    newest(w, "Expm1", x, expected=np.expm1(x), tolerance=(1e-5, 0))
    a, b = w.floats(3, 8, low=-9, high=9), w.floats(3, 8, low=-3, high=3)
    newest(w, "SwiGLU", a, b, alpha=2.0, expected=silu(2 * a) / 2 * b)
    newest(
        w, "GeGLU", a, b, approximate="tanh", expected=peer("Gelu", a, approximate="tanh")[0] * b
    )
    b[0, :2] = np.inf, -np.inf
    newest(w, "Mod", a, b, expected=a % b)
    for dtype in (np.int8, np.int64):
        x, shift = w.integers(-128, 127, 5, 1, dtype=dtype), np.array([0, 1, 7, 8, 64, -1], dtype)
        newest(w, "BitShift", x, shift, direction="LEFT", expected=x << shift)
        newest(w, "BitShift", x, shift, direction="RIGHT", expected=x >> shift)


def layers(w):
    newest(w, "HammingWindow", np.array(9), periodic=0, expected=np.hamming(9).astype("f"))
    halves = {"alpha": 0.5, "beta": 0.5, "periodic": 0}
    newest(w, "HammingWindow", np.array(9), expected=np.hanning(9).astype("f"), **halves)
    weights, bias = w.floats(4, 5), w.floats(5)
    for x in (w.floats(4), w.floats(2, 3, 4)):
        stored = x if x.ndim == 1 else x.swapaxes(1, 2)
        newest(
            w, "Gemm", stored, Fixed(weights), Fixed(bias), transA=1, expected=x @ weights + bias
        )
    x = w.floats(2, 3, 4, 6)
    y = x.reshape(2, 3, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 12, 2, 3)
    newest(w, "SpaceToDepth", x, blocksize=2, mode="CRD", expected=y)
    y = (x - x.mean(3, keepdims=True)) / (x.std(3, keepdims=True) + 0.5)
    newest(w, "MeanVarianceNormalization", x, axes=[-1], epsilon=0.5, expected=y)
    x = np.array([[0, -20, -np.inf], [3, 3, 1]], "f")
    y = (x - np.logaddexp.reduce(x.astype("d"), 1, keepdims=True)).astype("f")
    newest(w, "LogSoftmax", x, expected=y, tolerance=(1e-5, 0))
    for length in (1, 2, 11):
        x = w.floats(3, length, 2, low=-300, high=300)
        x[0, 0], x[1, length // 2] = -np.inf, np.inf
        newest(w, "LogCumSumExp", x, axis=1, expected=np.logaddexp.accumulate(x, 1))


def attention(w):
    queries, keys, values = (w.floats(2, 2, 5, 8) for _ in "qkv")
    ahead = np.arange(5) - np.arange(5)[:, None]
    y = peer("Attention", queries, keys, values, (ahead >= -2) & (ahead <= 1), opset=23)
    newest(
        w, "Attention", queries, keys, values, left_window_size=2, right_window_size=1, expected=y
    )

    tokens, heads = (
        [w.floats(2, 3, width) for width in (8, 8, 20)],
        {"q_num_heads": 2, "outputs": 2},
    )
    steps = [
        peer(
            DOMAIN + "LinearAttention",
            *[x[:, :n] for x in tokens],
            update_rule="linear",
            kv_num_heads=4,
            **heads,
        )
        for n in (1, 2, 3)
    ]
    expected = [*steps[-1], np.stack([state for _, state in steps], 1)]
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    newest(w, "LinearAttention", *tokens, update_rule="linear", expected=expected, **heads)
    inputs = [w.floats(2, 6, 3), Fixed(w.floats(6, 1, 3)), None, w.floats(2, 6, 4)]
    y = peer(DOMAIN + "CausalConvWithState", *inputs, outputs=2, dilation=2)
    newest(w, "CausalConvWithState", *inputs, dilation=2, expected=y)


def scatter_means(w):
    rows = np.array([0, 2, 0, 0, 3])
    for data, updates in [
        (w.floats(4), w.floats(5)),
        (w.floats(4, low=2e38, high=3e38), w.floats(5, low=2e38, high=3e38)),
        (w.integers(-128, 127, 4, dtype="i1"), w.integers(-128, 127, 5, dtype="i1")),
        (w.integers(-(2**63), -(2**62), 4), w.integers(-(2**63), -(2**62), 5)),
    ]:
        groups = [[x, *updates[rows == i].tolist()] for i, x in enumerate(data.tolist())]
        is_float = data.dtype.kind == "f"
        y = np.array(
            [sum(g) / len(g) if is_float else sum(g) // len(g) for g in groups], data.dtype
        )
        newest(w, "ScatterElements", data, rows, updates, reduction="mean", expected=y)
        newest(
            w, "ScatterND", data, rows[:, None].astype("i4"), updates, reduction="mean", expected=y
        )


def packed_bits(w):
    for radix, size, dtype, code in [
        (8, 1, "u1", 2),
        (3, 5, "u1", 2),
        (32, 1, "u4", 12),
        (7, 22, "u4", 12),
    ]:
        digits = w.integers(0, radix - 1, 47, 2, dtype=np.uint8)
        bits, width = (radix**size - 1).bit_length(), np.dtype(dtype).itemsize
        length = -(-(-(-47 // size) * bits) // (8 * width)) * width
        streams = [
            sum(digit * radix ** (i % size) << (i // size * bits) for i, digit in enumerate(row))
            for row in digits.T.tolist()
        ]
        words = np.stack([np.frombuffer(x.to_bytes(length, "little"), dtype) for x in streams], 1)
        node = {"bits": bits} if size == 1 else {"radix": radix, "group_size": size}
        newest(w, "Pack", digits, axis=0, output_type=code, expected=words, **node)
        newest(w, "Unpack", words, np.array(47), axis=0, expected=digits, **node)


def gguf_blocks(w):
    """The commonest formats. write_node_cases.py covers the others."""

    def case(name, parts, y):
        blocks = np.concatenate([x.view("u1").reshape(4, -1) for x in parts], 1).ravel()
        y = y.reshape(2, -1).astype("f")
        newest(w, "DequantizePacked", Fixed(blocks), format=name, shape=y.shape, expected=y)

    scale, least = (w.floats(4, 1).astype(np.float16) for _ in range(2))
    d, m = scale.astype("f"), least.astype("f")
    values = random_bytes(w, 4, 32)
    case("gguf:q8_0", [scale, values], d * values.view("i1"))
    values &= 15
    case("gguf:q4_0", [scale, values[:, :16] | values[:, 16:] << 4], d * (values - 8.0))

    values, steps, minima = random_bytes(w, 4, 8, 32) & 15, *random_bytes(w, 2, 4, 8) & 63
    sixes = [x[:, :4] | x[:, 4:] >> 4 << 6 for x in (steps, minima)]
    sixes.append(pack(np.stack([steps[:, 4:], minima[:, 4:]], 2).reshape(4, 8), 4))
    y = (d * steps)[..., None] * values - (m * minima)[..., None]
    case("gguf:q4_k", [scale, least, *sixes, values[:, ::2] | values[:, 1::2] << 4], y)


def large_pools(w):
    x = w.floats(2, 2, 3, 5)
    for kernel, stride, pad, ceil_mode in [
        (4, 2, 0, 0),
        (7, 7, 0, 0),
        (6, 3, 1, 0),
        (4, 1, 0, 0),
        (5, 2, 0, 1),
    ]:
        window = {
            "kernel_shape": [kernel, 2],
            "strides": [stride, 2],
            "pads": [pad, 0, pad, 0],
            "ceil_mode": ceil_mode,
        }
        w.op("MaxPool", x, outputs=2, **window)
        w.op("LpPool", x, **window)
        w.op("AveragePool", x, **window)
        for opset in (11, 21):
            w.op("AveragePool", x, count_include_pad=1, opset=opset, **window)


def ngrams(w):
    pool = [0, 1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 0]
    node = {
        "pool_int64s": pool,
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [7, 0, 3, 1, 2, 6, 5, 4],
    }
    for mode, shortest, longest, skips, shape in [
        ("TF", 1, 3, 2, (3, 9)),
        ("IDF", 2, 2, 0, (9,)),
        ("TFIDF", 2, 3, 50, (2, 7)),
        ("TF", 1, 3, 1, (2, 1)),
    ]:
        x = w.integers(0, 3, *shape, dtype=w.pick("i4", "i8"))
        lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
        w.op("TfIdfVectorizer", x, mode=mode, weights=w.floats(8).tolist(), **lengths, **node)


FAMILIES = (
    arithmetic,
    layers,
    attention,
    scatter_means,
    packed_bits,
    gguf_blocks,
    large_pools,
    ngrams,
)
