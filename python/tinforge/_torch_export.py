"""Opens a module, an ExportedProgram or a .pt2 file as one engine."""

import os
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.onnx._internal.exporter._fx_passes import remove_assertion_nodes
from torch.utils._pytree import tree_flatten_with_path, tree_map_only, tree_unflatten

from tinforge._engine import Engine
from tinforge._errors import FileError, InputError, UnsupportedError
from tinforge._torch_cache import ExportCache
from tinforge._torch_guards import input_examples, with_guards
from tinforge._torch_onnx import Untranslatable, open_with_weights, translate
from tinforge._torch_operators import LAYERS, decompositions, reason_to_refuse


def open_pytorch_model(model: Any, example_inputs: Any, options: dict[str, Any]) -> Engine:
    if isinstance(model, torch.nn.Module):
        program = _export(model, example_inputs)
    else:
        program = model if isinstance(model, ExportedProgram) else _load(os.fspath(model))
    tensors = program.state_dict | program.constants
    weights = {
        spec.arg.name: tensors[spec.target]
        for spec in program.graph_signature.input_specs
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
    }
    names = _output_names(program)
    # Blocks under `no_grad` or autocast are subgraphs.
    blocks = [one.code for one in program.graph_module.modules() if isinstance(one, GraphModule)]
    cache = ExportCache(program.graph, options, f"export {names} {list(weights)} {blocks[1:]}")
    if (entry := cache.load()) is None:
        entry = {}, [_translate(program, names, weights)]
        cache.store(*entry)
    if options["profiles"] is None and options["input_shapes"] is None:
        options["input_shapes"] = _example_shapes(program)
    return open_with_weights(with_guards(entry[1][0], program), weights, options)


def _export(module: torch.nn.Module, inputs: Any) -> ExportedProgram:
    if not isinstance(inputs, torch.Tensor | tuple | list | Mapping):
        kind = type(inputs).__name__
        raise InputError(f"example_inputs is a tensor, a tuple or a dictionary, not {kind}")
    inputs = (inputs,) if isinstance(inputs, torch.Tensor) else inputs
    args, kwargs = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})
    # One tensor given for two arguments would be traced as one input.
    args, kwargs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
    try:
        with torch.no_grad():
            return torch.export.export(module, args, kwargs)
    except Exception as error:  # It runs the module's own code.
        raise UnsupportedError(f"torch.export cannot trace the module: {error}") from error


def _load(path: str) -> ExportedProgram:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a zip archive")
            file.seek(0)
            return torch.export.load(file)
    except Exception as error:
        raise FileError(f"cannot load '{path}' as an ExportedProgram: {error}") from error


def _output_names(program: ExportedProgram) -> list[str]:
    """After the keys and positions in what the program returns."""
    spec = program.call_spec.out_spec
    leaves, _ = tree_flatten_with_path(tree_unflatten(range(spec.num_leaves), spec))
    names = []
    for path, _ in leaves:
        steps = [str(step).strip(".[]'") for step in path]
        names.append("_".join(steps if steps and not steps[0].isdigit() else ["output", *steps]))
    taken = set(program.graph_signature.user_inputs)
    return [f"output_{name}" if name in taken else name for name in names]


def _translate(program: ExportedProgram, names: list[str], weights: Mapping[str, Any]) -> bytes:
    table = torch.export.default_decompositions().materialize()
    table = {op: table[op] for op in table if op not in LAYERS and op._can_decompose()}
    lowered = program.run_decompositions(table | decompositions())
    signature = lowered.graph_signature
    if changed := [
        str(spec.target) for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT
    ]:
        raise UnsupportedError(
            f"the model changes {', '.join(changed)}, and an engine changes neither weights nor "
            "inputs; call eval() first, or use torch.compile"
        )
    module = remove_assertion_nodes(lowered.graph_module)
    graph = module.graph
    results = dict(zip(names, graph.output_node().args[0], strict=True))
    if constant := [name for name, one in results.items() if not isinstance(one, Node | None)]:
        raise UnsupportedError(f"output '{constant[0]}' is not a tensor")
    results = {name: node for name, node in results.items() if node is not None}
    graph.output_node().args = (list(results.values()),)
    graph.eliminate_dead_code()
    reasons = {
        node.name: f"{node.target}: {reason}"
        for node in graph.nodes
        if node.op == "call_function" and (reason := reason_to_refuse(node))
    }
    if reasons:
        raise Untranslatable(reasons)
    for node in graph.find_nodes(op="placeholder"):
        is_constant = not isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
        if not node.users and (is_constant or node.name in weights):
            graph.erase_node(node)
    module.recompile()
    return translate(graph, list(results))


def _example_shapes(program: ExportedProgram) -> dict[str, list[int]]:
    shapes = {
        name: [size if isinstance(size, int) else size.node.hint for size in tensor.shape]
        for name, tensor in input_examples(program).items()
    }
    return {name: shape for name, shape in shapes.items() if None not in shape}
