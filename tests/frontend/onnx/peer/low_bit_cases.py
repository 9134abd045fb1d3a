"""Weight-only quantisation, and TensorRT's operators against NumPy's small floats."""

import ml_dtypes
import numpy as np
from case_writer import Fixed, peer
from microsoft_cases import DOMAIN

FLOAT8, FLOAT4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def pack(values, bits):
    """Along the last axis, lowest first."""
    planes = np.unpackbits(values.astype(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(planes.reshape(*values.shape[:-1], -1), -1, "little")


def prepack(packed, bits, architecture):
    """A matrix [N, packed K] in CUTLASS's order for mixed-type GEMMs, step by step."""
    rows, word = len(packed), 32 // bits
    values = (packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits)) & (2**bits - 1)
    order = [8 * pair + 2 * i + j for i in range(4) for pair in range(word // 2) for j in (0, 1)]
    values = values.reshape(rows, -1, len(order))[..., order]
    if architecture == 80:
        values = values.reshape(rows * bits // 16, 16 // bits, -1, 64).swapaxes(1, 2)
    values = values.reshape(-1, word)[:, [*range(0, word, 2), *range(1, word, 2)]]
    return pack(values, bits).reshape(packed.shape)


def random_bytes(w, *shape):
    return w.integers(0, 255, *shape, dtype=np.uint8)


def matmul_layouts(w):
    name, x = DOMAIN + "MatMulNBits", w.floats(3, 128)
    for bits, prepacked in [(4, 0), (4, 1), (4, 2), (8, 1), (2, 1)]:
        values, scales = random_bytes(w, 8, 2, 8 * bits), Fixed(w.floats(8, 2) / 2**bits)
        node = {"K": 128, "N": 8, "bits": bits, "block_size": 64}
        y = peer(name, x, Fixed(values), scales, **node)
        stored = prepack(values, bits, 70 + 10 * prepacked) if prepacked else values
        w.op(name, x, Fixed(stored), scales, weight_prepacked=prepacked, expected=y, **node)
    groups = Fixed(w.integers(0, 1, 128, dtype=np.int32))
    w.op(name, x, Fixed(random_bytes(w, 8, 2, 32)), scales, None, groups, K=128, N=8, block_size=64)
    empty = [Fixed(random_bytes(w, 0, 2, 32)), Fixed(w.floats(0, 2)), None, None]
    w.op(name, x, *empty, Fixed(w.floats(8)), K=128, N=8, block_size=64)


def codebook_matmuls(w):
    for kind, depth in [(0, 32), (1, 21)]:
        name, node = (
            DOMAIN + "MatMulBnb4",
            {"K": depth, "N": 5, "block_size": 16, "quant_type": kind},
        )
        stored = [
            Fixed(random_bytes(w, (5 * depth + 1) // 2)),
            Fixed(w.floats(-(-5 * depth // 16))),
        ]
        w.op(name, w.floats(2, 3, depth), *stored, **node)
        # ONNX Runtime's CPU provider misreads the weights with transB=0.
        x, (weights,) = w.floats(3, 5), peer(name, np.eye(depth, dtype="f"), *stored, **node)
        w.op(name, x, *stored, transB=0, expected=[x @ weights.T], **node)


def small_float_matmuls(w):
    x, bias = w.floats(3, 32), w.floats(5)
    values, scales = (w.floats(5, 32) * 6).astype(FLOAT8), w.floats(5, 2)
    weights = values.astype("f") * scales.repeat(16, 1)
    y = (x * 64).astype(FLOAT8).astype("f") / 64 @ weights.T + bias
    inputs = [x, Fixed(values), Fixed(scales), Fixed(1 / 64, "f"), Fixed(bias)]
    w.op(DOMAIN + "MatMulBlockQuantizedFp8Weight", *inputs, block_size=16, expected=[y])
    values, scales = values.astype(FLOAT4), scales.astype(FLOAT8)
    y = x @ (values.astype("f") * scales.astype("f").repeat(16, 1) * 0.25).T
    inputs = [x, Fixed(pack(values.view("u1"), 4)), Fixed(scales.view("u1")), Fixed(0.25, "f")]
    w.op(DOMAIN + "MatMulBlockQuantizedFp4Weight", *inputs, expected=[y])


def quantized_gathers(w):
    name, indices = DOMAIN + "GatherBlockQuantized", np.array([[0, -1, 3], [6, -7, 2]])
    for bits, has_zeros in [(4, False), (4, True), (8, False), (8, True), (2, True)]:
        zeros = Fixed(random_bytes(w, 7, -(-3 * bits // 8))) if has_zeros else None
        table = Fixed(random_bytes(w, 7, 6 * bits))
        w.op(name, table, indices, Fixed(w.floats(7, 3)), zeros, bits=bits, block_size=16)
    for dtype, gathered, blocked in [
        (ml_dtypes.int4, 0, 1),
        (ml_dtypes.uint4, 1, 1),
        (ml_dtypes.int4, 1, 0),
    ]:
        shape = (20, 2) if blocked else (2, 20)
        table, zeros = (
            Fixed(w.integers(0, 15, *sizes).astype(dtype)) for sizes in [(20, 20), shape]
        )
        node = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
        w.op(name, table, indices, Fixed(w.floats(*shape)), w.pick(None, zeros), **node)
    table = Fixed((w.floats(7, 16) * 100).astype(FLOAT8))
    w.op(name, table, np.array([1, 7, -8], np.int32), Fixed(w.floats(1, 1)), block_size=0)


def rounded(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return x.clip(-largest, largest).astype(dtype)


def tensorrt_pairs(w):
    x, scale = w.floats(4, 32), np.array(0.002, "f")
    values = rounded(x / scale, FLOAT8)
    y = values.astype("f") * scale
    w.op("trt.TRT_FP8QuantizeLinear", x, Fixed(scale), expected=[values])
    w.op("trt.TRT_FP8DequantizeLinear", values, Fixed(scale), expected=[y])
    w.op("TRT_FP8DequantizeLinear", values.view("u1"), Fixed(scale), expected=[y])

    scales = w.floats(4, 2, low=0.1, high=0.2)
    values = np.round(x / scales.repeat(16, 1)).clip(-8, 7).astype(ml_dtypes.int4)
    y = values.astype("f") * scales.repeat(16, 1)
    w.op("trt.TRT_INT4QuantizeLinear", x, Fixed(scales), expected=[values])
    w.op("trt.TRT_INT4DequantizeLinear", Fixed(values), Fixed(scales), expected=[y])
    for weights in (values, x):
        w.op(
            "trt.DequantizeLinear",
            Fixed(weights),
            Fixed(scales),
            axis=0,
            block_size=16,
            expected=[y],
        )


def tensorrt_blocks(w):
    x = w.floats(4, 64) * np.array([[1], [0], [1e-3], [50]], "f")
    powers = np.ceil(np.log2(np.maximum(abs(x).reshape(4, 2, 32).max(2) / 448, 2.0**-127)))
    exponents, steps = (powers + 127).astype("u1"), (2**powers).repeat(32, 1)
    values = rounded(x / steps, FLOAT8)
    y = values.astype("f") * steps
    node = {"axis": -1, "block_size": 32}
    expected = [values, exponents.view(ml_dtypes.float8_e8m0fnu)]
    w.op("trt.TRT_MXFP8DynamicQuantize", x, outputs=2, output_dtype=17, expected=expected, **node)
    # The second row is all zeros, and its scale is subnormal.
    rows = [0, 2, 3]
    w.op(
        "trt.TRT_MXFP8QuantizeLinear",
        x[rows],
        Fixed(exponents[rows]),
        expected=[values[rows]],
        **node,
    )
    for inputs in [(values, exponents), (Fixed(x), Fixed(1, "f"))]:
        w.op("trt.TRT_MXFP8DequantizeLinear", *inputs, output_dtype=1, expected=[y], **node)

    unit = abs(x).max() / 6 / 448
    scales = rounded(abs(x).reshape(4, 4, 16).max(2) / 6 / unit, FLOAT8)
    steps = scales.astype("f").repeat(16, 1) * unit
    values = rounded(np.divide(x, steps, out=np.zeros_like(x), where=steps != 0), FLOAT4)
    node = {"axis": -1, "block_size": 16, "scale_type": 17, "expected": [values, scales]}
    w.op("trt.TRT_FP4DynamicQuantize", x, Fixed(unit, "f"), outputs=2, **node)
    w.op("trt.TRT_FP4QDQ", Fixed(x), block_size=16, expected=[values.astype("f") * steps])


FAMILIES = (
    matmul_layouts,
    codebook_matmuls,
    small_float_matmuls,
    quantized_gathers,
    tensorrt_pairs,
    tensorrt_blocks,
)
