#!/usr/bin/env python3
"""Checks the benchmark models against PyTorch's fp32 output.

Each export, from either exporter, becomes one engine file, which then runs at every batch size
without timing or compiling anything. It exits 1 if any error is above its limit.
"""

import argparse
import itertools
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common


def check(args: argparse.Namespace, model: str, exporter: str, precision: str) -> bool:
    label = f"{model:<13} {exporter:<7} {precision}"
    with tempfile.TemporaryDirectory() as scratch:
        engine = Path(scratch, "model.engine")
        flags = ["--device", args.device, "--cache-dir", args.folder / "cache"]
        build = [args.tinforge, "build", args.folder / exporter / f"{model}.onnx", "-o", engine]
        run = [args.tinforge, "run", engine, "--never-build", *flags]
        try:
            built = common.measured(*build, *flags, "--json", *["--fp16"] * (precision == "fp16"))
            label += f"  {built['layers']:4} layers in {built['seconds']:5.1f} s"
            for batch in args.batches:
                case = common.case_path(args.folder, model, batch)
                error = common.checked_run(run, case, model, precision)["error"]
                label += f"  batch {batch}: {error:.1e}"
        except common.BenchError as error:
            print(f"FAILED {label}\n  {error}", flush=True)
            return False
    print(f"passed {label}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_shared_arguments(parser)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "fp16"], default=["fp32"])
    parser.add_argument("--exporters", nargs="+", default=["new", "legacy"])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--jobs", type=int, help="models at once [1 on the CPU, 8 on a GPU]")
    args = parser.parse_args()
    common.prepare(args.folder, dict.fromkeys(args.models, args.batches), args.exporters)
    cases = itertools.product(args.precisions, args.exporters, args.models)
    with ThreadPoolExecutor(args.jobs or (1 if args.device == "cpu" else 8)) as pool:
        results = list(pool.map(lambda case: check(args, *reversed(case)), cases))
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
