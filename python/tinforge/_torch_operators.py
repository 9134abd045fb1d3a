"""Where the converters of `torch.onnx` lack an operator, or differ from PyTorch.

tests/integrations/check_torch_operators.py finds such cases.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset23 as op
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

OPSET = 23
TYPES = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
TYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}

# PyTorch would take these apart, or choose its own kernel for them.
LAYERS = [
    aten.layer_norm.default,
    aten.linear.default,
    aten.matmul.default,
    aten.scaled_dot_product_attention.default,
]
_DECOMPOSED = [
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.heaviside,
    aten.logaddexp,
    aten.logaddexp2,
    aten.squeeze.dims,
    aten.std,
    aten.std_mean,
    aten.unsafe_split,
    aten.var,
    aten.var_mean,
    aten.xlogy,
]
_NEEDS_STRIDES = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter}
# Their converters make up the other results, which are meant for the backward pass.
_FIRST_RESULT_ONLY = {
    aten._embedding_bag,
    aten._embedding_bag_forward_only,
    aten._native_batch_norm_legit_no_training,
    aten.native_batch_norm,
    aten.native_group_norm,
    aten.native_layer_norm,
}
# The arguments for which a converter gives other values than PyTorch.
_WRONG_IF: dict[Any, Callable[[dict[str, Any]], bool]] = {
    aten._upsample_bicubic2d_aa: lambda _: True,
    aten._upsample_bilinear2d_aa: lambda _: True,
    aten.addbmm: lambda given: given["beta"] == 0,
    aten.angle: lambda _: True,
    aten.atan2: lambda _: True,
    aten.avg_pool2d: lambda given: given["divisor_override"] is not None,
    aten.avg_pool3d: lambda given: given["divisor_override"] is not None,
    aten.erfc: lambda _: True,
    aten.logit: lambda given: (given["eps"] or 0) > 0.5,
    aten.scatter_reduce: lambda given: given["reduce"] == "mean",
    aten.special_erfcx: lambda _: True,
} | dict.fromkeys(
    (aten.im2col, aten.mean, aten.std, aten.std_mean, aten.var, aten.var_mean),
    lambda given: _same(given["self"].meta["val"].numel(), 0),
)


def arguments_of(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, with the defaults."""
    schema = node.target._schema.arguments
    named = {one.name: one.default_value for one in schema}
    return named | dict(zip(named, node.args, strict=False)) | node.kwargs


def _copy(self: Any, src: Any, non_blocking: bool = False) -> Any:
    return op.Expand(op.CastLike(src, self), op.Shape(self))


def _embedding(weight: Any, indices: Any, *_: Any, **__: Any) -> Any:
    # A negative index is an error, where ONNX would count it from the end.
    zero, beyond = (op.CastLike(op.Constant(value_int=one), indices) for one in (0, 2**31 - 1))
    return op.Gather(weight, op.Where(op.Less(indices, zero), beyond, indices))


@functools.cache
def registry() -> ONNXRegistry:
    converters = ONNXRegistry.from_torchlib(opset_version=OPSET)
    converters.register_op(aten.copy.default, _copy)
    converters.register_op(aten.embedding.default, _embedding)
    return converters


def _has_converter(target: Any) -> bool:
    return target is operator.getitem or bool(registry().get_decomps(target))


