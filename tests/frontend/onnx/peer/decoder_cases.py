"""The attention and state operators of onnxruntime-genai's decoders."""

import ml_dtypes
import numpy as np
import onnx
from case_writer import Fixed, one_node, peer
from microsoft_cases import DOMAIN

GQA = DOMAIN + "GroupQueryAttention"
HEADS = {"num_heads": 4, "kv_num_heads": 2}


def grouped_inputs(w, lengths, tokens, capacity, total=None):
    """All 17 of them, for sequences that have these lengths after the run."""
    batch, angles = len(lengths), w.floats(24, 8, high=6)
    return [
        *[w.floats(batch, tokens, 16 * heads) for heads in (4, 2, 2)],
        *[w.floats(batch, 2, capacity, 16) for _ in range(2)],
        np.array(lengths, np.int32) - 1,
        np.array(total or max(lengths), np.int32),
        Fixed(np.cos(angles)),
        Fixed(np.sin(angles)),
        *[None] * 8,
    ]


def below(counts, size):
    return np.arange(size) < np.array(counts)[:, None]


def specified(tokens, valid, capacity, cached):
    cache = below(cached, capacity)[:, None, :, None]
    return [below(valid, tokens)[..., None], cache, cache]


def defaults_and_scores(w):
    defaults = {"causal": 1, "k_quant_type": "NONE", "v_quant_type": "NONE", "qk_output": 0}
    defaults |= {"sliding_window_cache": 0, "qk_norm_epsilon": 1e-6, "smooth_softmax": -1}
    w.op(GQA, *grouped_inputs(w, [7], 3, 4), outputs=3, **HEADS, **defaults)
    w.op(GQA, *grouped_inputs(w, [7], 3, 4), outputs=3, causal=0, do_rotary=1, **HEADS)
    parts = specified(5, [5, 3], 5, [5, 3])
    w.op(GQA, *grouped_inputs(w, [5, 3], 5, 0), outputs=3, causal=0, specified=parts, **HEADS)
    for stage in (1, 2):
        inputs = grouped_inputs(w, [7], 3, 4)
        inputs[10] = w.floats(1, 4, 3, 7)
        w.op(GQA, *inputs, outputs=4, qk_output=stage, softcap=1.5, **HEADS)


def normalized_heads(w):
    inputs = grouped_inputs(w, [7], 3, 4)
    gains, epsilons = [Fixed(w.floats(16)) for _ in range(2)], [0.1, 0.3]
    normalized = [
        peer("RMSNormalization", x.reshape(-1, 16), gain, epsilon=epsilon, opset=23)[0].reshape(
            x.shape
        )
        for x, gain, epsilon in zip(inputs, gains, epsilons, strict=False)
    ]
    node = {"outputs": 3, "do_rotary": 1, **HEADS}
    expected = peer(GQA, *normalized, *inputs[2:], **node)
    inputs[14:16] = gains
    w.op(GQA, *inputs, qk_norm_epsilon=0.1, k_norm_epsilon=0.3, expected=expected, **node)


def shared_keys(w):
    for tokens in (1, 3, 6):
        inputs = grouped_inputs(w, [6], tokens, 6)
        inputs[1:3] = [w.floats(1, 0, 32)] * 2
        w.op(GQA, *inputs, outputs=3, do_rotary=1, local_window_size=w.pick(-1, 4), **HEADS)


def padded_chunks(w):
    for lengths, valid in [([7, 2, 5], [3, 2, 0]), ([4, 1, 9], [4, 1, 1])]:
        inputs = grouped_inputs(w, lengths, 4, 12, total=12)
        inputs[16] = np.array(valid, np.int32)
        parts = specified(4, valid, 12, lengths)
        w.op(GQA, *inputs, outputs=3, do_rotary=1, specified=parts, **HEADS)


