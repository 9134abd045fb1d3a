#!/usr/bin/env python3
"""The cliff finder: runs each case of cliff_cases.py at an ordinary size and at ten times that,
with fixed and with symbolic sizes. It lists those below half of the peer's speed, and those whose
time or memory grows faster than the job.

The peer is ONNX Runtime on the CPU, and eager PyTorch on a GPU.
"""

import argparse
import fcntl
import fnmatch
from functools import partial
from typing import Any, NamedTuple

import common
import duel
import numpy as np
import onnx
from cliff_cases import CASES, Case

import tinforge
from tinforge import tools

SCALES = (1, 10)
SLOWEST_SPEEDUP = 0.5
# Ten times the job may take this many times the time, as it may leave a cache, and the memory.
MOST_TIME_GROWTH = 30
MOST_MEMORY_GROWTH = 12
MOST_ERROR = 2e-3


def model_of(case: Case, feed: duel.Feed, is_static: bool) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> case {case.graph}')
    for port in model.graph.input if is_static else ():
        for dim, size in zip(port.type.tensor_type.shape.dim, feed[port.name].shape, strict=True):
            dim.dim_value = size
    for name, weight in case.weights().items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString()


def pytorch_step(case: Case, feed: duel.Feed, device: str) -> duel.Step:
    import torch

    arrays = [*feed.values(), *case.weights().values()]
    tensors = [torch.from_numpy(array).to(device) for array in arrays]

    def step() -> tuple[Any, ...]:
        assert case.in_pytorch is not None
        results = case.in_pytorch(torch, *tensors)
        return results if isinstance(results, tuple) else (results,)

    return step


class Pair(NamedTuple):
    engine: tinforge.Engine
    feed: duel.Feed
    ours: duel.Step
    theirs: duel.Step
    build_s: float
    job_bytes: int


def checked_pair(case: Case, scale: int, is_static: bool, options: argparse.Namespace) -> Pair:
    feed = case.feed(np.random.default_rng(0), scale)
    model = model_of(case, feed, is_static)
    engine, ours, build_s = duel.in_tinforge(model, feed, device=options.device)
    found = ours()
    if options.peer == "onnxruntime":
        theirs = duel.in_onnxruntime(model, feed)
        duel.checked_error(found, theirs(), MOST_ERROR)
    else:
        theirs = pytorch_step(case, feed, options.device)
        duel.checked_error(found, [result.cpu() for result in theirs()], MOST_ERROR)
    job_bytes = sum(array.nbytes for array in [*feed.values(), *found])
    return Pair(engine, feed, ours, theirs, build_s, job_bytes)


def measure(pair: Pair, options: argparse.Namespace) -> common.Record:
    engine, feed, ours, theirs, build_s, job_bytes = pair
    if options.device == "cpu":
        ms, peer_ms = duel.processor_ms(ours, theirs)
    else:
        import torch_peer

        ms = 1000 * tools.benchmark(engine, feed, seconds=0.01).median
        peer_ms = torch_peer.median_ms(theirs, 10, warm_up=3)
    if options.profile:
        print(duel.slowest_layers(engine, feed, 4))
    figures = {"ms": ms, "peer_ms": peer_ms, "build_s": build_s}
    held = engine.info.activation_bytes + engine.info.weight_bytes
    return duel.rounded(figures) | {"bytes": held, "job_bytes": job_bytes}


def cliffs_of(runs: dict[str, common.Record]) -> list[str]:
    found = [
        f"{run['peer_ms'] / run['ms']:.2f}× at {form}"
        for form, run in runs.items()
        if run["peer_ms"] < SLOWEST_SPEEDUP * run["ms"]
    ]
    for sizes in ("static", "dynamic"):
        small, large = (runs[f"{sizes} {scale}"] for scale in SCALES)
        growth = large["ms"] / small["ms"]
        # Some jobs grow faster than their inputs, as the peer then shows.
        if growth > max(MOST_TIME_GROWTH, 1.5 * large["peer_ms"] / small["peer_ms"]):
            found.append(f"{sizes} time grows {growth:.0f}×")
        if large["bytes"] > MOST_MEMORY_GROWTH * max(small["bytes"], small["job_bytes"]):
            found.append(f"{sizes} memory grows to {large['bytes'] >> 20} MiB")
    return found


def measure_case(options: argparse.Namespace, name: str) -> common.Record:
    builds = {
        f"{sizes} {scale}": partial(checked_pair, CASES[name], scale, sizes == "static", options)
        for sizes in ("static", "dynamic")
        for scale in SCALES
    }
    if options.device == "cpu":
        runs = {form: measure(build(), options) for form, build in builds.items()}
    else:
        import torch
        import torch_peer

        torch.backends.cudnn.allow_tf32 = False
        with torch_peer.turn(fcntl.LOCK_SH):
            pairs = {form: build() for form, build in builds.items()}
        with torch_peer.turn(fcntl.LOCK_EX):
            runs = {form: measure(pair, options) for form, pair in pairs.items()}
    return {"name": name, "runs": runs, "cliffs": cliffs_of(runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peer", choices=["onnxruntime", "pytorch"])
    parser.add_argument("--profile", action="store_true", help="print the slowest layers")
    parser.add_argument("--save", action="store_true", help="keep the figures in bench/results/")
    options = parser.parse_args()
    options.peer = options.peer or ("onnxruntime" if options.device == "cpu" else "pytorch")
    names = [
        name
        for name, case in CASES.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)
        and (options.peer != "pytorch" or case.in_pytorch is not None)
    ]
    workers = 1 if options.device == "cpu" else common.CORES
    results, listed = [], []
    for case in duel.measured_cases(partial(measure_case, options), names, workers):
        runs = case["runs"].values()
        cells = (f"{run['ms']:8.3g} ms {run['peer_ms'] / run['ms']:5.2f}×" for run in runs)
        print(f"{case['name']:32}", *cells, flush=True)
        results.append(case)
        if options.save:
            duel.save_results("cliffs", options.device, [case])
        listed += [f"{case['name']}: {cliff}" for cliff in case["cliffs"]]
    measured = {case["name"] for case in results}
    listed += [f"{name}: failed, see above" for name in names if name not in measured]
    print("\nCliffs:", *(listed or ["none"]), sep="\n  ")


if __name__ == "__main__":
    main()
