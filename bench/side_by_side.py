#!/usr/bin/env python3
"""Runs Tinforge and its peers side by side, checking every output before timing it.

cpu: fp32, against ONNX Runtime and OpenVINO. gpu: fp16, against PyTorch.
It updates bench/results/, then docs/performance.md and the chart. Run it on an idle machine, in a
Python that has bench/requirements.txt.
"""

import argparse
import contextlib
import datetime
import importlib.metadata
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import report
from common import Record

SECONDS_PER_ROUND = 0.25
Timer = Callable[[int], float]


class Subject:
    """Tinforge on one case: built cold, then checked on a cache hit."""

    def __init__(self, args: argparse.Namespace, model: str, batch: int, cache: str) -> None:
        precision = "fp16" if args.device == "gpu" else "fp32"
        self.program = args.tinforge
        self.model = args.folder / "new" / f"{model}.onnx"
        self.case = common.case_path(args.folder, model, batch)
        self.flags = ["--cache-dir", cache, "--threads", args.threads, "--device"]
        self.flags += ["cuda", "--fp16"] if args.device == "gpu" else ["cpu"]
        built = common.measured(*self.command("build", "--json"))
        run = [self.program, "run", self.model, *self.flags, "--never-build"]
        ran = common.checked_run(run, self.case, model, precision)
        self.hardware = built["device_description"]
        self.figures = {
            "error": ran["error"],
            "layers": built["layers"],
            "build_s": built["process_s"],
            "build_peak_mib": built["peak_mib"],
            "ready_s": ran["process_s"],
            "run_peak_mib": ran["peak_mib"],
            "engine_mib": (built["weight_bytes"] + built["activation_bytes"]) / 2**20,
        }

    def command(self, verb: str, *more: object) -> list[object]:
        return [self.program, verb, self.model, *self.flags, "--load-inputs", self.case, *more]

    def median_ms(self, runs: int, warm_up: int = 1) -> float:
        command = self.command("bench", "--iterations", runs, "--warm-up", warm_up, "--json")
        return json.loads(common.output_of(*command))["latency_ms"]["median"]


@contextlib.contextmanager
def cpu_peer(peer: str, subject: Subject, threads: int) -> Iterator[tuple[Record, Timer]]:
    script = [sys.executable, str(common.HERE / "cpu_peer.py"), peer]
    command = [*script, str(subject.model), str(subject.case), str(threads)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def answer() -> str:
            assert process.stdout is not None
            if line := process.stdout.readline():
                return line
            raise common.BenchError(f"{peer} failed on {subject.case}")

        def median_ms(runs: int) -> float:
            print(runs, file=process.stdin, flush=True)
            return float(answer())

        yield json.loads(answer()), median_ms


def time_on_cpu(args: argparse.Namespace, subject: Subject) -> Record:
    figures: Record = {"tinforge": subject.figures}
    timers: dict[str, Timer] = {"tinforge": subject.median_ms}
    runs = max(1, round(1000 * SECONDS_PER_ROUND / subject.median_ms(1)))
    with contextlib.ExitStack() as stack:
        for peer in [] if args.skip_peers else args.cpu_peers:
            figures[peer], timers[peer] = stack.enter_context(cpu_peer(peer, subject, args.threads))
        for _ in range(args.rounds):
            for name, timer in timers.items():
                time.sleep(0.05)  # The last runner's threads spin for a moment.
                figures[name].setdefault("rounds_ms", []).append(timer(runs))
    return {
        name: one | {"ms": statistics.median(one["rounds_ms"])} for name, one in figures.items()
    }


def time_torch(args: argparse.Namespace, batches: dict[str, list[int]]) -> list[Record]:
    def run(model: str) -> list[Record]:
        script = [sys.executable, common.HERE / "torch_peer.py", model, args.folder / "cases"]
        modes = ["compile"] if args.others else ["graph", "compile"]
        options = ["--modes", *modes, "--batches", *batches[model]]
        with tempfile.TemporaryDirectory() as cache:
            cold = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}
            try:
                lines = common.output_of(*script, *options, env=cold).splitlines()
            except common.BenchError as error:
                print(f"FAILED PyTorch on {model}: {error}", flush=True)
                return []
        return [json.loads(line) for line in lines if line.startswith("{")]

    with ThreadPoolExecutor(len(batches)) as pool:
        return [record for records in pool.map(run, batches) for record in records]


