"""Tinforge as a backend of `torch.compile`. See docs/pytorch.md."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

import tinforge
from tinforge._errors import InputError
from tinforge._options import plain_options
from tinforge._torch_cache import ExportCache
from tinforge._torch_onnx import (
    Untranslatable,
    keeping_layers_whole,
    translate,
    unsupported_nodes,
)
from tinforge._torch_operators import decompositions
from tinforge._torch_partition import Part, Partition, reasons_to_leave
from tinforge._torch_run import FallbackWarning, PartRunner, Settings, live_engines

__all__ = ["FallbackWarning", "backend", "engines"]

# These name an engine's inputs or replace its weights, which here are not the caller's to know.
_INAPPLICABLE = {
    "calibration_data",
    "device",
    "graph_version",
    "guard_inputs",
    "input_shapes",
    "profiles",
    "signature",
    "weights",
}


def engines() -> list[tinforge.Engine]:
    """The engines that compiled graphs hold now, oldest first."""
    return live_engines()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="tinforge")` calls for each graph. The options are those of
    `open_engine`, and `strict`.
    """
    settings = _settings(mode, dict(options or {}))

    def with_gradients(graph: GraphModule, _: Any = None) -> Callable[..., Any]:
        settings.fall_back("a graph that needs gradients; call it under torch.no_grad()")
        return graph.forward

    def for_inference(graph: GraphModule, _: Any) -> Callable[..., Any]:
        return make_boxed_func(_compile(graph, _weights(graph), settings))

    results = module.graph.output_node().all_input_nodes
    if any(getattr(node.meta.get("example_value"), "requires_grad", False) for node in results):
        return with_gradients(module)
    lower = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _: make_boxed_func(with_gradients(graph)),
        bw_compiler=lambda graph, _: make_boxed_func(graph.forward),
        decompositions=decompositions(),
    )
    with keeping_layers_whole():
        return lower(module, example_inputs)


def _settings(mode: str | None, options: dict[str, Any]) -> Settings:
    if mode is not None:
        raise InputError(f"the backend has no mode '{mode}'; give options, such as precision")
    is_strict = bool(options.pop("strict", False))
    parameters = inspect.signature(tinforge.open_engine).parameters
    names = {name for name, one in parameters.items() if one.kind == one.KEYWORD_ONLY}
    if unknown := sorted(options.keys() - (names - _INAPPLICABLE)):
        known = ", ".join(sorted(names - _INAPPLICABLE | {"strict"}))
        raise InputError(f"the backend has no option '{unknown[0]}'; it has {known}")
    plain_options(dict.fromkeys(names) | options)
    return Settings(options, is_strict)


def _compile(module: GraphModule, weights: set[Node], settings: Settings) -> Callable[..., Any]:
    """Compiles a functional ATen graph. AOTAutograd, around it, applies mutations of inputs."""
    cache = ExportCache(module.graph, settings.options, "compile")
    if (entry := cache.load()) is None:
        entry = _export(module)
        cache.store(*entry)
    left, models = entry
    partition = Partition(module.graph, left)
    if lines := partition.describe_left():
        settings.fall_back("; ".join(lines))
    structures = dict(zip(partition.parts, models, strict=True))

    def runner(part: Part) -> Callable[..., Any]:
        positions = [index for index, node in enumerate(part.inputs) if node in weights]
        return PartRunner(part, structures[part], positions, settings)

    return GraphModule(module, partition.outer_graph(runner)).forward


def _export(module: GraphModule) -> tuple[dict[str, str], list[bytes]]:
    """Why each node stays in PyTorch, by name, and the ONNX model of each part of the rest."""
    left = reasons_to_leave(module.graph)
    while True:
        models: list[bytes] = []
        refused: dict[str, str] = {}
        for part in Partition(module.graph, left).parts:
            if odd := part.strided_outputs():
                refused |= dict.fromkeys(odd, "its result is not dense")
                continue
            try:
                models.append(translate(part.module().graph))
                found = unsupported_nodes(models[-1])
            except Untranslatable as error:
                found = error.reasons
            for name, reason in found.items():
                refused |= dict.fromkeys(part.nodes_behind(name), reason)
        if not refused:
            return left, models
        assert not refused.keys() <= left.keys()
        left |= refused


def _weights(module: GraphModule) -> set[Node]:
    """The parameters, buffers and constants that the graph does not change."""
    metadata = TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    # Tokens that order side effects come before the inputs.
    inputs = inputs[len(inputs) - len(metadata.input_info) :]
    static = set(metadata.static_input_indices)
    return set(module.graph.find_nodes(op="get_attr")) | {
        node
        for index, (node, info) in enumerate(zip(inputs, metadata.input_info, strict=True))
        if index in static and not info.mutates_data
    }
