"""Times comparing over 500 MB of saved results beside Polygraphy, as whole processes.

    python bench/saved_results.py build/models/legacy/bert_base.onnx

The results are the model's inner tensors, from the engine and from ONNX Runtime.
"""

import os
import sys
import tempfile
from pathlib import Path

import onnx
from common import output_of
from model_tools import measure, parser_for, programs

OPS = {"Gemm", "LayerNormalization", "MatMul", "Softmax"}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--shape", default="3x128", help="of each input")
    options = parser.parse_args()
    os.environ.setdefault("TINFORGE_PYTHON", sys.executable)
    graph = onnx.load(options.model, load_external_data=False).graph
    names = [node.output[0] for node in graph.node if node.op_type in OPS]
    shapes = [f"{port.name}:{options.shape}" for port in graph.input]
    tools = programs(options)
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, "trt.json"), Path(scratch, "onnxrt.json")]
        for file, marks in zip(files, ["--trt-outputs", "--onnx-outputs"], strict=True):
            flags = [f"--{file.stem}", marks, *names, "--input-shapes", *shapes]
            output_of(*tools["tinforge"], "run", options.model, *flags, "--save-outputs", file)
        print(f"{sum(file.stat().st_size for file in files) / 1e6:.0f} MB, {len(names)} pairs\n")
        print("| Tool | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|")
        for tool, program in tools.items():
            # Both must pass, or `measure` fails.
            command = [*program, "run", "--load-outputs", *files, "--atol", "1e-2"]
            print(f"| {tool} | {measure(command, options.runs)} |")


if __name__ == "__main__":
    main()
