"""Opens small models on each device that is present."""

import functools
import os

import onnx
import pytest

import tinforge


def open_model(text, device):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 24]> g {text}')
    return tinforge.open_engine(model.SerializeToString(), device=device, optimization_level=0)


@functools.cache
def absence_of(device):
    try:
        open_model("(float[1] x) => (y) { y = Neg(x) }", device)
    except tinforge.DeviceError as error:
        if "TINFORGE_TEST_REQUIRE_GPU" in os.environ:
            raise
        return str(error)
    return None


def engine_on(device, text):
    if absence := absence_of(device):
        pytest.skip(absence)
    return open_model(text, device)


def side_by_side(device, nodes):
    """One engine for many (types of the inputs, operator), so that they compile in parallel.

    The result runs it on a list of inputs for each node, and gives each node's last output.
    """
    inputs, lines = [], []
    for i, (types, operator) in enumerate(nodes):
        names = [f"x{i}_{j}" for j in range(len(types))]
        inputs += [
            f"{kind.replace('?', f'n{i}_')} {name}" for kind, name in zip(types, names, strict=True)
        ]
        unused = f"v{i}, " if operator.startswith("TopK") else ""
        lines.append(f"{unused}y{i} = {operator.format(*names)}")
    outputs = [f"y{i}" for i in range(len(nodes))]
    engine = engine_on(
        device, f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}"
    )

    def run(feeds):
        results = engine.run(
            {f"x{i}_{j}": x for i, feed in enumerate(feeds) for j, x in enumerate(feed)}
        )
        return [results[name] for name in outputs]

    return run


on_every_device = pytest.mark.parametrize("device", ["cpu", "cuda"])
