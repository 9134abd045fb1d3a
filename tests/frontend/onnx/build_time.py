"""Times `tinforge build` on graphs of 5,000 and 50,000 nodes. Linear growth gives a ratio of 10."""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 16


def chain(i):
    return [(("Sin", "Tanh", "Abs")[i % 3], [f"v{i}"], f"v{i + 1}")]


def residual_blocks(i):
    return [
        ("LayerNormalization", [f"v{i}", "gain"], f"a{i}"),
        ("MatMul", [f"a{i}", f"w{i}"], f"b{i}"),
        ("Add", [f"b{i}", "gain"], f"c{i}"),
        ("Relu", [f"c{i}"], f"d{i}"),
        ("Add", [f"d{i}", f"v{i}"], f"v{i + 1}"),
    ]


def fan_out(i):
    return [("MatMul", ["v0", f"w{i}"], f"a{i}"), ("Max", [f"a{i}", f"v{i}"], f"v{i + 1}")]


def views(i):
    return [
        ("Shape", [f"v{i}"], f"a{i}"),
        ("Transpose", [f"v{i}"], f"b{i}"),
        ("Reshape", [f"b{i}", f"a{i}"], f"c{i}"),
        ("Cos", [f"c{i}"], f"v{i + 1}"),
    ]


def make_model(block, size):
    count = size // len(block(0))
    steps = [step for i in range(count) for step in block(i)]
    random = np.random.default_rng(0)
    weights = {name: (WIDTH, WIDTH) for _, inputs, _ in steps for name in inputs if name[0] == "w"}
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [output]) for op, inputs, output in steps],
        block.__name__,
        [helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, ["batch", WIDTH])],
        [onnx.ValueInfoProto(name=f"v{count}")],
        [
            numpy_helper.from_array(random.random(shape, "f"), name)
            for name, shape in {**weights, "gain": WIDTH}.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def processor_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tinforge", default="tinforge", help="the command's path")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        command = [
            arguments.tinforge,
            "build",
            path,
            "--no-cache",
            "--threads",
            "1",
            "--device",
            arguments.device,
        ]
        for block in (chain, residual_blocks, fan_out, views):
            seconds = []
            for size in (5000, 50000):
                onnx.save(make_model(block, size), path)
                seconds.append(processor_seconds(command))
            small, large = seconds
            print(
                f"{block.__name__}: {small:.2f} s, {large:.2f} s, ratio {large / small:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
