"""Writes first inputs for each of the fuzzer's targets into FOLDER/TARGET."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy

ONNX_CASES = Path(onnx.__file__).parent / "backend/test/data"
FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
LARGEST_SEED = 4096


def unsealed_engine(structure, kind="onnx", **settings):
    source = {"version": 1, "kind": kind, "weights": [], "precision": "fp32", "tf32": False}
    source |= {"optimization_level": 0, "input_shapes": {}, "profiles": []} | settings
    sections = {
        "source": json.dumps(source).encode(),
        "target": b'{"device":"","fingerprint":"","build":""}',
        "choices": b"",
        "structure": structure,
    }
    return b"\n#section ".join(f"{name}=".encode() + part for name, part in sections.items())


def write_models(folder):
    quantized = {
        "precision": "fp16",
        "quantization": "int8",
        "profiles": [{"x": {"min": [], "opt": [], "max": []}}],
        "layer_precisions": [{"pattern": "a*", "type": "float32"}],
    }
    for index, path in enumerate(sorted(ONNX_CASES.rglob("model.onnx"))):
        if path.stat().st_size <= LARGEST_SEED:
            settings = quantized if index % 20 == 0 else {}
            (folder / "onnx" / path.parent.name).write_bytes(path.read_bytes())
            engine = unsealed_engine(path.read_bytes(), **settings)
            (folder / "engine" / path.parent.name).write_bytes(engine)
    for path in FIXTURES.rglob("*.engine"):
        whole = path.read_bytes()
        (folder / "engine" / path.name).write_bytes(whole)
        if (start := whole.find(b'[{"inputs"')) >= 0:
            calls = whole[start : whole.index(b"}]\0", start) + 2]
            weights = b"\n#section weight=" + bytes(64)
            engine = unsealed_engine(calls, "calls", weights=["w"]) + weights
            (folder / "engine" / f"calls-{path.name}").write_bytes(engine)


def write_tensors(folder):
    arrays = {
        "plain": np.arange(6, dtype=np.float32).reshape(2, 3),
        "scalar": np.array(3, np.int64),
        "empty": np.zeros((0, 2), np.float16),
        "flags": np.array([True, False]),
    }
    safetensors.numpy.save_file(arrays, folder / "all.safetensors", {"made": "here"})
    arrays |= {"fortran": np.asfortranarray(arrays["plain"]), "big": arrays["plain"].astype(">f8")}
    np.savez(folder / "stored.npz", **arrays)
    np.savez_compressed(folder / "compressed.npz", **arrays)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def write_onnx_tensors(folder):
    for path in sorted(ONNX_CASES.rglob("test_data_set_0/input_0.pb")):
        if path.stat().st_size <= LARGEST_SEED:
            (folder / path.parent.parent.name).write_bytes(path.read_bytes())


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for target in ("onnx", "engine", "tensors", "pb"):
        (root / target).mkdir(parents=True, exist_ok=True)
    write_models(root)
    write_tensors(root / "tensors")
    write_onnx_tensors(root / "pb")
