#!/usr/bin/env python3
"""A small model's mean latency with the default threads over that with one, on a busy machine.

It runs on two cores: alone, and beside four busy processes. To see a quota, start it under one, as
with `systemd-run --scope -p CPUQuota=50%`.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
import onnx
import onnx.parser

ROUNDS = 5
BUSY_PROCESSES = 4


def write_model(path: Path, rows: int, width: int) -> None:
    layers = " ".join(f"p{i} = MatMul(v{i}, w{i}) v{i + 1} = Tanh(p{i})" for i in range(8))
    shape = f"float[{rows},{width}]"
    header = '<ir_version: 9, opset_import: ["": 20]>'
    model = onnx.parser.parse_model(f"{header} g ({shape} v0) => ({shape} v8) {{ {layers} }}")
    for i in range(8):
        weights = np.random.default_rng(i).standard_normal((width, width), np.float32) / width**0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    onnx.save(model, path)


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def mean_ms(program: Path, model: Path, threads: int) -> float:
    flags = ["--device", "cpu", "--threads", threads, "--cache-dir", model.parent / "cache"]
    timed = common.output_of(program, "bench", model, *flags, "--duration", 1, "--json")
    return json.loads(timed)["latency_ms"]["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tinforge", type=Path, default=common.HERE.parent / "build/bin/tinforge")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for rows, width in [(16, 128), (64, 256), (128, 512)]:
        for name, load in [("alone", 0), ("busy", BUSY_PROCESSES)]:
            with tempfile.TemporaryDirectory() as folder, busy_processes(load):
                model = Path(folder, "model.onnx")
                write_model(model, rows, width)
                rounds = [
                    [mean_ms(args.tinforge, model, threads) for threads in (0, 1)]
                    for _ in range(ROUNDS)
                ]
            default, one = map(statistics.mean, zip(*rounds, strict=True))
            times = f"default {default:.3f} ms, one thread {one:.3f} ms"
            print(f"{rows}x{width} {name}: {times}, ratio {default / one:.2f}", flush=True)


if __name__ == "__main__":
    main()
