"""Turns functional ATen graphs into ONNX, with the converters of `torch.onnx`.

`torch.onnx.export` would trace the graph again, out of sight of the guards of `torch.compile`, so
this calls the exporter's steps itself. Weights are inputs of the result, until an engine is opened.
"""

import contextlib
import ctypes
import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import ir
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import Graph, Node
from torch.onnx._internal.exporter import _core as exporter
from torch.onnx._internal.exporter import _fx_passes, _ir_passes

import tinforge
from tinforge._errors import Error, UnsupportedError
from tinforge._torch_operators import LAYERS, OPSET, registry, spell_out
from tinforge._torch_weights import content_of
from tinforge.onnxruntime import library_path

# A protobuf holds 2 GiB. Weights above this go through a file.
MAX_INLINE_BYTES = 1 << 30


class Untranslatable(UnsupportedError):
    """Holds a reason for each node's name. A name that no node has stands for the whole graph."""

    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(f"node '{name}': {why}" for name, why in reasons.items()))
        self.reasons = reasons


def keeping_layers_whole() -> contextlib.AbstractContextManager[Any]:
    return _override_composite_implicit_decomp(dict.fromkeys(LAYERS, _special_op_to_preserve_cia))


def _first_line(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def translate(graph: Graph, output_names: list[str] | None = None) -> bytes:
    """The ONNX model of a graph, which it changes. Each node is named "FX_NODE/NUMBER"."""
    origins = {node: node.name for node in graph.nodes}
    try:
        _fx_passes.insert_type_promotion_nodes(graph.owning_module)
    except Exception as error:
        raise Untranslatable({"": _first_line(error)}) from error
    for node in reversed(graph.nodes):  # A cast belongs to the node that it was made for.
        origins.setdefault(node, origins.get(next(iter(node.users), node), ""))
    main = ir.Graph([], [], nodes=[], name="main", opset_imports={"": OPSET})
    model = ir.Model(main, ir_version=10, producer_name="tinforge")
    values: dict[str, Any] = {}
    common = {"graph_like": main, "opset": exporter._get_onnxscript_opset(OPSET)}
    convert = functools.partial(
        exporter._handle_call_function_node_with_lowering,
        constant_farm={},
        registry=registry(),
        node_name_to_local_functions={},
        **common,
    )
    failures = {}
    for node in graph.nodes:
        try:
            if node.op == "placeholder":
                exporter._handle_placeholder_node(node, values, lower="at_conversion", **common)
            elif node.op == "call_function":
                _convert_node(convert, model, node, values)
        except Exception as error:  # Converters raise whatever they like.
            failures[origins[node]] = _first_line(error)
            values[node.name] = _stand_in(node.meta.get("val"), common["opset"])
    if failures:
        raise Untranslatable(failures)
    for number, made in enumerate(main):
        made.name = f"{origins[made.meta['node']]}/{number}"
        made.metadata_props.clear()  # Stack traces would make the cache's key depend on paths.
        for index, value in enumerate(made.outputs):
            value.name, value.type, value.shape = f"{made.name}:{index}", None, None
    for index, node in enumerate(graph.output_node().args[0]):
        name = output_names[index] if output_names else f"output/{index}"
        main.append(ir.node("Identity", [values[node.name]], outputs=[ir.Value(name=name)]))
        main.outputs.append(main[-1].outputs[0])
    _ir_passes.add_opset_imports(model)
    for imports in (model.opset_imports, *(one.opset_imports for one in model.functions.values())):
        imports[""] = OPSET
    return ir.to_proto(model).SerializeToString()


def _convert_node(convert: Any, model: Any, node: Node, values: dict[str, Any]) -> None:
    # A converter that returns its argument has that renamed, which an input must not be.
    names = [(value, value.name) for value in model.graph.inputs]
    node.meta["nn_module_stack"] = {}  # The exporter warns of each node that has none.
    spell_out(node)
    convert(model, node, values)
    for value, name in names:
        if value.name != name:
            value.name = name
    # Under autocast a norm has weights in float32, whose type its converter gives the result.
    if getattr(node.meta.get("val"), "dtype", None) in (torch.float16, torch.bfloat16):
        dtype = exporter.torch_dtype_to_onnx_dtype(node.meta["val"].dtype)
        result = _stand_in(node.meta["val"], exporter._get_onnxscript_opset(OPSET))
        cast = ir.node("Cast", [values[node.name]], {"to": int(dtype)}, outputs=[result])
        cast.meta["node"], values[node.name] = node, result
        model.graph.append(cast)


def _stand_in(example: Any, opset: Any) -> Any:
    """A value for a node that failed, so that one pass finds the later failures too."""
    if isinstance(example, tuple | list):
        return [_stand_in(one, opset) for one in example]
    value = exporter._tensors.SymbolicTensor(opset)
    exporter._set_shape_type(value, example, complex_to_float=True)
    return value


class _UnsupportedNode(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_int64),
        ("name", ctypes.c_char_p),
        ("op", ctypes.c_char_p),
        ("reason", ctypes.c_char_p),
    )


def unsupported_nodes(model: bytes) -> dict[str, str]:
    """Why Tinforge refuses nodes of a translated graph, by their names in FX."""
    library = ctypes.CDLL(str(Path(library_path()).with_name("libtinforge_c.so")))
    library.tinforge_last_error.restype = ctypes.c_char_p
    support, size = ctypes.c_void_p(), ctypes.c_uint64(len(model))
    if library.tinforge_support_query_bytes(model, size, None, ctypes.byref(support)):
        return {"": library.tinforge_last_error().decode(errors="replace")}
    try:
        nodes, count = ctypes.POINTER(_UnsupportedNode)(), ctypes.c_int32()
        if library.tinforge_support_unsupported_nodes(
            support, ctypes.byref(nodes), ctypes.byref(count)
        ):
            raise Error(library.tinforge_last_error().decode(errors="replace"))
        return {
            node.name.decode().partition("/")[0]: node.reason.decode(errors="replace")
            for node in nodes[: count.value]
        }
    finally:
        library.tinforge_support_destroy(support)


def open_with_weights(
    structure: bytes, weights: Mapping[str, torch.Tensor], options: Mapping[str, Any]
) -> tinforge.Engine:
    """Opens a translated graph, with some of its inputs made constant."""
    model = onnx.load_model_from_string(structure)
    for index in reversed(range(len(model.graph.input))):
        given = model.graph.input[index]
        if given.name in weights:
            dtype, shape = given.type.tensor_type.elem_type, weights[given.name].shape
            model.graph.initializer.add(name=given.name, data_type=dtype, dims=shape)
            del model.graph.input[index]
    if sum(weight.nbytes for weight in weights.values()) <= MAX_INLINE_BYTES:
        for tensor in model.graph.initializer:
            tensor.raw_data = content_of(weights[tensor.name])
        return tinforge.open_engine(model.SerializeToString(), **options)
    # The engine keeps the files mapped after their names are gone.
    with tempfile.TemporaryDirectory(prefix="tinforge-") as folder:
        with open(Path(folder, "weights"), "wb") as file:
            for tensor in model.graph.initializer:
                offset = file.seek(-file.tell() % 64, 1)
                length = file.write(content_of(weights[tensor.name]))
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in {
                    "location": "weights",
                    "offset": offset,
                    "length": length,
                }.items():
                    tensor.external_data.add(key=key, value=str(value))
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        return tinforge.open_engine(Path(folder, "model.onnx"), **options)