def sliding_caches(w):
    window = 4
    for capacity, lengths, tokens, valid in [
        (4, [3], 3, None),
        (4, [9], 9, None),
        (6, [7, 3, 12], 1, None),
        (6, [15], 8, None),
        (5, [11, 2, 8], 3, [3, 2, 0]),
    ]:
        inputs = grouped_inputs(w, lengths, tokens, capacity)
        inputs[10] = w.floats(w.pick(1, len(lengths)), 1, tokens, max(lengths))
        inputs[16] = valid and np.array(valid, np.int32)
        step = capacity - window + 1
        cached = [n if n <= capacity else n + step * ((capacity - n) // step) for n in lengths]
        parts = specified(tokens, valid or [tokens], capacity, cached)
        node = {"local_window_size": window, "sliding_window_cache": 1, "do_rotary": 1}
        w.op(GQA, *inputs, outputs=3, specified=parts, **node, **HEADS)


def quantized_caches(w):
    for bits, scaling, length, tokens in [
        (8, "PER_TENSOR", 7, 1),
        (8, "PER_CHANNEL", 3, 3),
        (4, "PER_TENSOR", 7, 3),
        (4, "PER_CHANNEL", 7, 1),
    ]:
        inputs = grouped_inputs(w, [length], tokens, length - tokens)
        shape = (1, 2, length - tokens, 2 * bits)
        inputs[3:5] = [w.integers(0, 255, *shape, dtype="i1" if bits == 8 else "u1") for _ in "kv"]
        shape = (1,) if scaling == "PER_TENSOR" else (1, 2, 1, 16)
        inputs[12:14] = [Fixed(w.floats(*shape, low=1.5, high=3) / 2**bits) for _ in "kv"]
        node = {"k_quant_type": scaling, "v_quant_type": scaling, "kv_cache_bit_width": bits}
        w.op(GQA, *inputs, outputs=3, **node, **HEADS)

    # Only the GPU provider has float8, so the answer is that for the values which it stands for.
    inputs = grouped_inputs(w, [7], 3, 4)
    stored = [(x * 64).astype(ml_dtypes.float8_e4m3fn) for x in inputs[1:5]]
    y, *caches = peer(
        GQA, inputs[0], *[x.astype("f") / 64 for x in stored], *inputs[5:], outputs=3, **HEADS
    )
    inputs[3:5], inputs[12:14] = stored[2:], [Fixed([1 / 64], "f")] * 2
    node = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    expected = [y, *[(x * 64).astype(ml_dtypes.float8_e4m3fn) for x in caches]]
    w.op(GQA, *inputs, outputs=3, expected=expected, **node, **HEADS)


def sparse_blocks(w):
    """ONNX Runtime runs this only in place, so the answer is GQA's with the layouts as a bias."""
    starts = Fixed([[0, 1, 3, 5], [0, 1, 2, 4]], np.int32)
    columns = Fixed([[0, 0, 1, 1, 2], [0, 1, 0, 2, -1]], np.int32)
    layouts = np.array([[[1, 0, 0], [1, 1, 0], [0, 1, 1]], [[1, 0, 0], [0, 1, 0], [1, 0, 1]]] * 2)
    bias = np.where(layouts.repeat(4, 1).repeat(4, 2), 0, -1e30).astype("f")
    for tokens in (10, 1):
        inputs = grouped_inputs(w, [10], tokens, 12)
        inputs[10] = bias[None, :, 10 - tokens : 10, :10]
        node = {"outputs": 3, "do_rotary": 1, "specified": specified(tokens, [tokens], 12, [10])}
        w.op(
            DOMAIN + "SparseAttention",
            *[*inputs[:5], starts, columns, inputs[6], inputs[5] + 1, *inputs[7:9]],
            sparse_block_size=4,
            expected=peer(GQA, *inputs, **node, **HEADS),
            **node,
            **HEADS,
        )


def multi_head_buffers(w):
    name = DOMAIN + "MultiHeadAttention"
    tokens = [w.floats(4, 1, 16) for _ in "qkv"]
    caches = [w.floats(4, 2, 8, 8) for _ in "kv"]
    for beams in (None, w.integers(0, 1, 2, 2, 8, dtype=np.int32)):
        rows = (
            np.arange(4)[:, None]
            if beams is None
            else beams.reshape(4, 8)[:, :5] + 2 * (np.arange(4)[:, None] // 2)
        )
        past = [x[rows, :, np.arange(5)].swapaxes(1, 2) for x in caches]
        y, *grown = peer(name, *tokens, None, None, None, *past, outputs=3, num_heads=2)
        present = [x.copy() for x in caches]
        for buffer, cache in zip(present, grown, strict=True):
            buffer[:, :, 5] = cache[:, :, 5]
        inputs = [*tokens, None, None, None, *caches, np.array([5], np.int32), beams]
        w.op(name, *inputs, outputs=3, num_heads=2, expected=[y, *present])
    for mask in (None, np.array([8, 3, 5, 1], np.int32)):
        wanted = [True, False, False, True]
        model, feed = one_node(
            name, w.floats(4, 3, 16), *caches, None, mask, outputs=wanted, num_heads=2
        )
        # ONNX Runtime cannot infer the type of the scores.
        model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        w.write("MultiHeadAttention", model, [feed])


def multimodal_rotary(w):
    for layout, width in [(0, 16), (1, 16), (1, 12)]:
        angles = w.floats(9, width // 2, high=6)
        w.op(
            DOMAIN + "MRotaryEmbedding",
            w.pick(w.floats(2, 3, 32), w.floats(2, 2, 3, 16)),
            w.integers(0, 8, 3, 2, 3),
            Fixed(np.cos(angles)),
            Fixed(np.sin(angles)),
            mrope_section=[width // 2 - 3, 2, 1],
            mrope_layout=layout,
            interleaved=w.pick(0, 1),
            num_heads=2,
            rotary_embedding_dim=width,
        )


def linear_attention(w):
    for queries, keys, states in [(2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4)]:
        w.op(
            DOMAIN + "LinearAttention",
            *[w.floats(2, 3, width) for width in (4 * queries, 4 * keys, 5 * states)],
            w.floats(2, states, 4, 5),
            w.floats(2, 3, w.pick(states, 4 * states), high=0),
            w.floats(2, 3, states, low=0),
            outputs=2,
            q_num_heads=queries,
            kv_num_heads=states,
            state_window=0,
        )
    gates = [w.floats(2, 3, 4), Fixed(w.floats(4)), Fixed(w.floats(4)), w.floats(2, 3, 4)]
    w.op(DOMAIN + "LinearAttentionGate", *gates, outputs=2)
    x, gate = w.floats(2, 3, 8), w.floats(2, 3, 8)
    for activation in ("silu", "sigmoid"):
        w.op(DOMAIN + "GatedRMSNorm", x, Fixed(w.floats(4)), gate, activation=activation)
    w.op(DOMAIN + "GatedAdd", x, gate, w.floats(2, 3, 1))


def causal_convolutions(w):
    name, weights = DOMAIN + "CausalConvWithState", [Fixed(w.floats(6, 1, 3)), Fixed(w.floats(6))]
    defaults = {"ndim": 1, "state_window": 0, "state_channels_last": -1}
    w.op(
        name,
        w.floats(2, 6, 1),
        *weights,
        w.floats(2, 6, 2),
        outputs=2,
        activation="silu",
        **defaults,
    )
    w.op(name, w.floats(2, 6, 5), *weights, outputs=2, dilation=2)
    w.op(name, w.floats(2, 5, 2, 3), *weights, w.floats(2, 2, 2, 3), outputs=2, channels_last=1)


FAMILIES = (
    defaults_and_scores,
    normalized_heads,
    shared_keys,
    padded_chunks,
    sliding_caches,
    quantized_caches,
    sparse_blocks,
    multi_head_buffers,
    multimodal_rotary,
    linear_attention,
    causal_convolutions,
)
