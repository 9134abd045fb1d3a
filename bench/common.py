"""What the benchmark scripts share: the models' files, accuracy limits, and running Tinforge."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

# Before any peer starts.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

HERE = Path(__file__).resolve().parent
MODELS = ["resnet50", "mobilenet_v2", "vit_b16", "bert_base", "minilm_l6", "gpt2"]
OTHER_MODELS = ["resnext50", "efficientnet_b0", "shufflenet_v2", "densenet121", "convnext_tiny"]
OTHER_MODELS += ["swin_tiny", "unet", "llama", "t5_small"]
# Seeded networks of many batch norms amplify each rounding, in any runtime.
FP16_LIMITS = {
    "mobilenet_v2": 3e-2,
    "efficientnet_b0": 1e-2,
    "shufflenet_v2": 3e-2,
    "densenet121": 1e-2,
}
CORES = len(os.sched_getaffinity(0))

Record = dict[str, Any]


class BenchError(Exception):
    """A command failed, or gave a wrong output."""


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tinforge", type=Path, default=HERE.parent / "build/bin/tinforge")
    parser.add_argument("--models", nargs="+", choices=MODELS + OTHER_MODELS, default=MODELS)
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / "build/models", help="keeps the exports"
    )


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, env=os.environ | (env or {}))
    if result.returncode != 0:
        raise BenchError(f"{' '.join(words)} exited {result.returncode}: {result.stderr[-1500:]}")
    return result.stdout


def measured(*command: object) -> Record:
    """The JSON that the command prints, with its process's seconds and peak memory."""
    lines = output_of(sys.executable, "-S", HERE / "measure.py", *command).splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


def case_path(folder: Path, model: str, batch: int) -> Path:
    return folder / "cases" / f"{model}-{batch}.npz"


def cache_path(folder: Path, model: str, batch: int) -> Path:
    return folder / "caches" / f"{model}-{batch}"


def prepare(folder: Path, batches: dict[str, list[int]], exporters: list[str]) -> None:
    """Writes the exports and cases that `folder` lacks, several at once."""
    jobs: list[list[object]] = []
    for model, sizes in batches.items():
        for exporter in exporters:
            if not (folder / exporter / f"{model}.npz").exists():
                jobs.append([folder / exporter, model, *["--legacy"] * (exporter == "legacy")])
        if missing := [size for size in sizes if not case_path(folder, model, size).exists()]:
            jobs.append([folder / "cases", model, "--cases", *missing])
    threads = {"OMP_NUM_THREADS": str(max(1, CORES // max(1, len(jobs))))}
    script = [sys.executable, HERE / "workloads.py"]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda job: output_of(*script, *job, env=threads), jobs))


def checked_error(
    found: np.ndarray, expected: np.ndarray, model: str, precision: str, slack: float = 1
) -> float:
    """The relative L2 error against PyTorch's fp32 output, which must be within its limit."""
    if found.shape != expected.shape:
        raise BenchError(f"{model}: the output's shape is {found.shape}, not {expected.shape}")
    limit = slack * (1e-4 if precision == "fp32" else FP16_LIMITS.get(model, 5e-3))
    exact = expected.astype(np.float64)
    error = float(np.linalg.norm(found - exact) / np.linalg.norm(exact))
    if not error <= limit:
        raise BenchError(f"{model}: the relative L2 error {error:.2e} exceeds {limit:.0e}")
    return error


def checked_run(command: list[object], case: Path, model: str, precision: str) -> Record:
    """Runs `tinforge run ...` on a case. Adds the error to what `measured` gives."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output.npy")
        record = measured(*command, "--load-inputs", case, "--save-outputs", output, "--json")
        error = checked_error(np.load(output), np.load(case)["output"], model, precision)
    return record | {"error": error}
