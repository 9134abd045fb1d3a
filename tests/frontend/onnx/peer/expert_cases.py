"""Mixtures of experts."""

import numpy as np
from case_writer import Fixed, peer
from fusion_cases import silu
from low_bit_cases import pack, prepack
from microsoft_cases import DOMAIN

EXPERTS = 4
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = {**SWIGLU, "swiglu_limit": 0.8, "activation_alpha": 1.7, "activation_beta": 1.0}


def float_experts(w):
    for tokens, node in [
        ((2, 3), {"k": 2, "activation_type": "relu"}),
        ((1,), {"k": 2, "activation_type": "gelu", "normalize_routing_weights": 1}),
        ((5,), {"k": 1, "activation_type": "silu"}),
        ((5,), {"k": 4, "activation_type": "identity"}),
        ((1, 7), {"k": 3, "normalize_routing_weights": 1, **CLAMPED}),
    ]:
        width = 12 if "swiglu_fusion" in node else 6
        shapes = [(width, 8), (width,), (8, 6), (8,)]
        w.op(
            DOMAIN + "MoE",
            w.floats(*tokens, 8),
            w.floats(np.prod(tokens), EXPERTS, low=-3, high=3),
            *[Fixed(w.floats(EXPERTS, *shape)) for shape in shapes],
            **node,
        )


def mixer_weights(scores):
    """Phi-3.5's router, as a weight for each expert."""
    weights, left = np.zeros_like(scores), scores.copy()
    for row, own in enumerate(left):
        for _ in range(2):
            best = own.argmax()
            is_near = (own[best] - scores[row]) / np.maximum(abs(scores[row]), own[best]) <= 0.02
            weights[row, best] = 1 / np.exp(own[is_near] - own[best]).sum()
            own[best] = -np.inf
    return weights


def gpu_only_experts(w):
    """What only ONNX Runtime's GPU provider runs, against the formula with every expert."""
    x, scores = w.floats(5, 8), w.floats(5, EXPERTS, low=2, high=2.1)
    gate, linear, down = w.floats(EXPERTS, 6, 8), w.floats(EXPERTS, 6, 8), w.floats(EXPERTS, 8, 6)
    gates, linears = (np.einsum("th,eih->tei", x, weights) for weights in (gate, linear))
    top = np.exp(scores) * (scores >= np.sort(scores)[:, -2:-1])
    top /= top.sum(1, keepdims=True)
    separate = [gate, None, down, None, linear]
    joined = [np.concatenate([gate, linear], 1), None, down]
    gelu = peer("Gelu", gates, approximate="tanh")[0]
    late = np.minimum(silu(gates), 0.3) * linears.clip(-0.3, 0.3)
    after = {"swiglu_limit": 0.3, "swiglu_limit_after_activation": 1}
    for weights, kind, node, inner in [
        (separate, "silu", {}, silu(gates) * linears),
        (separate, "silu", {"use_sparse_mixer": 1}, silu(gates) * linears),
        (separate, "swiglu", after, late),
        (separate[:3], "relu2", {}, np.maximum(gates, 0) ** 2),
        (joined, "swiglu", {"swiglu_fusion": 2}, silu(gates) * linears),
        (joined, "geglu", {"swiglu_fusion": 2}, gelu * linears),
    ]:
        mixing = mixer_weights(scores) if "use_sparse_mixer" in node else top
        y = np.einsum("te,tei,ehi->th", mixing, inner, down)
        node |= {"k": 2, "activation_type": kind, "normalize_routing_weights": 1}
        constants = [a if a is None else Fixed(a) for a in weights]
        w.op(DOMAIN + "MoE", x, scores, *constants, expected=[y], **node)


