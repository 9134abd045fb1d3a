"""Runs an ONNX model in Tinforge and in a peer, checks that they agree, and times them by turns."""

import json
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import onnxruntime

import tinforge
from tinforge import tools

Feed = dict[str, np.ndarray]
Step = Callable[[], Sequence[Any]]

ROUNDS = 5
SECONDS_PER_TURN = 0.02
# A case that takes longer gets fewer rounds.
SECONDS_PER_CASE = 1.5


def in_onnxruntime(model: Path | bytes, feed: Feed) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def in_tinforge(
    model: Path | bytes, feed: Feed, **options: Any
) -> tuple[tinforge.Engine, Step, float]:
    """The engine, a run of it, and the processor seconds of its build."""
    # A GPU's build has the default threads, which its guard needs.
    options |= {} if options.get("device") == "cuda" else {"threads": 1}
    shapes = {name: array.shape for name, array in feed.items()}
    start = time.process_time()
    engine = tinforge.open_engine(model, cache_mode="off", input_shapes=shapes, **options)
    return engine, lambda: list(engine.run(feed).values()), time.process_time() - start


def checked_error(found: Sequence[Any], expected: Sequence[Any], limit: float) -> float:
    """The largest relative L2 error of any output. Integers must be equal."""
    errors = [0.0]
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        if ours.shape != theirs.shape:
            raise common.BenchError(f"an output's shape is {ours.shape}, not {theirs.shape}")
        if np.array_equal(ours, theirs):
            continue
        if ours.dtype.kind != "f":
            raise common.BenchError(f"{np.sum(ours != theirs)} integers differ")
        exact = theirs.astype(np.float64)
        errors.append(float(np.linalg.norm(ours - exact) / np.linalg.norm(exact)))
    if not np.max(errors) <= limit:
        raise common.BenchError(f"the relative L2 error {np.max(errors):.1e} exceeds {limit:.0e}")
    return max(errors)


def processor_ms(*steps: Callable[[], object]) -> list[float]:
    """For each step, the least of its rounds' medians. Other processes can only add to a time."""
    rounds: list[list[float]] = [[] for _ in steps]
    deadline = time.process_time() + SECONDS_PER_CASE
    while len(rounds[0]) < ROUNDS and (len(rounds[0]) < 2 or time.process_time() < deadline):
        for step, medians in zip(steps, rounds, strict=True):
            times: list[float] = []
            while sum(times) < SECONDS_PER_TURN:
                start = time.thread_time()
                step()
                times.append(time.thread_time() - start)
            medians.append(1000 * statistics.median(times))
    return [min(medians) for medians in rounds]


def attempt(measure: Callable[[str], common.Record], name: str) -> common.Record | None:
    try:
        return measure(name)
    except Exception as error:  # A peer can raise anything, and the other cases take minutes.
        print(f"{name} failed: {error!r}", flush=True)
        return None


def measured_cases(
    measure: Callable[[str], common.Record], names: Sequence[str], workers: int
) -> Iterator[common.Record]:
    """Each as it ends, unless it fails. Several workers must take turns (torch_peer.turn)."""
    if workers == 1:
        yield from filter(None, map(partial(attempt, measure), names))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        # In waves, as a worker that prepares its next case would hold up all the others' timing.
        for first in range(0, len(names), workers):
            wave = names[first : first + workers]
            jobs = [pool.submit(attempt, measure, name) for name in wave]
            yield from filter(None, (job.result() for job in as_completed(jobs)))


def rounded(figures: dict[str, float]) -> dict[str, float]:
    return {key: float(f"{value:.3g}") for key, value in figures.items()}


def slowest_layers(engine: tinforge.Engine, feed: Feed, count: int = 12) -> str:
    layers = tools.benchmark(engine, feed, iterations=1, seconds=0, profile_layers=True).layers
    return "\n".join(f"    {one}" for one in sorted(layers, key=lambda one: -one.seconds)[:count])


def has_cpu_flag(ending: str) -> bool:
    return any(word.endswith(ending) for word in Path("/proc/cpuinfo").read_text().split())


def save_results(name: str, device: str, cases: list[common.Record]) -> None:
    """Replaces those cases in bench/results/."""
    path = common.HERE / "results" / f"{name}_{device}.json"
    older = json.loads(path.read_text())["cases"] if path.exists() else []
    by_name = {case["name"]: case for case in [*older, *cases]}
    if device == "cpu":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        model = next((line for line in lines if line.startswith("model name")), platform.machine())
        vectors = "AVX-512" if has_cpu_flag("avx512f") else "AVX2"
        setup = (
            f"{model.split(': ')[-1]}, {vectors}, one thread. "
            f"ONNX Runtime {onnxruntime.__version__}"
        )
    else:
        import torch

        setup = f"{torch.cuda.get_device_name()}. PyTorch {torch.__version__}"
    rows = ",\n".join(f"  {json.dumps(case)}" for case in by_name.values())
    path.write_text(f'{{"setup": {json.dumps(setup)}, "cases": [\n{rows}\n]}}\n')
