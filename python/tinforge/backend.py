"""ONNX's backend interface, as its test runner wants it: `BackendTest(tinforge.backend)`."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep

import tinforge

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, engine: tinforge.Engine) -> None:
        self._engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        signature = self._engine.signature
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            inputs = dict(zip((spec.name for spec in signature.inputs), arrays, strict=True))
        outputs = self._engine.run(inputs)
        return tuple(outputs[spec.name] for spec in signature.outputs)


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
    """`device` is CPU, CUDA or CUDA:N. The options are `open_engine`'s; the cache is off."""
    # The test runner passes its tolerances on.
    options = {key: value for key, value in options.items() if key not in ("atol", "rtol")}
    options = {"device": device.lower(), "cache_mode": "off", **options}
    return _Prepared(tinforge.open_engine(model.SerializeToString(), **options))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    return prepare(model, device, **options).run(inputs)


def run_node(node: onnx.NodeProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    helper = onnx.helper
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one.dtype), one.shape)
        for name, one in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    # The onnx package may know an opset that Tinforge does not, so take the operator's own.
    opset = options.pop("opset_version", None) or onnx.defs.get_schema(node.op_type).since_version
    options.pop("outputs_info", None)
    graph = helper.make_graph([node], "node", ports, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return run_model(model, arrays, device, **options)


is_compatible = Backend.is_compatible


@functools.cache
def supports_device(device: str) -> bool:
    def define(g: tinforge.GraphBuilder) -> None:
        g.output("y", g.input("x", "float32", [1]))

    try:
        tinforge.open_engine(define, device=device.lower(), cache_mode="off")
    except (tinforge.DeviceError, tinforge.InputError):
        return False
    return True
