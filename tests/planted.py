"""Long models in which one layer can be made wrong."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16


def save_chain(path, blocks, edit=lambda block, weight: weight, name="{op}_{block}"):
    """Five nodes a block: x + tanh(x w + b) / 4."""
    random = np.random.default_rng(0)
    nodes, weights, x = [], {"quarter": np.float32(0.25)}, "x"
    for block in range(blocks):
        weights[f"w{block}"] = edit(block, random.normal(0, 0.1, (WIDTH, WIDTH)).astype("f4"))
        weights[f"b{block}"] = random.normal(0, 0.1, WIDTH).astype("f4")
        last = x
        steps = [("MatMul", [f"w{block}"]), ("Add", [f"b{block}"]), ("Tanh", [])]
        for step, (op, others) in enumerate([*steps, ("Mul", ["quarter"]), ("Sum", [x])]):
            label = name.format(op=op, block=block)
            nodes.append(helper.make_node(op, [last, *others], [last := f"t{block}_{step}"], label))
        x = last
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, [4, WIDTH])] for n in ("x", x)]
    initializers = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "chain", *ports, initializers)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return path


def scaled(bad_block, factor):
    return lambda block, weight: weight * np.float32(factor) if block == bad_block else weight
