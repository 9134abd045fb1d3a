"""Exports real architectures from PyTorch, with ONNX Runtime's answers at three sizes.

It needs torch, torchvision, transformers, timm, diffusers, onnxscript and onnxruntime.
check_exports.py runs Tinforge on the folder.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from architectures import ARCHITECTURES
from check_exports import greedy_tokens


def export(model, path, legacy):
    inputs = model.inputs(0)
    if legacy or model.needs_legacy:
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": model.axes}
    else:
        shapes = tuple(dict.fromkeys(model.axes[name], torch.export.Dim.DYNAMIC) for name in inputs)
        options = {"dynamic_shapes": (shapes,), "verbose": False}
    with torch.no_grad():
        torch.onnx.export(
            model.module.eval(), tuple(inputs.values()), path, input_names=list(inputs), **options
        )


def write_answers(model, folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [port.name for port in session.get_outputs()]

    def run(feed):
        return dict(zip(names, session.run(None, feed), strict=True))

    for size in range(3):
        feed = {name: value.numpy() for name, value in model.inputs(size).items()}
        np.savez(folder / f"inputs{size}.npz", **feed)
        np.savez(folder / f"outputs{size}.npz", **run(feed))
    if model.decodes:
        np.save(folder / "tokens.npy", greedy_tokens(run, feed, names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--seeded", action="store_true", help="small models; downloads nothing")
    parser.add_argument("--legacy", action="store_true", help="use the TorchScript exporter")
    arguments = parser.parse_intermixed_args()
    for name in arguments.names:
        torch.manual_seed(0)
        model = ARCHITECTURES[name](arguments.seeded)
        folder = arguments.folder / (f"{name}_legacy" if arguments.legacy else name)
        folder.mkdir(parents=True, exist_ok=True)
        export(model, folder / "model.onnx", arguments.legacy)
        write_answers(model, folder)
        print("wrote", folder, flush=True)


if __name__ == "__main__":
    main()
