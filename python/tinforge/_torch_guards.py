"""Makes an engine check what `torch.export` assumed of sizes, such as `x.size()[0] % 2 == 0`.

The program holds only the branch that its example took, so it is wrong where such a guard fails.
"""

import ast
import functools
from collections.abc import Iterator
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch.export import ExportedProgram
from torch.utils._pytree import tree_unflatten

from tinforge._errors import UnsupportedError

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Mod: "Mod", ast.Pow: "Pow"}
_FUNCTIONS = {"max": "Max", "min": "Min", "torch.sym_max": "Max", "torch.sym_min": "Min"}
_LOGIC = {ast.And: "And", ast.Or: "Or"}
_COMPARISONS = {
    ast.Eq: "Equal",
    ast.Lt: "Less",
    ast.LtE: "LessOrEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterOrEqual",
}


class _Writer:
    """Adds Python expressions over `L`, the arguments of `forward`, to an ONNX graph."""

    def __init__(self, graph: onnx.GraphProto, arguments: dict[str, Any]) -> None:
        self._graph = graph
        self._arguments = arguments

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        output = f"guard/{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def value(self, tree: ast.expr) -> str:
        match tree:
            case ast.Constant(value=int(number)):
                return self.node("Constant", value_int=number)
            case ast.UnaryOp(op=ast.USub() | ast.Not() as op, operand=operand):
                return self.node("Not" if isinstance(op, ast.Not) else "Neg", self.value(operand))
            case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
                top, bottom = self.value(left), self.value(right)
                return self.node(
                    "Div", self.node("Sub", top, self.node("Mod", top, bottom)), bottom
                )
            case ast.BinOp(left=left, op=op, right=right):
                return self.node(_ARITHMETIC[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op=op, values=values):
                join = functools.partial(self.node, _LOGIC[type(op)])
                return functools.reduce(join, map(self.value, values))
            case ast.Compare(left=left, ops=[ast.NotEq()], comparators=[right]):
                return self.node("Not", self.node("Equal", self.value(left), self.value(right)))
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self.node(_COMPARISONS[type(op)], self.value(left), self.value(right))
            case ast.Call(func=function, args=operands):
                return self.node(_FUNCTIONS[ast.unparse(function)], *map(self.value, operands))
            case ast.Subscript(value=ast.Call(func=ast.Attribute(value=tensor, attr="size"))):
                shape = self.node("Shape", self._input(tensor))
                return self.node("Gather", shape, self.value(tree.slice))
        return self._input(tree)

    def _input(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Name(id="L"):
                return self._arguments
            case ast.Name(id=name):
                return name
            case ast.Subscript(value=container, slice=ast.Constant(value=key)):
                return self._input(container)[key]
            case ast.Attribute(value=container, attr=name):
                return getattr(self._input(container), name)
        raise KeyError(ast.unparse(tree))


def input_examples(program: ExportedProgram) -> dict[str, torch.Tensor]:
    names = set(program.graph_signature.user_inputs)
    found = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    return {name: one for name, one in found.items() if name in names and torch.is_tensor(one)}


def _bounds(program: ExportedProgram) -> Iterator[str]:
    for name, tensor in input_examples(program).items():
        for axis, size in enumerate(tensor.shape):
            limits = (
                None if isinstance(size, int) else program.range_constraints.get(size.node.expr)
            )
            # Tracing assumes that sizes are at least 2, and PyTorch then allows 0 and 1.
            if limits is not None and limits.lower > 2:
                yield f"{name}.size()[{axis}] >= {limits.lower}"
            if limits is not None and limits.upper < 2**62:
                yield f"{name}.size()[{axis}] <= {limits.upper}"


def with_guards(structure: bytes, program: ExportedProgram) -> bytes:
    """A guard that fails makes an index go out of range, in a node that is named after it."""
    if not (guards := [*_bounds(program), *program._guards_code]):
        return structure
    model = onnx.load_model_from_string(structure)
    specs = program.graph_signature.input_specs
    names = [spec.arg.name for spec in specs][-program.call_spec.in_spec.num_leaves :]
    args, kwargs = tree_unflatten(names, program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    arguments = {"args": args, "kwargs": kwargs} | dict(zip(parameters, args, strict=False))
    writer = _Writer(model.graph, arguments | kwargs)
    last = model.graph.node.pop()  # The Identity that gives the last output.
    result, truth = last.input[0], helper.make_tensor("", TensorProto.BOOL, [1], [True])
    passed = []
    for guard in guards:
        try:
            holds = writer.value(ast.parse(guard, mode="eval").body)
        except (AttributeError, LookupError, SyntaxError, TypeError) as error:
            raise UnsupportedError(
                f"the program assumes {guard}, which an engine cannot check; use torch.compile"
            ) from error
        index = writer.node("Cast", writer.node("Not", holds), to=TensorProto.INT64)
        table = writer.node("Constant", value=truth)
        passed.append(writer.node("Gather", table, index, name=f"the program assumes {guard}"))
    # Only what an output depends on is run.
    zero = writer.node("CastLike", writer.node("Constant", value_int=0), result)
    condition = functools.reduce(functools.partial(writer.node, "And"), passed)
    last.input[0] = writer.node("Where", condition, result, zero)
    model.graph.node.append(last)
    return model.SerializeToString()
