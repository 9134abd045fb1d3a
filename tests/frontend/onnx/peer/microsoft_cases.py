"""The operators of com.microsoft."""

import numpy as np
from case_writer import Fixed

DOMAIN = "com.microsoft."


def padding_mask(w, queries, keys):
    ones = w.integers(0, 1, 2, queries, keys, dtype=np.int32)
    ones[..., 0] = 1
    return w.pick(None, ones, ones[:, 0].copy(), w.integers(1, keys, 2, dtype=np.int32))


def attention(w):
    past = w.pick(0, 3)
    w.op(
        DOMAIN + "Attention",
        w.floats(2, 4, 6),
        Fixed(w.floats(6, 48)),
        Fixed(w.floats(48)),
        padding_mask(w, 4, 4 + past),
        w.floats(2, 2, 2, past, 8) if past else None,
        None if past else w.pick(None, w.floats(1, 2, 4, 4)),
        outputs=2 if past else 1,
        num_heads=2,
        unidirectional=w.pick(0, 1),
    )


def multi_head(w):
    past, keys = w.pick((0, 5), (0, 4), (3, 4))
    caches = [w.floats(2, 2, past, 8) for _ in range(2)] if past else []
    w.op(
        DOMAIN + "MultiHeadAttention",
        w.floats(2, 4, 16),
        w.floats(2, keys, 16),
        w.floats(2, keys, 16),
        w.pick(None, Fixed(w.floats(48))),
        padding_mask(w, 4, keys + past),
        w.pick(None, w.floats(2, 1, 4, keys + past)),
        *caches,
        outputs=3 if past else 1,
        num_heads=2,
        unidirectional=w.pick(0, 1) if keys == 4 else 0,
        **w.pick({}, {"scale": 0.2}),
    )


def grouped(w):
    batch, past, tokens = w.pick((2, 0, 5), (2, 6, 1), (1, 4, 3))
    lengths = np.full(batch, past + tokens - 1, np.int32)
    if tokens == 1:
        lengths[0] -= 2
    parts = [w.floats(batch, tokens, 16 * heads) for heads in (4, 2, 2)]
    angles = w.floats(12, 8, high=6)
    rotates = w.pick(0, 1)
    w.op(
        DOMAIN + "GroupQueryAttention",
        *w.pick(parts, [np.concatenate(parts, -1), None, None]),
        *[w.floats(batch, 2, past, 16) for _ in range(2)],
        lengths,
        np.array(past + tokens, np.int32),
        *([Fixed(np.cos(angles)), Fixed(np.sin(angles))] if rotates else []),
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=rotates,
        rotary_interleaved=w.pick(0, 1),
        local_window_size=w.pick(-1, 3),
        softcap=w.pick(0.0, 0.0, 2.0),
        smooth_softmax=w.pick(0, 0, 1),
    )


