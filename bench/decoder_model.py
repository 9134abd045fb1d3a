"""A decoder of Llama-3.2-1B's sizes with seeded weights, in the form that onnxruntime-genai writes.

usage: decoder_model.py PATH BITS
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, WIDE, VOCABULARY = 16, 2048, 32, 8, 64, 8192, 128256
BLOCK = 32
PARTS = ("key", "value")


class Writer:
    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.random = np.random.default_rng(0)
        self.noise = self.random.standard_normal(1 << 24, np.float32).astype(np.float16)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def constant(self, array: Any) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def op(self, kind: str, *inputs: str, outputs: list[str] | None = None, **more: Any) -> str:
        outputs = outputs or [f"t{len(self.nodes)}"]
        domain = "com.microsoft" if kind in ("MatMulNBits", "GroupQueryAttention") else ""
        self.nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **more))
        return outputs[0]

    def matrix(self, rows: int, columns: int, scale: float) -> str:
        values = np.roll(self.noise * np.float16(scale), int(self.random.integers(1 << 24)))
        return self.constant(np.resize(values, (rows, columns)))

    def linear(self, x: str, k: int, n: int) -> str:
        if self.bits == 16:
            return self.op("MatMul", x, self.matrix(k, n, k**-0.5))
        packed = self.constant(self.random.integers(0, 256, (n, k // BLOCK, BLOCK // 2), np.uint8))
        scales = self.constant(np.full(n * k // BLOCK, k**-0.5 / 5, np.float16))
        return self.op("MatMulNBits", x, packed, scales, K=k, N=n, bits=4, block_size=BLOCK)

    def norm(self, x: str) -> str:
        gains = self.constant(np.ones(WIDTH, np.float16))
        return self.op("SimplifiedLayerNormalization", x, gains, epsilon=1e-5, axis=-1)

    def feed_forward(self, x: str) -> str:
        gate, up = self.linear(x, WIDTH, WIDE), self.linear(x, WIDTH, WIDE)
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.linear(gated, WIDE, WIDTH)


def write_model(path: Path, bits: int) -> None:
    w, info, half = Writer(bits), helper.make_tensor_value_info, TensorProto.FLOAT16
    angles = np.outer(np.arange(8192), 5e5 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
    tables = [w.constant(turn(angles).astype(np.float16)) for turn in (np.cos, np.sin)]
    one = w.constant(np.int64(1))
    counts = w.op("ReduceSum", "attention_mask", w.constant(np.ones(1, np.int64)), keepdims=0)
    lengths = w.op("Cast", w.op("Sub", counts, one), to=TensorProto.INT32)
    total = w.op("Cast", w.op("Gather", w.op("Shape", "attention_mask"), one), to=TensorProto.INT32)
    inputs = [info("input_ids", TensorProto.INT64, ["batch", "new"])]
    inputs.append(info("attention_mask", TensorProto.INT64, ["batch", "total"]))
    outputs = [info("logits", half, ["batch", "new", VOCABULARY])]
    x = w.op("Gather", w.matrix(VOCABULARY, WIDTH, 1), "input_ids")
    for i in range(LAYERS):
        past = [f"past_key_values.{i}.{part}" for part in PARTS]
        present = [f"present.{i}.{part}" for part in PARTS]
        inputs += [info(name, half, ["batch", KV_HEADS, "past", HEAD]) for name in past]
        outputs += [info(name, half, ["batch", KV_HEADS, "total", HEAD]) for name in present]
        packed = w.linear(w.norm(x), WIDTH, WIDTH + 2 * KV_HEADS * HEAD)
        mixed = w.op(
            "GroupQueryAttention",
            *(packed, "", "", *past, lengths, total, *tables),
            outputs=[f"a{i}", *present],
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
        )
        x = w.op("Add", x, w.linear(mixed, WIDTH, WIDTH))
        x = w.op("Add", x, w.feed_forward(w.norm(x)))
    w.op("Identity", w.linear(w.norm(x), WIDTH, VOCABULARY), outputs=["logits"])
    graph = helper.make_graph(w.nodes, "llama", inputs, outputs, w.weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    onnx.save(model, path, save_as_external_data=True, location=path.name + ".data")


def step_inputs(batch: int, past: int) -> dict[str, np.ndarray]:
    """For one new token."""
    shape = (batch, KV_HEADS, past, HEAD)
    cache = np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float16)
    inputs = {"input_ids": np.ones((batch, 1), np.int64)}
    inputs["attention_mask"] = np.ones((batch, past + 1), np.int64)
    return inputs | {f"past_key_values.{i}.{part}": cache for i in range(LAYERS) for part in PARTS}


if __name__ == "__main__":
    write_model(Path(sys.argv[1]), int(sys.argv[2]))
