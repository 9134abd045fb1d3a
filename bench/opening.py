"""What opening an engine costs: cache hits of large decoders, a refit, and the plans' weights."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from common import CORES, HERE, BenchError, Record, case_path, output_of, prepare
from decoder_model import step_inputs
from onnx import helper, numpy_helper

import tinforge

REPEATS = 3
MIB = 1 << 20


def timed_open(model: Any, **options: Any) -> tuple[tinforge.Engine, float]:
    start = time.perf_counter()
    engine = tinforge.open_engine(model, **options)
    return engine, time.perf_counter() - start


def decoder_hits(path: Path, **options: Any) -> Record:
    inputs = step_inputs(1, 128)
    options["input_shapes"] = {name: array.shape for name, array in inputs.items()}
    built, cold = timed_open(path, **options)
    expected, hits = built.run(inputs)["logits"], []
    for _ in range(REPEATS):
        engine, seconds = timed_open(path, **options)
        hits.append(seconds)
        if not np.array_equal(engine.run(inputs)["logits"], expected):
            raise BenchError(f"a hit of {path} gives other logits than its build")
        del engine
    return {"cold_s": cold, "hit_s": statistics.median(hits)}


def refit(folder: Path, scratch: Path, device: str) -> Record:
    """BERT-base at batch 1, with every large weight changed. Nothing is cached."""
    path, retrained = folder / "new/bert_base.onnx", scratch / "retrained.onnx"
    model = onnx.load(path)
    for weight in model.graph.initializer:
        values = numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.size > 1 << 16:
            weight.CopyFrom(numpy_helper.from_array(values * np.float32(1.01), weight.name))
    onnx.save(model, retrained, save_as_external_data=True, location="retrained.data")
    with np.load(case_path(folder, "bert_base", 1)) as case:
        shapes = {name: case[name].shape for name in case if name != "output"}
    options: dict[str, Any] = {"device": device, "cache_mode": "off"}
    record = {}
    for precision in ("fp16", "fp32"):
        engine, cold = timed_open(path, precision=precision, input_shapes=shapes, **options)
        engine.save(file := scratch / "bert.engine")
        refits = [timed_open(file, weights=retrained, **options)[1] for _ in range(REPEATS)]
        record[precision] = {"cold_s": cold, "refit_s": statistics.median(refits)}
    return record


def matmuls(count: int, width: int, shape: list[Any] | None) -> bytes:
    random = np.random.default_rng(0)
    values = [random.standard_normal((width, width), np.float32) / 45 for _ in range(count)]
    weights = [numpy_helper.from_array(one, f"w{i}") for i, one in enumerate(values)]
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(count)]
    x, y = (helper.make_tensor_value_info(f"x{i}", 1, shape) for i in (0, count))
    model: bytes = helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], weights),
        opset_imports=[helper.make_opsetid("", 21)],
    ).SerializeToString()
    return model


def weight_memory(**options: Any) -> Record:
    """MiB on the device, for 128 MiB of float32 in four profiles and 64 MiB at 17 shapes."""
    profiles = [{"x0": tinforge.ShapeRange.fixed((rows, 2048))} for rows in (1, 16, 256, 4096)]
    record = {}
    for precision in ("fp32", "fp16"):
        options |= {"precision": precision, "guard": False}
        profiled = tinforge.open_engine(matmuls(8, 2048, ["n", 2048]), profiles=profiles, **options)
        unranked = tinforge.open_engine(matmuls(4, 2048, None), **options)
        for rows in range(1, 18):
            unranked.run({"x0": np.ones((rows * rows, 2048), np.float32)})
        record[precision] = {
            "four_profiles_mib": profiled.info.weight_bytes / MIB,
            "17_shapes_mib": unranked.info.weight_bytes / MIB,
        }
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build/models")
    parser.add_argument("--output", type=Path, default=HERE / "results/opening.json")
    arguments = parser.parse_args()
    folder, device = arguments.folder, arguments.device
    folder.mkdir(parents=True, exist_ok=True)
    decoders = {bits: folder / f"decoder{bits}.onnx" for bits in (4, 16)}
    with ThreadPoolExecutor() as pool:
        jobs: list[Any] = [pool.submit(prepare, folder, {"bert_base": [1]}, ["new"])]
        for bits, path in decoders.items():
            if not path.exists():
                script = HERE / "decoder_model.py"
                jobs.append(pool.submit(output_of, sys.executable, script, path, bits))
    for job in jobs:
        job.result()
    with tempfile.TemporaryDirectory() as scratch:
        options = {"device": device, "cache_dir": Path(scratch, "cache")}
        probe = tinforge.open_engine(matmuls(1, 8, [1, 8]), **options)
        results: Record = {"hardware": f"{probe.info.device_description}, {CORES} host cores"}
        results["weights"] = weight_memory(**options)
        for bits, path in decoders.items():
            results[f"decoder_{bits}_bits"] = decoder_hits(path, **options)
        results["bert_refit"] = refit(folder, Path(scratch), device)
    print(text := json.dumps(results, indent=1))
    arguments.output.write_text(text + "\n")


if __name__ == "__main__":
    main()
