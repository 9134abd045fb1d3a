"""Files from NumPy and safetensors pass through a model that changes nothing."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import failure, tinforge

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
CUBE = np.arange(24).reshape(2, 3, 4)


def save_identity(arrays):
    def ports(prefix):
        return [
            onnx.helper.make_tensor_value_info(
                prefix + name,
                onnx.helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype.name)),
                array.shape,
            )
            for name, array in arrays.items()
        ]

    nodes = [onnx.helper.make_node("Identity", [name], [f"out/{name}"]) for name in arrays]
    graph = onnx.helper.make_graph(nodes, "g", ports(""), ports("out/"))
    onnx.save(onnx.helper.make_model(graph), "model.onnx")


def assert_same(arrays, found):
    assert set(found) == {f"out/{name}" for name in arrays}
    for name, array in arrays.items():
        native = array.astype(array.dtype.name)
        np.testing.assert_array_equal(found[f"out/{name}"], native, strict=True)


def plain_arrays():
    odd = {"scalar": np.array(2.5), "empty": np.zeros((2, 0), np.float32), "größe": np.arange(3)}
    return {f"as_{np.dtype(code).name}": CUBE.astype(code) for code in TYPES} | odd


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ordinary_npz(save):
    arrays = plain_arrays() | {
        "fortran": np.asfortranarray(CUBE.astype("f4")),
        "big_endian": CUBE.astype(">i4"),
        "both": np.asfortranarray(CUBE.astype(">f8")),
    }
    save_identity(arrays)
    save("in.npz", **arrays)
    tinforge("run", "model.onnx", "--load-inputs", "in.npz", "--save-outputs", "out.npz")
    assert_same(arrays, np.load("out.npz"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(version):
    save_identity({"x": CUBE})
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, CUBE, version)
    tinforge("run", "model.onnx", "--load-inputs", "in.npy", "--save-outputs", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), CUBE, strict=True)


def test_ordinary_safetensors():
    arrays = plain_arrays()
    save_identity(arrays)
    safetensors.numpy.save_file(arrays, "in.safetensors", {"format": "np"})
    tinforge(
        "run", "model.onnx", "--load-inputs", "in.safetensors", "--save-outputs", "o.safetensors"
    )
    assert_same(arrays, safetensors.numpy.load_file("o.safetensors"))


def npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def npz(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("x.npy", content)
    return archive.getvalue()


def tensors(header, data=bytes(16)):
    text = header.encode() if isinstance(header, str) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


BAD_FILES = [
    ("npy", b"", "empty"),
    ("npy", npy(np.array([{}], object)), "pickled objects"),
    ("npy", npy(np.zeros(2, "i4,f4")), "records"),
    ("npy", npy(np.zeros(2, "c8")), "'<c8' is not supported"),
    ("npy", npy(CUBE)[:-1], "truncated"),
    (
        "npy",
        npy(CUBE).replace(b"(2, 3, 4), }" + b" " * 17, b"(99999999999, 99999999999), }"),
        "too large",
    ),
    ("npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit is 65535"),
    ("npz", npz(npy(np.array([{}], object))), "array 'x': it holds pickled objects"),
    ("npz", npz(npy(CUBE))[:-30], "not a whole .npz"),
    ("npz", npz(npy(CUBE)).replace(struct.pack("<q", 17), struct.pack("<q", 18)), "damaged"),
    ("safetensors", struct.pack("<Q", 2**60) + b"{}", "limit"),
    ("safetensors", tensors({"x": entry(0, 8)})[:20], "truncated"),
    ("safetensors", tensors({"x": entry(0, 8), "y": entry(4, 12)}), "'x' and 'y' overlap"),
    ("safetensors", tensors({"x": entry(12, 20)}), "tensor 'x': its offsets [12,20] are out of"),
    ("safetensors", tensors({"x": entry(0, 4)}), "needs 8 bytes"),
    ("safetensors", tensors({"x": entry(0, 8, [-2])}), "-2 is not a size"),
    ("safetensors", tensors({"x": entry(0, 8, dtype="C64")}), "C64 is not supported"),
    ("safetensors", tensors('{"x": {}, "x": {}}'), "'x' appears twice"),
    ("safetensors", tensors("[" * 100_000), "nested more than 64"),
    ("json", b'[{"x": [1, 2]}]', "input 'x': it is not an array in Polygraphy's encoding"),
    ("json", b'[\n{"x": }]', "line 2"),
    ("pkl", b"\x80\x04]\x94.", "pickle"),
]


@pytest.mark.parametrize(("suffix", "content", "cause"), BAD_FILES, ids=[f[2] for f in BAD_FILES])
def test_bad_file_is_refused_by_name(suffix, content, cause):
    save_identity({"x": CUBE})
    Path(f"in.{suffix}").write_bytes(content)
    message = failure("run", "model.onnx", "--load-inputs", f"in.{suffix}")
    assert f"'in.{suffix}'" in message and cause in message
