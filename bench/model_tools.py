"""Times `inspect model` and `surgeon sanitize` beside Polygraphy's, as whole processes.

    python bench/model_tools.py build/models/legacy/bert_base.onnx

`bench/workloads.py` exports that model. Polygraphy's folding needs onnx_graphsurgeon and sympy.
"""

import argparse
import json
import resource
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from common import HERE, BenchError, Record, output_of

import onnx

# On the path, build/bin comes first, and its link of that name is Tinforge.
POLYGRAPHY = Path(sys.executable).with_name("polygraphy")


def measure(*command: object) -> Record:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = cpu_seconds()
    lines = output_of(sys.executable, "-S", HERE / "measure.py", *command).splitlines()
    return {**json.loads(lines[-1]), "cpu_s": cpu_seconds() - before}


def first_output(path: Path) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    inputs = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 8 for size in port.shape]
        inputs[port.name] = np.ones(shape, np.int64 if "int64" in port.type else np.float32)
    return np.asarray(session.run(None, inputs)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--tinforge", type=Path, default=HERE.parent / "build/bin/tinforge")
    parser.add_argument("--polygraphy", default=POLYGRAPHY)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    tools = {"polygraphy": [options.polygraphy], "tinforge": [options.tinforge, "polygraphy"]}
    expected = first_output(options.model)
    print("| Command | Tool | Seconds | CPU seconds | Peak MiB | Nodes left |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folded = Path(scratch, "folded.onnx")
        jobs = {
            "inspect model": [],
            "surgeon sanitize --fold-constants": ["-o", folded],
        }
        for job, flags in jobs.items():
            for tool, program in tools.items():
                runs = []
                for _ in range(options.runs):
                    folded.unlink(missing_ok=True)
                    runs.append(measure(*program, *job.split(), options.model, *flags))
                if flags and not np.allclose(first_output(folded), expected, atol=1e-4):
                    raise BenchError(f"{tool}'s folded model gives another output")
                nodes = len(onnx.load(folded).graph.node) if flags else ""
                wall, cpu, peak = (
                    statistics.median(run[key] for run in runs)
                    for key in ("process_s", "cpu_s", "peak_mib")
                )
                print(f"| `{job}` | {tool} | {wall:.3f} | {cpu:.3f} | {peak:.0f} | {nodes} |")


if __name__ == "__main__":
    main()
