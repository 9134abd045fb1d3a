"""Each package is used from outside the checkout, to run a model."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, dense_model, random_floats
from safetensors.numpy import save_file
from triton_servers import PYTRITON, serving

pytestmark = pytest.mark.skipif("CONDA_PREFIX" not in os.environ, reason="needs ./dev's tools")


def output_of(*command, env=None):
    result = subprocess.run(command, capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def bare_environment(**more):
    kept = ("TINFORGE", "ORT_DISABLE_TELEMETRY")
    return {name: value for name, value in os.environ.items() if name.startswith(kept)} | more


def assert_builds_the_c_example(prefix):
    search = os.environ | {"PKG_CONFIG_PATH": str(Path(prefix, "lib/pkgconfig").resolve())}
    flags = output_of("pkg-config", "--cflags", "--libs", "tinforge", env=search).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    output_of("x86_64-conda-linux-gnu-gcc", *strict, ROOT / "examples/run_model.c", *flags)
    weight = dense_model()
    name, total = output_of("./a.out", "model.onnx", "threads", "1", env=bare_environment()).split()
    assert (name, float(total)) == ("y", pytest.approx(weight.sum(0).clip(0).sum(), rel=1e-4))


def save_tiny_minilm(width=24):
    shapes = {
        f"embeddings.{kind}_embeddings": (16, width) for kind in ["word", "position", "token_type"]
    }
    shapes["embeddings.LayerNorm"] = (width,)
    for at in [f"encoder.layer.{layer}" for layer in range(6)]:
        products = ["self.query", "self.key", "self.value", "output.dense"]
        for name in [
            *(f"attention.{one}" for one in products),
            "intermediate.dense",
            "output.dense",
        ]:
            shapes[f"{at}.{name}"] = (width, width)
        shapes |= {f"{at}.{name}.LayerNorm": (width,) for name in ["attention.output", "output"]}
    weights = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        weights[f"{name}.weight"] = 0.05 * random_floats(*shape, seed=seed) + (len(shape) == 1)
        weights[f"{name}.bias"] = np.zeros(width, np.float32)
    save_file(weights, "model.safetensors")
    Path("vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ncat\n##s\ndog\n.\n")


def test_cmake_package_builds_the_example():
    output_of("cmake", "--install", ROOT / "build", "--prefix", "installed")
    compiler = "-DCMAKE_CXX_COMPILER=x86_64-conda-linux-gnu-g++"
    prefix = f"-DCMAKE_PREFIX_PATH={Path('installed').resolve()}"
    output_of("cmake", "-S", ROOT / "examples", "-B", "out", "-G", "Ninja", compiler, prefix)
    output_of("cmake", "--build", "out")
    save_tiny_minilm()
    lines = output_of("out/minilm", ".", "Cats.", "cats .", "dog", env=bare_environment())
    cosines = np.loadtxt(lines.splitlines())[:, 0]
    assert cosines[:2] == pytest.approx(1, abs=1e-4) and cosines[2] < 0.999
    assert_builds_the_c_example("installed")
    assert os.listdir("installed/bin") == ["tinforge"]
    assert "y" in output_of("installed/bin/tinforge", "run", "model.onnx", env=bare_environment())


def test_bundle_runs_where_it_is_unpacked():
    output_of(sys.executable, ROOT / "scripts/bundle.py", "--fast", "-o", "bundle.tar.xz")
    assert os.path.getsize("bundle.tar.xz") <= 40e6
    output_of("tar", "-xf", "bundle.tar.xz")
    assert os.listdir("tinforge/bin") == ["tinforge"]
    assert os.environ["CONDA_PREFIX"] not in output_of("ldd", "tinforge/bin/tinforge")
    assert_builds_the_c_example("tinforge")
    run = ["tinforge/bin/tinforge", "run", "model.onnx", "--trt", "--reference"]
    assert "PASSED" in output_of(*run, env=bare_environment())


def test_wheel_imports_before_and_after_onnx():
    output_of(sys.executable, ROOT / "scripts/make_wheel.py", "-o", "wheels")
    [wheel] = Path("wheels").iterdir()
    output_of(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", "site", wheel
    )
    assert wheel.stat().st_size <= 45e6
    environment = bare_environment(PYTHONPATH="site")
    weight = dense_model()
    script = """
print(tinforge.open_engine("model.onnx").run({"x": [[1.0] * 64]})["y"].sum())
onnx.checker.check_model("model.onnx")
tinforge.onnxruntime.register()
only = onnxruntime.SessionOptions()
only.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
providers = ["TinforgeExecutionProvider"]
session = onnxruntime.InferenceSession("model.onnx", only, providers, enable_fallback=0)
print(session.run(None, {"x": [[1.0] * 64]})[0].sum())
try:
    tinforge.open_engine(b"not a model")
except tinforge.Error:
    print(tinforge.__file__)
"""
    for order in ["tinforge, onnx, onnxruntime", "onnxruntime, onnx, tinforge"]:
        lines = output_of(sys.executable, "-c", f"import {order}{script}", env=environment).split()
        for total in lines[:2]:
            assert float(total) == pytest.approx(weight.sum(0).clip(0).sum(), rel=1e-4)
        assert "/site/tinforge/" in lines[2]
    assert "hit" in output_of("site/bin/tinforge", "build", "model.onnx", env=environment)
    assert os.listdir("site/bin") == ["tinforge"]
    assert_builds_the_c_example("site/tinforge")
    assert "not found" not in output_of("ldd", "site/tinforge/lib/tinforge/libtriton_tinforge.so")
    if PYTRITON is not None:
        environment["PYTHONPATH"] += f":{Path(PYTRITON.origin).parent.parent}"
        with serving("model.onnx", program="site/bin/tinforge", env=environment) as server:
            total = server.infer(x=np.ones((1, 64), np.float32))["y"].sum()
        assert total == pytest.approx(weight.sum(0).clip(0).sum(), rel=1e-4)
    Path("polygraphy").symlink_to("site/bin/tinforge")
    compare = ["./polygraphy", "run", "model.onnx", "--trt", "--onnxrt", "--atol", "1e-3"]
    assert "Pass Rate: 100.0%" in output_of(*compare, env=environment)
