#!/usr/bin/env python3
"""Checks the models of deployed_models.py and served_models.py, and times them beside a peer.

On the CPU: in fp32 on one thread, beside ONNX Runtime; by default the sweep. On a GPU: in fp16,
beside the faster of torch.compile and eager PyTorch, each as a CUDA graph; by default the ten
deployed ones and the served ones. A model with padding is also timed with none.
"""

import argparse
import fcntl
import importlib.metadata
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import common
import duel
import numpy as np
import torch
from deployed_models import DEPLOYED, SWEEP, Example
from served_models import SERVED

import tinforge
from tinforge import tools

Steps = dict[str, Callable[[], object]]

MODELS = DEPLOYED | SWEEP | SERVED
# Pretrained models in RapidOCR's wheel, and their usual shapes. ONNX Runtime gives their outputs.
RAPIDOCR = {
    "rapidocr_det": (1, 3, 736, 736),
    "rapidocr_cls": (6, 3, 48, 192),
    "rapidocr_rec": (6, 3, 48, 320),
}
MOST_ERROR = {"cpu": 1e-3, "cuda": 3e-2}
# With seeded weights, the order of its TopK is unstable in any runtime. So rows are sorted first.
UNORDERED = {"rt_detr"}


def example_of(name: str) -> Example:
    torch.manual_seed(0)
    return MODELS[name]()


def from_rapidocr(name: str) -> tuple[Path, duel.Feed, np.ndarray]:
    files = importlib.metadata.files("rapidocr") or []
    [path] = [Path(str(one.locate())) for one in files if one.match(f"*_{name[-3:]}_*.onnx")]
    feed = {"x": np.random.default_rng(0).uniform(-1, 1, RAPIDOCR[name]).astype(np.float32)}
    return path, feed, duel.in_onnxruntime(path, feed)()[0]


def exported(name: str, folder: Path, device: str) -> tuple[Path, duel.Feed, np.ndarray]:
    """The model's file, its inputs and PyTorch's output, which `folder` keeps."""
    if name in RAPIDOCR:
        return from_rapidocr(name)
    path = folder / f"{name}.onnx"
    if not path.with_suffix(".npz").exists():
        model, inputs = example_of(name)
        feed = {f"x{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
        # The newer exporter unrolls an LSTM, and is several times slower on plain image models.
        is_newer = name != "lstm" and (name in DEPLOYED or not inputs[0].is_floating_point())
        options: common.Record = {"verbose": False} if is_newer else {"opset_version": 18}
        if name.endswith("_dynamic"):
            options["dynamic_axes"] = {"x0": {2: "height", 3: "width"}}
        torch.onnx.export(model, inputs, path, input_names=list(feed), dynamo=is_newer, **options)
        torch.backends.cudnn.allow_tf32 = False
        output = model.to(device)(*(x.to(device) for x in inputs)).cpu().numpy()
        np.savez(path.with_suffix(".npz"), output=output, **feed)
    feed = dict(np.load(path.with_suffix(".npz")))
    return path, feed, feed.pop("output")


def pytorch_steps(name: str) -> Steps:
    import torch_peer

    torch.backends.cudnn.benchmark = torch._inductor.config.freezing = True
    torch._dynamo.reset()
    model, inputs = example_of(name)
    frequencies = {key: one for key, one in model.named_buffers() if key.endswith("inv_freq")}
    model = model.cuda().half()
    for key, one in frequencies.items():
        model.get_buffer(key).data = one.cuda()
    tensors = [x.cuda().half() if x.is_floating_point() else x.cuda() for x in inputs]
    if tensors[0].ndim == 4:
        model = model.to(memory_format=torch.channels_last)
        tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    steps: Steps = {}
    for mode, module in {"eager": model, "compiled": torch.compile(model, dynamic=False)}.items():
        step = torch_peer.make_ready(module, tensors, "eager")[0]
        if torch_peer.waits_for_host(step):
            steps[f"{mode}, no graph"] = step
        else:
            steps[mode] = torch_peer.as_graph(step)
    return steps


class Built(NamedTuple):
    engine: tinforge.Engine
    path: Path
    feed: duel.Feed
    figures: dict[str, float]


def built_and_checked(name: str, options: argparse.Namespace) -> Built:
    path, feed, expected = exported(name, options.folder, options.device)
    precision = "fp32" if options.device == "cpu" else "fp16"
    start = time.perf_counter()
    engine, ours, _ = duel.in_tinforge(path, feed, device=options.device, precision=precision)
    figures = {"build_s": time.perf_counter() - start}
    found = ours()
    if name in UNORDERED:
        found, expected = [np.sort(found[0], -2)], np.sort(expected, -2)
    figures["error"] = duel.checked_error(found, [expected], MOST_ERROR[options.device])
    return Built(engine, path, feed, figures)


def against_peer(
    name: str, options: argparse.Namespace, built: Built, steps: Steps
) -> common.Record:
    engine, path, feed, figures = built
    feeds = {"ms": feed}
    if name.endswith("padded_sentences"):
        feeds["unpadded_ms"] = feed | {"x1": np.ones_like(feed["x1"])}
    label = {"name": name}
    if options.device == "cpu":
        runs = [partial(engine.run, one) for one in feeds.values()]
        times = duel.processor_ms(*runs, duel.in_onnxruntime(path, feed))
    else:
        import torch_peer

        times = [1000 * tools.benchmark(engine, one, seconds=0.5).median for one in feeds.values()]
        peers = {mode: torch_peer.median_ms(step, 50) for mode, step in steps.items()}
        label["peer"] = min(peers, key=peers.__getitem__)
        times.append(peers[label["peer"]])
    figures |= zip([*feeds, "peer_ms"], times, strict=True)
    if options.profile:
        print(f"{name}\n{duel.slowest_layers(engine, feed)}", flush=True)
    return label | duel.rounded(figures)


@torch.no_grad()
def measure(options: argparse.Namespace, name: str) -> common.Record:
    warnings.simplefilter("ignore")
    if options.device == "cpu":
        return against_peer(name, options, built_and_checked(name, options), {})
    import torch_peer

    # Only the ten have the machine to themselves for their builds, which are then timed.
    with torch_peer.turn(fcntl.LOCK_SH):
        steps = pytorch_steps(name)
        exported(name, options.folder, options.device)
        torch.cuda.empty_cache()
        if built := None if name in DEPLOYED else built_and_checked(name, options):
            del built.figures["build_s"]
    with torch_peer.turn(fcntl.LOCK_EX):
        return against_peer(name, options, built or built_and_checked(name, options), steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--folder",
        type=Path,
        default=common.HERE.parent / "build/deployed",
        help="keeps the exports",
    )
    parser.add_argument("--profile", action="store_true", help="print the slowest layers")
    parser.add_argument("--save", action="store_true", help="keep the figures in bench/results/")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["YOLO_OFFLINE"] = "true"  # Ultralytics then sends no usage statistics.
    on_cpu = options.device == "cpu"
    names = options.models or ([*SWEEP, *RAPIDOCR] if on_cpu else [*DEPLOYED, *SERVED])
    workers = 1 if on_cpu else min(3 * common.CORES // 2, len(names))
    for case in duel.measured_cases(partial(measure, options), names, workers):
        print(f"{case['peer_ms'] / case['ms']:5.2f}×", case, flush=True)
        if options.save:
            duel.save_results("deployed", options.device, [case])


if __name__ == "__main__":
    main()
