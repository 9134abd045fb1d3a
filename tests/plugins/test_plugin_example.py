"""The example, built outside the tree against the installed package."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, failure, outputs, random_floats, report, save_model, tinforge
from plugin_tools import EXAMPLE, fake_gpu, output_of, take_launches

pytestmark = pytest.mark.skipif("CONDA_PREFIX" not in os.environ, reason="needs ./dev's tools")
needs_gpu = pytest.mark.skipif(
    not os.environ.get("TINFORGE_DEVICE", "").startswith("cuda"),
    reason="needs TINFORGE_DEVICE=cuda",
)
SHAPES = [(1, 3), (7, 333), (64, 1024)]


def build_example(folder, *options, edit=lambda source: None):
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder / "installed")
    edit(shutil.copytree(EXAMPLE, folder / "my plugin"))
    compiler = "-DCMAKE_CXX_COMPILER=x86_64-conda-linux-gnu-g++"
    prefix = f"-DCMAKE_PREFIX_PATH={folder / 'installed'}"
    places = ["-S", folder / "my plugin", "-B", folder / "out"]
    output_of("cmake", *places, "-G", "Ninja", compiler, prefix, *options)
    output_of("cmake", "--build", folder / "out", env=os.environ | {"TRITON_HOME": str(folder)})
    return folder / "out/libswiglu.so"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_example(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def triton_library(tmp_path_factory):
    """With the Triton kernel as its first, so that it is the one that runs untimed."""
    pytest.importorskip("triton")

    def swap_names(source):
        for name, own, other in [("cuda", "_cuda", "_triton"), ("triton", "_triton", "_cuda")]:
            path = source / f"{name}.json"
            path.write_text(path.read_text().replace(own, other))

    options = ["-DWITH_TRITON=ON", f"-DTINFORGE_PYTHON={sys.executable}"]
    return build_example(tmp_path_factory.mktemp("triton"), *options, edit=swap_names)


@pytest.fixture(autouse=True)
def model(isolated):
    save_model("""g (float[n,m] a, float[n,m] b) => (float[n,m] y) {
        t = my.SwiGLU <beta = 1.5> (a, b) y = my.SwiGLU(b, t) }""")


def inputs_of(shape):
    return {"a": random_floats(*shape, seed=1), "b": random_floats(*shape, seed=2)}


def assert_right(library, *flags, **options):
    flags = ["--plugins", library, *flags]
    built = tinforge("build", "model.onnx", "-o", "model.engine", *flags, **options)
    assert "warning" not in built.stderr and "on the host" not in built.stdout
    for shape in SHAPES:
        a, b = (one.astype(np.float64) for one in inputs_of(shape).values())
        expected = b / (1 + np.exp(-b)) * (a / (1 + np.exp(-1.5 * a)) * b)
        for source in ["model.onnx", "model.engine"]:
            found = outputs(source, inputs_of(shape), *flags, **options)["y"]
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_it_is_right_on_the_cpu_and_needs_no_library_of_ours_or_nvidias(library):
    assert_right(library, "--device", "cpu")
    [manifest] = report("plugin", "inspect", library)["bundles"].values()
    assert [one["target_sm"] for one in manifest["entries"]] == [80, 86, 89, 90, 120] * 2
    needed = output_of("patchelf", "--print-needed", library)
    assert "tinforge" not in needed and "cu" not in needed


def test_its_cuda_source_is_right_when_the_stand_in_runs_it_on_the_cpu(library):
    assert_right(library, env=fake_gpu())
    grids = {(one["symbol"][:13], one["grid"][0]) for one in take_launches()}
    assert grids == {("_Z6swigluILi1", 1), ("_Z6swigluILi1", 10), ("_Z6swigluILi4", 64)}


def test_its_launches_are_captured_once_and_then_replayed(library):
    flags = ["--plugins", library, "--input-shapes", "a:4x4", "b:4x4", "--duration", 0]
    tinforge("bench", "model.onnx", *flags, env=fake_gpu())
    assert sum(one["captured"] for one in take_launches()) == 2


def test_a_changed_kernel_is_compiled_again_and_misses_the_cache(library):
    build = ["build", "model.onnx", "--plugins", library]
    assert [report(*build)["cache"] for _ in range(2)] == ["miss", "hit"]
    with open(library.parent.parent / "my plugin/swiglu.cu", "a") as source:
        source.write("// Changed.\n")
    output_of("cmake", "--build", library.parent)
    assert report(*build)["cache"] == "miss"


def test_tritons_kernels_get_their_hidden_parameters_and_are_timed(triton_library):
    flags = ["--plugins", triton_library, "--optimization-level", 0]
    for shape, blocks in [((7, 333), 5), ((64, 1024), 64)]:
        outputs("model.onnx", inputs_of(shape), *flags, env=fake_gpu(120))
        first = take_launches()[0]
        assert (first["symbol"], first["sm"], first["grid"][0]) == ("swiglu", 120, blocks)
        assert first["block"][0] == 128 and first["arguments"] == [np.prod(shape), 1.5, 0, 0]
    # The stand-in cannot run Triton's kernel, and the tuner must notice.
    result = tinforge("build", "model.onnx", "--plugins", triton_library, env=fake_gpu())
    assert "no two tactics agree" in result.stderr


@pytest.mark.parametrize(
    "change, message",
    [
        ({"constants": {}}, "6 parameters (gate, up, result, count, beta, BLOCK)"),
        ({"constants": {"BLOCK": 100}}, "power of 2"),
        ({"threads": 96}, "a power of two, from 32"),
    ],
)
def test_a_bad_triton_kernel_is_named(change, message):
    pytest.importorskip("triton")
    [entry, _] = json.loads((EXAMPLE / "triton.json").read_text())
    shutil.copy(EXAMPLE / entry["source"], ".")
    Path("kernels.json").write_text(json.dumps([entry | change]))
    env = {"TINFORGE_PYTHON": sys.executable, "TRITON_HOME": "."}
    error = failure("plugin", "compile", "kernels.json", "-o", "out", env=env)
    assert "'swiglu_triton' for sm_80" in error and message in error


@needs_gpu
def test_its_cuda_kernel_is_right_on_a_gpu(library):
    assert_right(library)


@needs_gpu
def test_its_triton_kernel_is_right_on_a_gpu(triton_library):
    assert_right(triton_library, "--optimization-level", 0)
    assert_right(triton_library)


def test_its_pattern_puts_it_in_an_exported_model(library):
    text = """g (float[n,8] x) => (float[n,8] y) {
        gate = MatMul(x, v) up = MatMul(x, w) s = Sigmoid(gate) t = Mul(gate, s) y = Mul(t, up) }"""
    v, w, x = random_floats(8, 8, seed=1), random_floats(8, 8, seed=2), random_floats(5, 8)
    save_model(text, weights={"v": v, "w": w})
    patterns = ["--plugin-dir", EXAMPLE / "patterns"]
    env = {"TINFORGE_PYTHON": sys.executable}
    tinforge("plugin", "match", "model.onnx", *patterns, "--shape-inference", env=env)
    tinforge("plugin", "replace", "model.onnx")
    assert "SwiGLU" in failure("run", "replaced.onnx")
    found = outputs("replaced.onnx", {"x": x}, "--plugins", library)["y"]
    np.testing.assert_allclose(found, x @ v / (1 + np.exp(-x @ v)) * (x @ w), rtol=1e-4, atol=1e-5)
