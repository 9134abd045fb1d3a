"""What ONNX Runtime's optimisers write. Where its CPU provider has no kernel, the answer is that
of the operators that were fused."""

import numpy as np
from case_writer import Fixed, peer
from microsoft_cases import DOMAIN

LAST = (0, 2, 3, 1)
WINDOW = {"strides": [2, 1], "pads": [1, 0, 1, 2], "group": 2}


def silu(x):
    return x / (1 + np.exp(-x))


def fused_convolutions(w):
    x, weights, bias = w.floats(2, 4, 5, 6), w.floats(6, 2, 3, 2), Fixed(w.floats(6))
    (plain,) = peer("Conv", x, weights, bias, **WINDOW)
    residual = w.floats(*plain.shape)
    for activation in [
        {"activation": "Relu"},
        {"activation": "Tanh"},
        {"activation": "Sigmoid"},
        {"activation": "LeakyRelu", "activation_params": [0.3]},
        {"activation": "Clip", "activation_params": [-0.2, 0.7]},
        {"activation": "HardSigmoid", "activation_params": [0.4, 0.3]},
        {},
    ]:
        added = w.pick(None, residual) if activation else residual
        w.op(DOMAIN + "FusedConv", x, Fixed(weights), bias, added, **WINDOW, **activation)

    x, plain, residual = (a.transpose(LAST) for a in (x, plain, residual))
    w.op(DOMAIN + "NhwcConv", x, Fixed(weights.transpose(LAST)), bias, expected=[plain], **WINDOW)
    relu = {"activation": "Relu", "expected": [np.maximum(plain + residual, 0)]}
    w.op(DOMAIN + "NhwcFusedConv", x, Fixed(weights), bias, residual, **relu, **WINDOW)


def channels_last_integers(w):
    x = w.integers(0, 255, 2, 6, 6, 6, dtype=np.uint8)
    w.op(DOMAIN + "NhwcMaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1])
    weights = Fixed(w.integers(-60, 60, 4, 3, 3, 2, dtype=np.int8))
    # With powers of two, no sum is rounded before its last step.
    ranges = [Fixed(1 / 16, "f"), Fixed(120, np.uint8)]
    scales = Fixed([1 / 64, 1 / 128] * 2, "f")
    operands = [x, *ranges, weights, scales, Fixed([0] * 4, np.int8), Fixed(0.5, "f"), ranges[1]]
    for channels_last in (0, 1):
        w.op(DOMAIN + "QLinearConv", *operands, channels_last=channels_last, **WINDOW)
    x = x[:, :1, :4]
    mean = np.round((x.mean((1, 2)) - 120) * 2 + 120).clip(0, 255).astype(np.uint8)
    operands = [x, *ranges, Fixed(1 / 32, "f"), ranges[1]]
    w.op(DOMAIN + "QLinearReduceMean", *operands, axes=[1, 2], keepdims=0, expected=[mean])


def fused_matmuls(w):
    x, weights, bias = w.floats(3, 5), Fixed(w.floats(4, 5)), Fixed(w.floats(4))
    for name, parameters in {
        "Relu": {},
        "Softplus": {},
        "Softsign": {},
        "Elu": {"activation_alpha": 0.7},
        "LeakyRelu": {"activation_alpha": 0.2},
        "ThresholdedRelu": {"activation_alpha": 0.1},
        "Selu": {"activation_alpha": 1.2, "activation_gamma": 0.8},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
    }.items():
        gemm = {"transB": 1, "alpha": 1.5, "beta": 0.5}
        w.op(DOMAIN + "FusedGemm", x, weights, bias, activation=name, **gemm, **parameters)
    w.op(DOMAIN + "TransposeMatMul", x, weights, transB=1, alpha=0.5)
    gelu = peer(DOMAIN + "FastGelu", x @ weights.array.T, bias)
    w.op(DOMAIN + "GemmFastGelu", x, Fixed(weights.array.T), bias, expected=gelu)


def group_norms(w):
    x, gain, shift, bias = w.floats(2, 6, 3, 4), *(Fixed(w.floats(6)) for _ in range(3))
    for channels_last, activation, skip in [
        (1, 1, w.floats(2, 6, 3, 4)),
        (1, 0, w.floats(2, 6, 1, 1)),
        (1, 1, w.floats(2, 6)),
        (0, 0, w.floats(2, 6)),
    ]:
        order = LAST if channels_last else range(4)
        total = x + (skip if skip.ndim == 4 else skip[..., None, None]) + bias.array[:, None, None]
        (y,) = peer("GroupNormalization", total, gain, shift, num_groups=3, epsilon=1e-3)
        y, total = (silu(y) if activation else y).transpose(order), total.transpose(order)
        node = {"groups": 3, "epsilon": 1e-3, "activation": activation}
        node["channels_last"] = channels_last
        w.op(DOMAIN + "GroupNorm", total, gain, shift, expected=[y], **node)
        inputs = [
            x.transpose(order),
            gain,
            shift,
            skip.transpose(order) if skip.ndim == 4 else skip,
        ]
        w.op(DOMAIN + "SkipGroupNorm", *inputs, bias, outputs=2, expected=[y, total], **node)


def biases(w):
    x, bias = w.floats(2, 3, 8), w.floats(8)
    w.op(DOMAIN + "BiasAdd", x, Fixed(bias), -2 * x, expected=[bias - x])
    left, right = np.split(x + bias, 2, -1)
    gated = left * peer("Gelu", right)[0]
    w.op(DOMAIN + "BiasSplitGelu", x, Fixed(bias), expected=[gated])
    for is_inner, rows in enumerate([w.floats(3, 8), w.floats(2, 1, 8)]):
        y = peer("Softmax", x + rows)
        w.op(DOMAIN + "BiasSoftmax", x, rows, axis=2, is_inner_broadcast=is_inner, expected=y)
    left, right = np.split(x, 2, -1)
    y = silu(2 * np.minimum(left, 0.5)) / 2 * (right.clip(-0.5, 0.5) + 1)
    clamped = {"limit": 0.5, "activation_alpha": 2.0, "activation_beta": 1.0}
    w.op(DOMAIN + "SwiGLU", x, expected=[y], **clamped)
    w.op(DOMAIN + "SwiGLU", left, right, expected=[silu(left) * right])
    w.op(w.pick("MemcpyFromHost", "MemcpyToHost"), x, expected=[x])


def relative_positions(w):
    table, length = w.floats(2, 32), 140
    ahead = np.arange(length) - np.arange(length)[:, None]
    for is_bidirectional in (0, 1):
        exact = 8 if is_bidirectional else 16
        distance = abs(ahead) if is_bidirectional else np.maximum(-ahead, 0)
        # The first distance of each bucket, in whole numbers: exact * (128 / exact) ^ (i / exact).
        starts = [*range(exact)] + [
            next(d for d in range(129) if d**exact >= exact ** (exact - i) * 128**i)
            for i in range(exact)
        ]
        bucket = (
            np.searchsorted(starts, distance, "right") - 1 + is_bidirectional * 16 * (ahead > 0)
        )
        w.op(
            DOMAIN + "RelativePositionBias",
            Fixed(table.reshape(32, 2)),
            np.array(length),
            np.array(length),
            max_distance=128,
            is_bidirectional=is_bidirectional,
            expected=[table[None, :, bucket]],
        )


FAMILIES = (
    fused_convolutions,
    channels_last_integers,
    fused_matmuls,
    group_norms,
    biases,
    relative_positions,
)
