"""Times a call through ONNX Runtime's provider against `engine.run`, by turns."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from sessions import make_model, open_session

import tinforge
from tinforge import tools


def compare(label, model, inputs, threads):
    engine = tinforge.open_engine(model, threads=threads)
    session = open_session(model, takes_all=True, threads=threads)
    calls = {"engine.run": engine.run, "provider": lambda feed: session.run(None, feed)}
    times = {name: [] for name in calls}
    end = time.perf_counter() + 3
    while time.perf_counter() < end:
        for name, call in calls.items():
            for _ in range(5):
                start = time.perf_counter()
                call(inputs)
                times[name].append(time.perf_counter() - start)
    own, hosted = (1e6 * statistics.median(times[name]) for name in calls)
    print(f"{label}: {own:.1f} µs, and {hosted:.1f} through the provider ({hosted / own - 1:+.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="ONNX files, beside two small graphs")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    relu = make_model("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    for size in [16, 1 << 18]:
        compare(f"Relu of {size}", relu, {"x": np.ones(size, np.float32)}, arguments.threads)
    for path in arguments.models:
        compare(Path(path).name, path, tools.make_inputs(path)[0], arguments.threads)


if __name__ == "__main__":
    main()
