#!/usr/bin/env python3
"""Runs a model in ONNX Runtime or OpenVINO, in fp32 on the CPU.

    cpu_peer.py onnxruntime|openvino MODEL.onnx CASE.npz THREADS

It checks one result and prints a JSON line. Then, for each count that it reads from standard input,
it runs once to warm up and prints the median milliseconds of that many runs.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import common
import numpy as np

Runner = Callable[[dict[str, np.ndarray]], np.ndarray]


def open_onnxruntime(model: str, threads: int) -> tuple[Runner, str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0], onnxruntime.__version__


def open_openvino(model: str, threads: int) -> tuple[Runner, str]:
    # Without this module, importing OpenVINO sends no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()

    def run(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return run, openvino.__version__.split("-")[0]


def main() -> None:
    peer, model, case, threads = sys.argv[1:]
    inputs = dict(np.load(case))
    expected = inputs.pop("output")
    start = time.perf_counter()
    opener = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}[peer]
    run, version = opener(model, int(threads))
    output = run(inputs)
    ready_s = time.perf_counter() - start
    error = common.checked_error(output, expected, Path(model).stem, "fp32")
    print(json.dumps({"version": version, "ready_s": ready_s, "error": error}), flush=True)
    for line in sys.stdin:
        times = []
        for _ in range(1 + int(line)):
            start = time.perf_counter()
            run(inputs)
            times.append(time.perf_counter() - start)
        print(1000 * statistics.median(times[1:]), flush=True)


if __name__ == "__main__":
    main()
