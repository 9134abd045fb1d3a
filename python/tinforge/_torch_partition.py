"""Splits a functional ATen graph into parts for engines, and the nodes that stay in PyTorch.

Views and arithmetic on sizes cost nothing, so they belong to neither side: each side that needs one
repeats it. So an output that is a view really is one, and engines see where their sizes come from.
"""

import collections
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

from tinforge._torch_operators import TYPES, is_random, reason_to_refuse, values_at

aten = torch.ops.aten

_SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


def _example(node: Node) -> Any:
    return node.meta.get("val")


def _is_size(node: Node) -> bool:
    return isinstance(_example(node), _SCALARS) and not free_unbacked_symbols(_example(node))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False)


def reasons_to_leave(graph: Graph) -> dict[str, str]:
    """Why nodes stay in PyTorch, by name."""
    tensors = [one for one in tree_leaves([*map(_example, graph.nodes)]) if torch.is_tensor(one)]
    device = next((one.device for one in tensors if one.is_cuda), torch.device("cpu"))
    left = {}
    for node in graph.nodes:
        if node.op != "call_function" or _is_bookkeeping(node):
            continue
        values = values_at(node)
        symbolic = [one for one in values if isinstance(one, (torch.Tensor, *_SCALARS))]
        if any(torch.is_tensor(one) and one.device != device for one in values):
            left[node.name] = f"it has a tensor that is not on {device}"
        elif free_unbacked_symbols(symbolic):
            left[node.name] = "it has a size or a number that depends on data"
        elif is_random(node):
            left[node.name] = "it draws from PyTorch's random generator"
        elif reason := reason_to_refuse(node):
            left[node.name] = reason
    return left


