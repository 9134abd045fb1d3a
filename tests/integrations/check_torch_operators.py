"""Runs PyTorch's own samples of each operator through the backend, against eager PyTorch.

It needs the `torch` extra and `expecttest`. Give operators' names to run only those.
"""

import argparse
import random
import sys
import warnings

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo
from torch.utils._pytree import tree_flatten, tree_unflatten

import tinforge.torch
from tinforge._torch_onnx import keeping_layers_whole
from tinforge._torch_operators import decompositions
from tinforge._torch_run import Settings

SETTINGS = Settings({"optimization_level": 0, "cache_mode": "off"}, is_strict=True)
# Their results are not defined, or a tie may fall either way.
UNDEFINED = ("empty", "new_empty", "resize", "as_strided", "jiterator", "nn.functional.max_unpool")


def verdict(op, sample):
    leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [index for index, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(*one) for one in enumerate(leaves)], spec)
        return op.op(first, *args, **kwargs)

    compiled = []
    shown = [tuple(one.shape) if torch.is_tensor(one) else one for one in leaves]

    def compile_graph(graph, _):
        compiled.append(sorted({str(one.target) for one in graph.graph.nodes if one.args}))
        return make_boxed_func(tinforge.torch._compile(graph, set(), SETTINGS))

    try:
        expected = call(*(leaves[index].clone() for index in places))
        with keeping_layers_whole():
            traced = aot_function(call, compile_graph, decompositions=decompositions())
            found = traced(*(leaves[index].clone() for index in places))
    except tinforge.UnsupportedError as error:
        reason = str(error).partition("PyTorch: ")[2]
        if "on its first call" in reason:  # A later call could have been the first to differ.
            return "WRONG", f"{compiled[0][:8]} {shown} {reason[-90:]}"
        return "left", reason
    except Exception as error:
        return ("CRASH", repr(error)) if compiled else ("untraced", "")
    try:
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return "WRONG", f"{compiled[0][:8]} {shown} {list(sample.kwargs)} {error}"
    return "right", ""


def special_samples(op, dtype):
    values = torch.tensor([0, 0.5, 1, 2.5, 7, 100, torch.inf, torch.nan])
    values = torch.cat([values, -values[1:-1]])
    # A cast of a float that its integer type cannot hold is undefined.
    if dtype != torch.float32 or op.name in ("byte", "char", "short", "int", "long"):
        return []
    if isinstance(op, BinaryUfuncInfo):
        return [SampleInput(values[:, None], values)]
    return [SampleInput(values)] if isinstance(op, UnaryUfuncInfo) else []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=8, help="for each operator and type")
    parser.add_argument("--types", nargs="+", default=["float32", "int64"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    counts = dict.fromkeys(["right", "left", "untraced", "WRONG", "CRASH"], 0)
    for op in op_db:
        if op.name.startswith(UNDEFINED) or (args.names and op.name not in args.names):
            continue
        for dtype in {getattr(torch, name) for name in args.types} & op.supported_dtypes("cpu"):
            samples, seen = list(op.sample_inputs("cpu", dtype)), []
            samples = random.Random(0).sample(samples, min(len(samples), args.samples))
            for sample in samples + special_samples(op, dtype):
                kind, detail = verdict(op, sample)
                counts[kind] += 1
                if kind not in ("right", "untraced") and seen.count(kind) < 1 + kind.isupper():
                    print(kind, op.full_name, dtype, " ".join(detail.split())[:330], flush=True)
                seen.append(kind)
                if len(seen) == 2 and {*seen} <= {"left", "untraced"}:
                    break
    print(counts)
    return counts["WRONG"] + counts["CRASH"] > 0


if __name__ == "__main__":
    sys.exit(main())