def measure(args: argparse.Namespace, model: str, batch: int) -> tuple[str, Record]:
    cache = common.cache_path(args.folder, model, batch)
    shutil.rmtree(cache, ignore_errors=True)
    subject = Subject(args, model, batch, str(cache))
    if args.device == "cpu":
        figures = time_on_cpu(args, subject)
    else:
        figures = {"tinforge": subject.figures | {"ms": subject.median_ms(200, warm_up=20)}}
    if args.profile:
        profile = common.output_of(*subject.command("bench", "--profile", "--iterations", 10))
        with args.profile.open("a") as file:
            print(f"{model}, batch {batch}\n{profile}", file=file)
    return subject.hardware, figures


def save(args: argparse.Namespace, hardware: str, case: Record) -> None:
    """Adds the case to the result file, which starts afresh if its set-up was another."""
    versions = {"Tinforge": common.output_of(args.tinforge, "--version").split()[1]}
    if args.device == "gpu":
        versions["PyTorch"] = importlib.metadata.version("torch")
    setup = {"hardware": hardware, "threads": args.threads, "versions": versions}
    setup["date"] = datetime.date.today().isoformat()
    old = json.loads(args.output.read_text()) if args.output.exists() else {}
    cases = [*(old["cases"] if old.get("setup") == setup else []), case]
    models = common.MODELS + common.OTHER_MODELS
    latest = {(models.index(one["model"]), one["batch"]): one for one in cases}
    content = {"setup": setup, "cases": [latest[key] for key in sorted(latest)]}
    rounded = json.loads(json.dumps(content), parse_float=lambda text: float(f"{float(text):.5g}"))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(json.dumps(rounded, indent=1) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    common.add_shared_arguments(parser)
    parser.set_defaults(models=None)
    parser.add_argument(
        "--others", action="store_true", help="on a GPU, nine more models, for a table of their own"
    )
    parser.add_argument("--batches", type=int, nargs="+", help="[cpu: 1 8; gpu: 1 32]")
    parser.add_argument("--threads", type=int, default=common.CORES)
    peers = list(report.PEERS["cpu"])
    parser.add_argument("--cpu-peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=10, help="on the CPU")
    parser.add_argument(
        "--skip-peers", action="store_true", help="time only Tinforge; save nothing"
    )
    parser.add_argument("--profile", type=Path, help="append each case's layer times to this file")
    parser.add_argument(
        "--output", type=Path, help="another result file; the docs stay as they are"
    )
    args = parser.parse_args()
    usual = common.OTHER_MODELS if args.others else common.MODELS
    args.models = args.models or usual
    if (args.others and args.device == "cpu") or not set(args.models) <= set(usual):
        parser.error(f"--others needs a GPU, and goes with {', '.join(common.OTHER_MODELS)}")
    return args


def main() -> int:
    args = parse_arguments()
    updates_docs = args.output is None and not args.skip_peers
    args.output = args.output or report.RESULTS / f"{args.device}{'_others' * args.others}.json"
    usual = {"gpu": [1, 32], "cpu": [1, 8]}[args.device]
    batches = dict.fromkeys(args.models, args.batches or usual)
    if args.device == "cpu" and "gpt2" in batches:
        batches["gpt2"] = args.batches or [1]
    common.prepare(args.folder, batches, ["new"])
    torch = time_torch(args, batches) if args.device == "gpu" and not args.skip_peers else []
    failures = 0
    for model, batch in [(name, size) for name, sizes in batches.items() for size in sizes]:
        try:
            hardware, figures = measure(args, model, batch)
        except common.BenchError as error:
            print(f"FAILED {model}, batch {batch}: {error}", flush=True)
            failures += 1
            continue
        for record in torch:
            if (record["model"], record["batch"]) == (model, batch):
                figures[record["mode"]] = {k: v for k, v in record.items() if isinstance(v, float)}
        ours = figures["tinforge"]
        times = "  ".join(f"{name} {one['ms']:.3f} ms" for name, one in figures.items())
        costs = "error {error:.1e}, build {build_s:.1f} s, start {ready_s:.2f} s".format(**ours)
        print(f"{model:<13} {batch:2}  {times}  ({costs})", flush=True)
        if len(figures) > 1:
            save(args, hardware, {"model": model, "batch": batch, "runners": figures})
        elif not args.skip_peers:
            failures += 1
    if updates_docs:
        report.main()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