def _product_alone(_: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0 the addend is not read, so it may hold NaNs."""
    return NotImplemented if beta != 0 else torch.matmul(left, right) * alpha


def _sign(x: torch.Tensor) -> Any:
    """It is 0 for a NaN."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def _is_float_division(top: torch.Tensor, bottom: Any) -> bool:
    return torch.result_type(top, bottom).is_floating_point


def _crosses_zero(rest: torch.Tensor, bottom: Any) -> torch.Tensor:
    return (rest != 0) & ((rest < 0) != (torch.zeros_like(rest) + bottom < 0))


def _remainder(top: torch.Tensor, bottom: Any) -> Any:
    """The converters round the quotient first, and so take 1.0 // 0.1 for 10."""
    if not _is_float_division(top, bottom):
        return NotImplemented
    rest = torch.fmod(top, bottom)
    return torch.where(_crosses_zero(rest, bottom), rest + bottom, rest)


def _floor_divide(top: torch.Tensor, bottom: Any, *, rounding_mode: str | None = "floor") -> Any:
    if rounding_mode != "floor" or not _is_float_division(top, bottom):
        return NotImplemented
    rest = torch.fmod(top, bottom)
    quotient = ((top - rest) / bottom).round() - _crosses_zero(rest, bottom).to(rest.dtype)
    return torch.where(torch.zeros_like(rest) + bottom == 0, top / bottom, quotient)


_OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.addmm.default: _product_alone,
    aten.addmv.default: _product_alone,
    aten.baddbmm.default: _product_alone,
    aten.div.Scalar_mode: _floor_divide,
    aten.div.Tensor_mode: _floor_divide,
    aten.floor_divide.default: _floor_divide,
    aten.remainder.Scalar: _remainder,
    aten.remainder.Tensor: _remainder,
    aten.sign.default: _sign,
}


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay whole, to draw PyTorch's own numbers."""
    table = {
        target: function
        for target, function in core_aten_decompositions().items()
        if not _has_converter(target) and torch.Tag.nondeterministic_seeded not in target.tags
    }
    return table | get_decompositions(_DECOMPOSED) | _OWN_DECOMPOSITIONS


def spell_out(node: Node) -> None:
    """Restates arguments in the form that the node's converter understands."""
    if node.target in (aten.amax.default, aten.amin.default, aten.linalg_vector_norm.default):
        given = arguments_of(node)
        given["dim"] = given["dim"] or list(range(given["self"].meta["val"].dim()))
        node.args = tuple(value for name, value in given.items() if name != "dtype")
        node.kwargs = {name: given[name] for name in given.keys() & {"dtype"}}
    elif _is_alias(node):
        node.target, node.args = aten.alias.default, node.args[:1]
    elif node.kwargs.get("enable_gqa"):
        queries, keys = (one.meta["val"].shape[-3] for one in node.args[:2])
        node.update_kwarg("enable_gqa", not _same(queries, keys))


def _is_alias(node: Node) -> bool:
    """Whether a view moves no element, as when global pooling restrides its axes of size 1."""
    if node.target not in (aten.as_strided.default, aten.squeeze.dim):
        return False
    old, new = node.all_input_nodes[0].meta["val"], node.meta["val"]
    if old.dim() != new.dim() or not _same(old.storage_offset(), new.storage_offset()):
        return False
    return all(
        _same(size, new.shape[axis])
        and (_same(size, 1) or _same(old.stride(axis), new.stride(axis)))
        for axis, size in enumerate(old.shape)
    )


def _same(first: Any, second: Any) -> bool:
    return statically_known_true(first == second)


def is_random(node: Node) -> bool:
    if node.target is aten.scaled_dot_product_attention.default:
        return arguments_of(node)["dropout_p"] != 0
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def values_at(node: Node) -> list[Any]:
    """Examples of its results and arguments."""
    return tree_leaves([one.meta.get("val") for one in (node, *node.all_input_nodes)])


def reason_to_refuse(node: Node) -> str | None:
    """Why no engine can hold the node, as far as that shows without translating it."""
    packet = getattr(node.target, "overloadpacket", None)
    if not _has_converter(node.target):
        return "it has no ONNX converter"
    if packet in _NEEDS_STRIDES and not _is_alias(node):
        return "it depends on strides"
    if packet in _WRONG_IF and _WRONG_IF[packet](arguments_of(node)):
        return "its ONNX converter differs from PyTorch for these arguments"
    if packet in _FIRST_RESULT_ONLY and any(user.args[1] and user.users for user in node.users):
        return "only its first result is supported"
    for value in filter(torch.is_tensor, values_at(node)):
        if value.layout != torch.strided:
            return f"it has a {value.layout} tensor"
        if value.dtype not in TYPES:
            return f"it has a {value.dtype} tensor"
    return None