def rotary(w):
    width = w.pick(8, 4)
    angles = w.floats(9, width // 2, high=6)
    w.op(
        DOMAIN + "RotaryEmbedding",
        w.pick(w.floats(2, 3, 16), w.floats(2, 2, 3, 8)),
        w.pick(w.integers(0, 8, 2, 3), np.array([4])),
        Fixed(np.cos(angles)),
        Fixed(np.sin(angles)),
        interleaved=w.pick(0, 1),
        **w.pick({"num_heads": 2, "rotary_embedding_dim": width}, *[{}] * (width == 8)),
    )


def norms(w):
    x, gain, shift = w.floats(2, 3, 8), Fixed(w.floats(8)), Fixed(w.floats(8))
    skip, bias = w.floats(w.pick(1, 2), 3, 8), w.pick(None, Fixed(w.floats(8)))
    wanted = [True, False, False, True]
    w.op(DOMAIN + "SkipLayerNormalization", x, skip, gain, shift, bias, outputs=wanted)
    w.op(DOMAIN + "SkipSimplifiedLayerNormalization", x, skip, gain, bias, outputs=wanted)
    w.op("SimplifiedLayerNormalization", x, gain, epsilon=1e-6)
    ids, segments, positions = (w.integers(0, n, 2, 3, dtype=np.int32) for n in (9, 1, 4))
    tables = [Fixed(w.floats(n, 8)) for n in (10, 5, 2)]
    mask = np.array([[1, 1, 0], [1, 1, 1]], np.int32)
    w.op(
        DOMAIN + "EmbedLayerNormalization",
        ids,
        segments,
        *tables,
        gain,
        shift,
        mask,
        w.pick(None, positions),
        outputs=3,
    )


def quantized_fusions(w):
    def codes(*shape):
        return Fixed(w.integers(0, 255, *shape, dtype=np.uint8))

    def scales(*shape):
        return Fixed(w.floats(*shape, low=0.002, high=0.004))

    def zeros(*shape):
        return Fixed(np.full(shape, 120, np.uint8))

    operands = [codes(2, 4, 6).array, codes(6, 48), Fixed(w.floats(48))]
    mask = padding_mask(w, 4, 4)
    ranges = [scales(1), scales(w.pick(1, 48)), mask, zeros(1), zeros(1)]
    w.op(DOMAIN + "QAttention", *operands, *ranges, num_heads=2)

    ids = [w.integers(0, high, 2, 3, dtype=np.int32) for high in (9, 1)]
    tables = [codes(10, 8), codes(5, 8), codes(2, 8), codes(8), codes(8)]
    ranges = [scales() for _ in tables] + [zeros() for _ in tables]
    mask = np.array([[1, 1, 0], [1, 1, 1]], np.int32)
    w.op(DOMAIN + "QEmbedLayerNormalization", *ids, *tables, mask, *ranges, outputs=2)

    each = w.pick((2,), (2, 20))
    weights = [codes(2, 6, 20), codes(2, 5, 20), Fixed(w.floats(2, 40)), None, None, None, None]
    w.op(
        DOMAIN + "DynamicQuantizeLSTM",
        w.floats(4, 3, 6),
        *weights,
        *[make(*each) for make in (scales, zeros, scales, zeros)],
        outputs=3,
        tolerance=(0, 1e-2),
        direction="bidirectional",
        hidden_size=5,
    )


def activations(w):
    x, bias = w.floats(2, 3, 8, low=-4, high=4), Fixed(w.floats(8))
    name, *inputs = w.pick(
        ("Gelu", x), ("BiasGelu", x, bias), ("FastGelu", x, bias), ("FastGelu", x), ("QuickGelu", x)
    )
    w.op(DOMAIN + name, *inputs)
    w.op(
        DOMAIN + "FusedMatMul",
        w.floats(3, 3, 3),
        w.floats(3, 3, 3),
        alpha=0.5,
        transA=w.pick(0, 1),
        transB=w.pick(0, 1),
        transBatchA=w.pick(0, 1),
    )


def quantized(w):
    bits, depth = w.pick(4, 4, 8, 2), w.pick(48, 40)
    packed_zeros = w.integers(0, 255, 5, -(-3 * bits // 8), dtype=np.uint8)
    w.op(
        DOMAIN + "MatMulNBits",
        w.floats(2, 3, depth),
        Fixed(w.integers(0, 255, 5, 3, 2 * bits, dtype=np.uint8)),
        Fixed(w.floats(5, 3) / 2**bits),
        w.pick(None, Fixed(packed_zeros)),
        None,
        w.pick(None, Fixed(w.floats(5))),
        K=depth,
        N=5,
        bits=bits,
        block_size=16,
    )
    codes, scales = (
        Fixed(w.integers(-60, 60, 8, 5, dtype=np.int8)),
        Fixed(w.floats(5, low=0.01, high=0.02)),
    )
    w.op(DOMAIN + "DynamicQuantizeMatMul", w.floats(3, 8), codes, scales)
    small = w.integers(0, 255, 3, 8, dtype=np.uint8)
    w.op(
        DOMAIN + "MatMulIntegerToFloat",
        small,
        codes,
        Fixed(0.01, "f"),
        scales,
        Fixed(100, np.uint8),
    )


FAMILIES = (
    attention,
    multi_head,
    grouped,
    rotary,
    norms,
    activations,
    quantized,
    quantized_fusions,
)
