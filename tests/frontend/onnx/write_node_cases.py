"""Writes the node tests of the installed onnx package as files, which its newer releases lack.

Run it in a Python with the newest onnx, and pass the folder as TINFORGE_ONNX_DATA.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS


def gguf_cases():
    """Random blocks of each format that needs no codebook, with the reference's answers."""
    for name, kind in GGUF_FORMATS.items():
        if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
            continue
        elements, size = GGUF_BLOCK_SIZES[kind]
        model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 29]>
            g (uint8[{1024 * size}] x) => (float[] y) {{
              y = DequantizePacked<format = "{name}", shape = [512, {2 * elements}]>(x) }}""")
        x = np.random.default_rng(0).integers(0, 256, 1024 * size, np.uint8)
        with np.errstate(all="ignore"):
            runs = [([x], ReferenceEvaluator(model).run(None, {"x": x}))]
        yield SimpleNamespace(name=f"test_random_{name[5:]}", model=model, data_sets=runs)


def write_case(case, folder):
    folder.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for run, (inputs, outputs) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{run}"
        data.mkdir()
        for kind, values in (("input", inputs), ("output", outputs)):
            for i, value in enumerate(values):
                if isinstance(value, np.ndarray | np.generic):
                    value = onnx.numpy_helper.from_array(np.asarray(value))
                # A model with sequences among its ports is refused before its data is read.
                if isinstance(value, onnx.TensorProto):
                    onnx.save_tensor(value, data / f"{kind}_{i}.pb")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder / "node"
    for case in [*load_model_tests(kind="node"), *gguf_cases()]:
        write_case(case, root / case.name)
