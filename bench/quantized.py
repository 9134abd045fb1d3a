#!/usr/bin/env python3
"""Times 8-bit models on one CPU thread: `--int8` beside our own float32, and the forms that ONNX
Runtime's quantiser writes beside ONNX Runtime. Each error is against the float32 model."""

import argparse
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import common
import duel
import numpy as np
import peer_int8
import torch
import workloads
from deployed_models import Example, from_timm, image, settled, text

FORMS = ("QDQ", "QOperator", "dynamic")
# A model of seeded weights quantises badly in any runtime, so ours is held to the peer's error.
MOST_ERROR_OVER_PEERS = 1.5


def yolo11n() -> Example:
    from ultralytics.nn.tasks import DetectionModel

    return settled(DetectionModel("yolo11n.yaml", verbose=False), image(640))


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18": partial(from_timm, "resnet18"),
    "mobilenet_v2": partial(from_timm, "mobilenetv2_100"),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0"),
    "yolo11n": yolo11n,
    "unet": lambda: settled(workloads.UNet(), image(224)),
    "small_bert": partial(text, "BertModel", 1, 128, num_hidden_layers=2),
}


def exported(name: str, folder: Path) -> tuple[Path, duel.Feed]:
    """The model's file, and the one sample in the folder of its name."""
    path, sample = folder / f"{name}.onnx", folder / name / "0.npz"
    if not sample.exists():
        torch.manual_seed(0)
        model, inputs = MODELS[name]()
        feed = {f"x{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
        torch.onnx.export(model, inputs, path, input_names=list(feed), dynamo=False)
        sample.parent.mkdir(exist_ok=True)
        np.savez(sample, allow_pickle=False, **feed)
    return path, dict(np.load(sample))


@torch.no_grad()
def measure(options: argparse.Namespace, case: str) -> common.Record:
    name, form = case.split()
    path, feed = exported(name, options.folder)
    exact = duel.in_onnxruntime(path, feed)()
    if form == "--int8":
        theirs = duel.in_tinforge(path, feed, device="cpu")[1]
        engine, ours, _ = duel.in_tinforge(
            path, feed, device="cpu", quantization="int8", calibration_data=[feed]
        )
        most_error = 0.25
    else:
        path = peer_int8.quantized(path, options.folder / name, form, signed_weights=True)
        theirs = duel.in_onnxruntime(path, feed)
        engine, ours, _ = duel.in_tinforge(path, feed, device="cpu")
        most_error = MOST_ERROR_OVER_PEERS * duel.checked_error(theirs(), exact, np.inf)
    figures = {"error": duel.checked_error(ours(), exact, most_error)}
    figures |= zip(("ms", "peer_ms"), duel.processor_ms(ours, theirs), strict=True)
    if options.profile:
        print(duel.slowest_layers(engine, feed), flush=True)
    return {"name": case} | duel.rounded(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--folder", type=Path, default=common.HERE.parent / "build/quantized")
    parser.add_argument("--profile", action="store_true", help="print the slowest layers")
    parser.add_argument("--save", action="store_true", help="keep the figures in bench/results/")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["YOLO_OFFLINE"] = "true"  # Ultralytics then sends no usage statistics.
    warnings.simplefilter("ignore")
    cases = [f"{name} {form}" for name in options.models for form in ("--int8", *FORMS)]
    for case in duel.measured_cases(partial(measure, options), cases, 1):
        print(f"{case['peer_ms'] / case['ms']:5.2f}×", case, flush=True)
        if options.save:
            name = "quantized" if duel.has_cpu_flag("_vnni") else "quantized_without_vnni"
            duel.save_results(name, "cpu", [case])


if __name__ == "__main__":
    main()
