"""Finds Mul(Mul(gate, Sigmoid(gate)), up), as exporters write silu(gate) * up."""

from typing import Any


def get_plugin_metadata() -> dict[str, str]:
    return {"name": "swiglu", "op": "SwiGLU"}


def product_with(tensor: Any) -> tuple[Any, Any]:
    """The other factor and the result of the Mul that alone reads the tensor."""
    if len(tensor.outputs) != 1 or tensor.outputs[0].op != "Mul":
        return None, None
    node = tensor.outputs[0]
    return node.inputs[node.inputs[0] is tensor], node.outputs[0]


def get_matching_subgraphs(graph: Any) -> list[dict[str, Any]]:
    instances = []
    for node in graph.nodes:
        if node.op != "Sigmoid":
            continue
        gate, silu = product_with(node.outputs[0])
        if gate is not node.inputs[0]:
            continue
        up, result = product_with(silu)
        # The plugin does not broadcast.
        if up is not None and gate.shape is not None and gate.shape == up.shape:
            instances.append({"inputs": [gate.name, up.name], "outputs": [result.name]})
    return instances
