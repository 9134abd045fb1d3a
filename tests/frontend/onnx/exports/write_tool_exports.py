"""Makes small seeded models with one of the usual tools, and ONNX Runtime's answers for them.

check_exports.py runs Tinforge on the folder. The tools' needs conflict, so each is run in a Python
that has onnxruntime and the packages which its module names.
"""

import argparse
import importlib
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOOLS = ("genai", "modelopt", "onnxruntime", "optimum", "tf2onnx")


@dataclass
class Made:
    """What a tool has written."""

    name: str
    path: Path
    # The inputs at three sizes. They are cast to the model's types.
    feeds: list[dict[str, np.ndarray]]
    # What gives the answers, if ONNX Runtime's CPU provider cannot run the model: the path of a
    # model that computes the same, or a function from a feed to the outputs.
    reference: object = None
    # The largest relative L2 error.
    tolerance: float = 1e-4
    # "weight_only" or "8_bit", if it must run on such kernels.
    kernels: str | None = None


def cast_feed(path, feed):
    graph = onnx.load(path, load_external_data=False).graph
    types = {x.name: x.type.tensor_type.elem_type for x in graph.input if x.name in feed}
    return {
        name: feed[name].astype(onnx.helper.tensor_dtype_to_np_dtype(types[name])) for name in types
    }


def runner(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # It would otherwise round the activations of MatMulNBits to 8 bits.
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feed: session.run(None, cast_feed(path, feed))


def write(made, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    model = onnx.load(made.path)
    onnx.save(model, folder / "model.onnx")
    run = made.reference if callable(made.reference) else runner(made.reference or made.path)
    for size, feed in enumerate(made.feeds):
        outputs = {
            port.name: y.astype(
                onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            )
            for port, y in zip(model.graph.output, run(feed), strict=False)
        }
        np.savez(folder / f"inputs{size}.npz", **cast_feed(made.path, feed))
        np.savez(folder / f"outputs{size}.npz", **outputs)
    demands = {"tolerance": made.tolerance, "kernels": made.kernels}
    (folder / "demands.json").write_text(json.dumps(demands))
    print(
        "wrote",
        folder,
        *sorted({node.op_type for node in model.graph.node if node.domain}),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("names", nargs="*", help="of the tool's makers; by default all")
    arguments = parser.parse_args()
    makers = importlib.import_module(f"by_{arguments.tool}").MAKERS
    for name in arguments.names or makers:
        with tempfile.TemporaryDirectory() as scratch:
            for made in makers[name](Path(scratch)):
                write(made, arguments.folder / f"{arguments.tool}_{name}_{made.name}")


if __name__ == "__main__":
    main()