def quantized_inputs(w, bits, block, has_zeros=False, hidden=64, inner=32):
    """QMoE's inputs, and the float weights that they stand for."""
    inputs, zeros, floats = [w.floats(5, hidden), w.floats(5, EXPERTS, low=-3, high=3)], [], []
    for rows, depth in [(2 * inner, hidden), (hidden, inner)]:
        values = w.integers(0, 2**bits - 1, EXPERTS, rows, depth, dtype=np.uint8)
        shape = (EXPERTS, rows, depth // block) if block else (EXPERTS, rows)
        scales, bias = w.floats(*shape, low=0.2, high=0.5) / 2**bits, Fixed(w.floats(EXPERTS, rows))
        zero = w.integers(1, 2**bits - 1, *shape) if has_zeros else np.full(shape, 2 ** (bits - 1))
        inputs += [Fixed(pack(values, bits)), Fixed(scales), bias]
        zeros.append(Fixed(pack(zero, bits)) if has_zeros else None)
        zero, scales = (
            a.reshape(EXPERTS, rows, -1).repeat(block or depth, 2) for a in (zero, scales)
        )
        floats += [Fixed(((values - zero) * scales).astype("f")), bias]
    return [*inputs, None, None, None, *zeros, None], floats


def quantized_experts(w):
    name = DOMAIN + "QMoE"
    for bits, block, has_zeros, normalizes in [
        (4, 32, False, 1),
        (4, 16, True, 0),
        (4, 0, False, 0),
        (8, 0, False, 1),
        (2, 32, False, 1),
    ]:
        inputs, _ = quantized_inputs(w, bits, block, has_zeros)
        node = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": normalizes}
        w.op(name, *inputs, **node, **CLAMPED, **({"block_size": block} if block else {}))
    for normalizes in (0, 1):
        inputs, _ = quantized_inputs(w, 4, 32)
        node = {"k": 2, "block_size": 32, "normalize_routing_weights": normalizes}
        w.op(name, *inputs, w.floats(5, EXPERTS, low=0.1), quant_type="int", **node, **SWIGLU)

    # With blocks of 8 bits, ONNX Runtime rounds the activations too.
    inputs, floats = quantized_inputs(w, 8, 32, has_zeros=True)
    node = {"k": 2, "normalize_routing_weights": 1, **SWIGLU}
    y = peer(DOMAIN + "MoE", *inputs[:2], *floats, **node)
    w.op(name, *inputs, expert_weight_bits=8, block_size=32, expected=y, **node)


def half_precision_experts(w):
    """As for a GPU, where only the shapes tell prepacked weights from plain ones."""
    node = {"k": 2, "block_size": 32, "normalize_routing_weights": 1, **SWIGLU}
    for hidden, inner in [(64, 64), (128, 64)]:
        inputs, _ = quantized_inputs(w, 4, 32, hidden=hidden, inner=inner)
        inputs[:2] = [x.astype(np.float16) for x in inputs[:2]]
        for i in (3, 4, 6, 7):
            inputs[i] = Fixed(inputs[i].array.astype(np.float16))
        answer = {"expected": peer(DOMAIN + "QMoE", *inputs, **node), "tolerance": (1e-2, 1e-2)}
        w.op(DOMAIN + "QMoE", *inputs, **answer, **node)
        for i, depth in [(2, hidden), (5, inner)]:
            inputs[i] = Fixed(
                np.stack([prepack(x, 4, 80).reshape(depth, -1) for x in inputs[i].array])
            )
        w.op(DOMAIN + "QMoE", *inputs, **answer, **node)


def grouped_matmuls(w):
    for rows, k, count, is_transposed in [(5, 2, 3, 0), (1, 3, 3, 1), (0, 2, 3, 0), (9, 2, 130, 0)]:
        x, weights, bias = w.floats(rows, 4), w.floats(count, 4, 6), w.floats(count, 6)
        groups = w.integers(max(count - 5, 0), count - 1, rows, k)
        y = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
        stored = Fixed(weights.swapaxes(1, 2) if is_transposed else weights)
        w.op("GroupedMatMul", x, stored, groups, bias, transB=is_transposed, opset=29, expected=[y])


FAMILIES = (
    float_experts,
    gpu_only_experts,
    quantized_experts,
    half_precision_experts,
    grouped_matmuls,
)