def _is_bookkeeping(node: Node) -> bool:
    """Whether it only restates what tracing has established."""
    return node.target is aten._assert_tensor_metadata.default


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, or None if the tensor is not dense."""
    axes = [axis for axis, size in enumerate(tensor.shape) if not statically_known_true(size == 1)]
    inner_first, step = [], 1
    while axes:
        found = [axis for axis in axes if statically_known_true(tensor.stride(axis) == step)]
        if not found:
            return None
        axes.remove(found[-1])
        inner_first.append(found[-1])
        step = step * tensor.shape[found[-1]]
    # Axes of size 1 stay where they are.
    outer_first = reversed(inner_first)
    return [next(outer_first) if axis in inner_first else axis for axis in range(tensor.dim())]


def _is_identity(order: list[int]) -> bool:
    return order == sorted(order)


class Part:
    """Nodes for one engine. Its tensors pass in the order of their memory, so none is copied."""

    def __init__(self, nodes: list[Node], partition: "Partition") -> None:
        self.nodes = nodes
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self._partition = partition
        self._steps: dict[Node, tuple[Node, int] | None] = {}  # A size may be an input's axis.
        self._members = set(nodes)
        for node in nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        if node in self._steps or node in self.inputs:
            return
        if axis := self._axis_of_size(node):
            self._add(axis[0])
            self._steps[node] = axis
        elif node in self._members or self._partition.is_free(node):
            for argument in node.all_input_nodes:
                self._add(argument)
            self._steps[node] = None
        else:
            self.inputs.append(node)

    def _axis_of_size(self, node: Node) -> tuple[Node, int] | None:
        size = _example(node)
        if not isinstance(size, torch.SymInt):
            return None
        for source in (*self.inputs, *node.graph.find_nodes(op="placeholder")):
            if self._partition.may_pass(source):
                for axis, other in enumerate(_example(source).shape):
                    if isinstance(other, torch.SymInt) and other.node.expr == size.node.expr:
                        return source, axis
        return None

    @property
    def device(self) -> torch.device:
        return _example(self.outputs[0]).device

    def order_of(self, node: Node) -> list[int] | None:
        """How to permute an input or an output into the engine's tensor; None for not at all."""
        order = memory_order(_example(node)) if torch.is_tensor(_example(node)) else None
        return None if order is None or _is_identity(order) else order

    def strided_outputs(self) -> list[str]:
        """The outputs that PyTorch expects in a layout which an engine cannot write."""
        return [
            node.name
            for node in self.outputs
            if not statically_known_true(_example(node).numel() == 0)
            and (
                memory_order(_example(node)) is None
                or not statically_known_true(_example(node).storage_offset() == 0)
            )
        ]

    def nodes_behind(self, name: str) -> list[str]:
        """What to leave if the node of that name in `module` is refused."""
        is_step = any(node.name == name and axis is None for node, axis in self._steps.items())
        return [name] if is_step else [node.name for node in self.nodes]

    def module(self, in_memory_order: bool = True) -> GraphModule:
        graph = Graph()
        copies: dict[Node, Node] = {}

        def call(name: str, target: Any, source: Node, argument: Any, example: Any) -> Node:
            made = graph.create_node("call_function", target, (source, argument), name=name)
            made.meta["val"] = example
            return made

        for node in self.inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = _example(node)
        for node in self.inputs:
            if in_memory_order and (order := self.order_of(node)):
                copies[node].meta["val"] = _example(node).permute(order)
                name, back = f"{node.name}_logical", inverse(order)
                copies[node] = call(name, aten.permute.default, copies[node], back, _example(node))
        for node, axis in self._steps.items():
            if axis is None:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            else:
                source, number = copies[axis[0]], axis[1]
                copies[node] = call(node.name, aten.sym_size.int, source, number, _example(node))
        for node in self.outputs:
            if in_memory_order and (order := self.order_of(node)):
                name, example = f"{node.name}_stored", _example(node).permute(order)
                copies[node] = call(name, aten.permute.default, copies[node], order, example)
        graph.output([copies[node] for node in self.outputs])
        return GraphModule(torch.nn.Module(), graph)


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Partition:
    """Numbers the nodes in stages: even ones are engines, and odd ones run in PyTorch. Each node
    takes the first stage of its kind that its arguments allow, which gives the fewest engines.
    """

    def __init__(self, graph: Graph, left: Mapping[str, str]) -> None:
        self._graph = graph
        self._left = dict(left)
        self._spread_over_tuples()
        self._stages: dict[int, list[Node]] = collections.defaultdict(list)
        stage_of: dict[Node, int] = {}
        last_in_torch = -1  # They keep their order, for the sake of random numbers and effects.
        for node in graph.nodes:
            stage = max((stage_of[one] for one in node.all_input_nodes), default=-1)
            if node.op == "call_function" and not (self.is_free(node) or _is_bookkeeping(node)):
                if node.name in self._left:
                    stage = last_in_torch = max(stage | 1, last_in_torch)
                else:
                    stage += stage % 2
                self._stages[stage].append(node)
            stage_of[node] = stage
        self._parts = {
            stage: Part(nodes, self) for stage, nodes in self._stages.items() if stage % 2 == 0
        }
        needed = self._needed_in_torch().union(*(part.inputs for part in self._parts.values()))
        for part in self._parts.values():
            part.outputs = [node for node in part.nodes if node in needed]
        self.parts = [part for _, part in sorted(self._parts.items()) if part.outputs]

    def _spread_over_tuples(self) -> None:
        """Only tensors and integers pass between the sides."""
        items = [node for node in self._graph.nodes if node.target is operator.getitem]
        for node in items:
            if node.name in self._left:
                self._left.setdefault(node.all_input_nodes[0].name, self._left[node.name])
        for node in items:
            if node.all_input_nodes[0].name in self._left:
                self._left[node.name] = ""
        for node in self._graph.nodes:
            is_passed = node.op != "call_function" or node.name in self._left
            if is_passed and not isinstance(_example(node), torch.Tensor | torch.SymInt | int):
                for user in node.users:
                    self._left.setdefault(user.name, f"it takes '{node.name}' from PyTorch")

    def is_free(self, node: Node) -> bool:
        is_call = node.op == "call_function" and node.name not in self._left
        return is_call and (_is_size(node) or _is_view(node))

    def may_pass(self, node: Node) -> bool:
        value = _example(node)
        return torch.is_tensor(value) and value.dtype in TYPES and value.layout == torch.strided

    def _needed_in_torch(self) -> set[Node]:
        users = [node for stage, nodes in self._stages.items() if stage % 2 for node in nodes]
        users.append(self._graph.output_node())
        needed: set[Node] = set()
        while users:
            found = set(users.pop().all_input_nodes) - needed
            needed |= found
            users += filter(self.is_free, found)
        return needed

    def describe_left(self) -> list[str]:
        """A line for each operator and reason."""
        names = collections.defaultdict(list)
        for node in self._graph.nodes:
            is_work = node.op == "call_function" and node.target is not operator.getitem
            if is_work and node.name in self._left and not _is_size(node):
                names[str(node.target), self._left[node.name]].append(node.name)
        return [f"{op} ({_some(found)}), as {why}" for (op, why), found in names.items()]

    def outer_graph(self, runner: Callable[[Part], Callable[..., Any]]) -> Graph:
        """The graph with a call of `runner(part)` in place of each part."""
        graph = Graph()
        copies: dict[Node, Node] = {}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for node in self._graph.find_nodes(op="placeholder"):
            copy(node)
        for stage, nodes in sorted(self._stages.items()):
            if stage % 2:
                for node in nodes:
                    copy(node)
            elif (part := self._parts[stage]).outputs:
                results = graph.call_function(_named(runner(part)), tuple(map(copy, part.inputs)))
                for index, node in enumerate(part.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, index))
        copy(self._graph.output_node())
        return graph


def _named(run: Callable[..., Any]) -> Callable[..., Any]:
    """FX writes a call of a plain function into its code, but not one of an object."""

    def tinforge_engine(*arguments: Any) -> Any:
        return run(arguments)

    return tinforge_engine


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
