#!/usr/bin/env python3
"""Times int8 and fp8 beside fp16 on a GPU, with the default calibration. Weights are seeded."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import common
import numpy as np
import report
from common import Record

MODES = {"fp16": [], "int8": ["--int8"], "fp8": ["--fp8"]}
CALIBRATION_BATCHES = [8, 9]
ROUNDS = 3


def build(args: argparse.Namespace, model: str, mode: str, engine: Path) -> Record:
    case = np.load(common.case_path(args.folder, model, args.batch))
    shapes = [
        f"{name}:{'x'.join(map(str, x.shape))}" for name, x in case.items() if name != "output"
    ]
    flags: list[object] = ["--device", "cuda", "--fp16", *MODES[mode], "--input-shapes", *shapes]
    if MODES[mode]:
        samples = [common.case_path(args.folder, model, size) for size in CALIBRATION_BATCHES]
        flags += ["--load-inputs", *samples]
    source = args.folder / "new" / f"{model}.onnx"
    return json.loads(
        common.output_of(args.tinforge, "build", source, *flags, "-o", engine, "--json")
    )


def measure(args: argparse.Namespace, model: str, scratch: Path) -> tuple[str, Record]:
    case = common.case_path(args.folder, model, args.batch)

    def use(verb: str, mode: str, *flags: object) -> str:
        return common.output_of(args.tinforge, verb, scratch / mode, "--load-inputs", case, *flags)

    found: Record = {}
    exact = np.load(case)["output"].astype(np.float64)
    for mode in args.modes:
        built = build(args, model, mode, scratch / mode)
        use("run", mode, "--save-outputs", scratch / "output.npy")
        error = np.linalg.norm(np.load(scratch / "output.npy") - exact) / np.linalg.norm(exact)
        found[mode] = {"error": float(error), "share_in_8_bits": built["share_in_8_bits"]}
        if args.profile:
            with args.profile.open("a") as file:
                print(model, mode, use("bench", mode, "--profile", "--iterations", 10), file=file)
    timing = ["--iterations", 200, "--warm-up", 20, "--json"]
    rounds = [
        {mode: json.loads(use("bench", mode, *timing))["latency_ms"]["median"] for mode in found}
        for _ in range(ROUNDS)
    ]
    for mode, figures in found.items():
        figures["ms"] = statistics.median(one[mode] for one in rounds)
    return built["device_description"], found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_shared_arguments(parser)
    parser.set_defaults(models=["resnet50", "vit_b16", "bert_base"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--profile", type=Path, help="append each case's layer times to this file")
    parser.add_argument("--output", type=Path, default=report.RESULTS / "gpu_precision.json")
    args = parser.parse_args()
    batches = {model: [args.batch, *CALIBRATION_BATCHES] for model in args.models}
    common.prepare(args.folder, batches, ["new"])
    results: Record = json.loads(args.output.read_text()) if args.output.exists() else {}
    for model in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            hardware, figures = measure(args, model, Path(scratch))
        if (results.get("hardware"), results.get("batch")) != (hardware, args.batch):
            results = {"hardware": hardware, "batch": args.batch, "models": {}}
        results["models"][model] = figures
        print(model, json.dumps(figures), flush=True)
        args.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
