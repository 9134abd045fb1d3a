#!/usr/bin/env python3
"""Checks the tools' own targets on a model: bench/tools.py MODEL.onnx [trtexec's build flags].

It prints trtexec's compute time beside a timing from Python, a refit's time beside a cold build's,
and the memory of a run that streams its weights. Run it on an idle machine. A GPU needs PyTorch.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tinforge

ROUNDS = 5
TYPES = {"fp32": "float32", "fp16": "float16", "bool": "bool"}


def command(*flags: str) -> list[str]:
    return [shutil.which("tinforge") or "build/bin/tinforge", "trtexec", *flags]


def figure(pattern: str, *flags: str) -> float:
    log = subprocess.run(command(*flags), capture_output=True, text=True, check=True).stdout
    return float(re.findall(pattern, log)[0])


def dumped_inputs(names: list[str]) -> dict[str, np.ndarray]:
    inputs = {}
    for name in names:
        [path] = Path().glob(re.sub(r"[^A-Za-z0-9.-]", "_", name) + ".input.*.raw")
        *sizes, kind, _ = path.name.split(".input.")[1].split(".")
        inputs[name] = np.fromfile(path, TYPES.get(kind, kind)).reshape([int(n) for n in sizes])
    return inputs


def milliseconds_on_cpu(engine: tinforge.Engine, inputs: dict[str, np.ndarray]) -> float:
    times: list[float] = []
    end = time.perf_counter() + 1.2
    while (start := time.perf_counter()) < end or len(times) < 10:
        engine.run(inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def milliseconds_on_gpu(engine: tinforge.Engine, inputs: dict[str, np.ndarray]) -> float:
    """By the host's clock, over a second of runs that follow each other with no gap."""
    import torch

    context = engine.create_context()
    buffers = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
    buffers |= {name: torch.from_numpy(x).cuda() for name, x in engine.run(inputs).items()}

    def seconds_of(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            context.enqueue(buffers)
        context.check()
        return time.perf_counter() - start

    seconds_of(10)
    runs = 1 + int(10 / seconds_of(10))
    return 1e3 * seconds_of(runs) / runs


def compare_timings(engine: tinforge.Engine) -> None:
    inputs = dumped_inputs([spec.name for spec in engine.signature.inputs])
    milliseconds = milliseconds_on_cpu if engine.info.device == "cpu" else milliseconds_on_gpu
    reported, independent = [], []
    for _ in range(ROUNDS):
        pattern = r"GPU Compute Time: min.*median = (\S+) ms"
        reported.append(figure(pattern, "--loadEngine=model.plan", "--duration=1"))
        independent.append(milliseconds(engine, inputs))
    ours, theirs = statistics.median(reported), statistics.median(independent)
    print(
        f"compute: {ours:.3f} ms reported, {theirs:.3f} ms from Python ({ours / theirs - 1:+.1%})"
    )


def compare_builds(model: str, flags: list[str]) -> None:
    build = [f"--onnx={model}", *flags, "--noBuilderCache", "--skipInference"]
    refit = ["--loadEngine=bare.plan", f"--refitFromOnnx={model}", "--skipInference"]
    cold = min(
        figure(r"built in (\S+)", *build, "--stripWeights", "--saveEngine=bare.plan")
        for _ in range(3)
    )
    warm = min(figure(r"refitted in (\S+)", *refit) for _ in range(3)) / 1e3
    print(f"refit: {warm:.3f} s, cold build {cold:.3f} s ({warm / cold:.0%})")


def used_gpu_mebibytes() -> float:
    import torch

    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def resident_mebibytes(budget: str, on_gpu: bool) -> float:
    before = used_gpu_mebibytes() if on_gpu else 0
    flags = ["--loadEngine=model.plan", f"--weightStreamingBudget={budget}", "--duration=-1"]
    with subprocess.Popen(command(*flags), stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            if "Weight streaming" in line:
                print(f"  {line.split('] ')[-1]}", end="")
            if "Starting inference" in line:
                break
        time.sleep(2)
        status = Path(f"/proc/{process.pid}/status").read_text()
        on_host = int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024
        used = used_gpu_mebibytes() - before if on_gpu else on_host
        process.kill()
    return used


def main() -> None:
    model, flags = str(Path(sys.argv[1]).resolve()), sys.argv[2:]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        build = [f"--onnx={model}", *flags, "--saveEngine=model.plan", "--dumpRawBindingsToFile"]
        figure(r"built in (\S+)", *build, "--duration=0")
        compare_builds(model, flags)
        engine = tinforge.open_engine("model.plan")
        compare_timings(engine)
        for budget in ["100%", "25%"]:
            used = resident_mebibytes(budget, engine.info.device != "cpu")
            print(f"budget {budget}: {used:.0f} MiB of the device's memory in all")


if __name__ == "__main__":
    main()
