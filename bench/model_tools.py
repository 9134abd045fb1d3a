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

import common
import numpy as np
import onnx
import onnxruntime

# On the path, build/bin comes first, and its link of that name is Tinforge.
POLYGRAPHY = Path(sys.executable).with_name("polygraphy")


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--tinforge", type=Path, default=common.HERE.parent / "build/bin/tinforge")
    parser.add_argument("--polygraphy", default=POLYGRAPHY)
    parser.add_argument("--runs", type=int, default=3)
    return parser


def programs(options: argparse.Namespace) -> dict[str, list[object]]:
    return {"polygraphy": [options.polygraphy], "tinforge": [options.tinforge, "polygraphy"]}


def measure(command: list[object], runs: int, output: Path | None = None) -> str:
    """The median seconds, CPU seconds and peak MiB, as cells of a table."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    figures = []
    for _ in range(runs):
        if output:
            output.unlink(missing_ok=True)
        before = cpu_seconds()
        lines = common.output_of(
            sys.executable, "-S", common.HERE / "measure.py", *command
        ).splitlines()
        found = json.loads(lines[-1])
        figures.append((found["process_s"], cpu_seconds() - before, found["peak_mib"]))
    wall, cpu, peak = map(statistics.median, zip(*figures, strict=True))
    return f"{wall:.3f} | {cpu:.3f} | {peak:.0f}"


def first_output(path: Path) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    inputs = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 8 for size in port.shape]
        inputs[port.name] = np.ones(shape, np.int64 if "int64" in port.type else np.float32)
    return np.asarray(session.run(None, inputs)[0])


def main() -> None:
    options = parser_for(__doc__).parse_args()
    expected = first_output(options.model)
    print("| Command | Tool | Seconds | CPU seconds | Peak MiB | Nodes left |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folded = Path(scratch, "folded.onnx")
        jobs: dict[str, list[object]] = {
            "inspect model": [],
            "surgeon sanitize --fold-constants": ["-o", folded],
        }
        for job, flags in jobs.items():
            for tool, program in programs(options).items():
                cells = measure(
                    [*program, *job.split(), options.model, *flags], options.runs, folded
                )
                if flags and not np.allclose(first_output(folded), expected, atol=1e-4):
                    raise common.BenchError(f"{tool}'s folded model gives another output")
                nodes = len(onnx.load(folded).graph.node) if flags else ""
                print(f"| `{job}` | {tool} | {cells} | {nodes} |")


if __name__ == "__main__":
    main()
