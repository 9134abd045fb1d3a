"""The provider's options, cache, errors and memory."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_sessions
import numpy as np
import onnxruntime
import pytest
from harness import ROOT, dense_model, random_floats
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from sessions import assert_like_the_cpu, make_model, open_session, ops_taken, settings

import tinforge

NAME = tinforge.onnxruntime.NAME
SPLIT = """g (float[n] x, float[m] z) => (float[n] y, float[m] v) {
    a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Sin(b) v = Cos(z) }"""


def run_python(script, **more):
    paths = f"{ROOT}/tests:{ROOT}/tests/integrations:{ROOT}/build/python"
    environment = os.environ | {"PYTHONPATH": paths} | more
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_name_is_enough_once_it_is_registered():
    tinforge.onnxruntime.register()
    tinforge.onnxruntime.register()
    assert NAME in onnxruntime.get_available_providers()
    dense_model(external="weights.bin")
    session = onnxruntime.InferenceSession("model.onnx", settings(takes_all=True), [NAME])
    assert ops_taken(session) == [["MatMul", "Relu"]]
    assert_like_the_cpu(session, "model.onnx", x=random_floats(3, 64))


def test_the_cache_is_keyed_by_content_in_any_process():
    dense_model(seed=1)
    open_session("model.onnx")
    run_python(
        "import pathlib, sessions\n"
        "sessions.open_session(pathlib.Path('model.onnx').read_bytes(), cache_mode='never_build')"
    )
    dense_model(seed=2)
    with pytest.raises(Fail, match="never_build"):
        open_session("model.onnx", cache_mode="never_build")
    assert_like_the_cpu(open_session("model.onnx"), "model.onnx", x=random_floats(3, 64))


def test_options_reach_the_engine():
    weight, x = dense_model(), random_floats(3, 64)
    providers = [(NAME, {"precision": "bf16", "guard": False, "threads": 1, "cache_dir": "own"})]
    tinforge.onnxruntime.register()
    session = onnxruntime.InferenceSession("model.onnx", settings(takes_all=True), providers)
    error = np.abs(session.run(None, {"x": x})[0] - np.maximum(x @ weight, 0)).max()
    assert 1e-3 < error < 0.5 and os.listdir("own")


def test_each_part_takes_the_profiles_of_its_own_inputs():
    model = make_model(SPLIT)
    profiles = [{"x": tinforge.ShapeRange((1,), (size,), (size,))} for size in (2, 4)]
    session = open_session(model, profiles=profiles, input_shapes={"z": (7,)})
    assert_like_the_cpu(session, model, x=random_floats(4), z=random_floats(9))
    with pytest.raises(InvalidArgument, match="the profile allows 1 to 4"):
        session.run(None, {"x": random_floats(5), "z": random_floats(9)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "there is no option 'precison'"),
        ({"precision": "half"}, "it needs one of fp32"),
        ({"device": "tpu"}, "there is no device 'tpu'"),
        ({"input_shapes": '{"typo": [1]}'}, "'typo', which is not an input"),
        ({"weights": '["other.safetensors"]'}, "cannot refit"),
        ({"save_tactics": "tactics.json"}, "this model needs several"),
        ({"plugins": '["absent.so"]'}, "absent.so"),
    ],
)
def test_a_bad_option_fails_the_session(options, message):
    tinforge.onnxruntime.register()
    with pytest.raises(Exception, match=message):
        onnxruntime.InferenceSession(make_model(SPLIT), settings(), [(NAME, options)])


def test_a_bad_input_fails_one_run_and_moves_nothing_to_the_cpu():
    model = make_model("g (float[3] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }")
    session = onnxruntime.InferenceSession(model, settings(), [tinforge.onnxruntime.provider()])
    x = np.float32([4, 5, 6])
    with pytest.raises(InvalidArgument, match="out of range"):
        session.run(None, {"x": x, "i": np.int64([0, 3])})
    assert session.run(None, {"x": x, "i": np.int64([0, 2])})[0].tolist() == [4, 6]
    assert session.get_providers()[0] == NAME


def test_threads_share_a_session_while_its_sizes_are_freed():
    weight = random_floats(64, 64)
    model = make_model("g (float[] x) => (float[] y) { y = MatMul(x, w) }", {"w": weight})
    session = open_session(model, takes_all=True, optimization_level=0)

    def work(seed):
        x = random_floats(1 + seed % 7, 64, seed=seed)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ weight, atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(300)))


@pytest.mark.parametrize(("x_at", "y_at"), [(0, 256), (1, 256), (0, 257), (0, 0), (0, 8)])
def test_bound_tensors_may_be_unaligned_or_overlap(x_at, y_at):
    weight = dense_model()
    memory = random_floats(512)
    x, y = (memory[at : at + 128].reshape(2, 64) for at in (x_at, y_at))
    expected = np.maximum(x @ weight, 0)
    session = open_session("model.onnx", takes_all=True, optimization_level=0)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y, expected, atol=1e-4)


def test_the_log_names_what_is_left(capfd):
    onnxruntime.set_default_logger_severity(1)
    try:
        open_session(make_model(SPLIT))
    finally:
        onnxruntime.set_default_logger_severity(2)
    log = capfd.readouterr().err
    assert "(Binarizer): the operators of ai.onnx.ml are not supported" in log
    assert "Tinforge runs 2 nodes on" in log


def test_it_can_be_the_default_of_programs_that_choose_their_providers():
    dense_model()
    run_python(
        """
from sessions import *
from onnxruntime import InferenceSession

tinforge.onnxruntime.make_default(cache_dir="first")
tinforge.onnxruntime.make_default(cache_dir="second")
cpu = "CPUExecutionProvider"
for more in [
    {},
    {"providers": [cpu]},
    {"providers": [(cpu, {"arena_extend_strategy": "kSameAsRequested"})]},
    {"providers": [cpu], "provider_options": [{}]},
    {"providers": [tinforge.onnxruntime.provider(cache_dir="own")]},
]:
    assert ops_taken(InferenceSession("model.onnx", settings(), **more)) == [["MatMul", "Relu"]]
assert InferenceSession("model.onnx").get_providers()[0] == tinforge.onnxruntime.NAME
"""
    )
    assert [Path(name).exists() for name in ("first", "second", "own")] == [False, True, True]


@pytest.mark.parametrize("asked", [0, 1, 5])
def test_threads_follow_the_session_and_not_openmp(asked):
    dense_model()
    run_python(
        f"""
import os, pathlib, onnxruntime, tinforge

def workers():
    tasks = pathlib.Path("/proc/self/task").glob("*/comm")
    return [path.read_text() for path in tasks].count("tinforge\\n")

tinforge.onnxruntime.make_default(device="cpu")
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = {asked}
session = onnxruntime.InferenceSession("model.onnx", settings)
found = workers()
if {asked} == 0:
    del os.environ["OMP_NUM_THREADS"]
    tinforge.open_engine("model.onnx", device="cpu")
assert found == ({asked} - 1 if {asked} else workers()), found
""",
        OMP_NUM_THREADS="1",
    )


def test_tensors_are_copied_for_a_device_with_memory_of_its_own():
    shutil.copytree(ROOT / "build/lib", "lib")
    shutil.copy(ROOT / "build/tests/libsimulated_gpu.so", "lib/libtinforge_cuda.so")
    dense_model()
    # Without the module, which would load the real back end.
    run_python(
        f"""
import numpy as np, onnxruntime, os
from harness import random_floats

library = os.path.abspath("lib/libtinforge_onnxruntime.so")
onnxruntime.register_execution_provider_library("{NAME}", library)
x = {{"x": random_floats(3, 64)}}
session = onnxruntime.InferenceSession(
    "model.onnx", providers=[("{NAME}", {{"device": "cuda"}})], enable_fallback=0
)
assert os.listdir("cache")
expected = onnxruntime.InferenceSession("model.onnx").run(None, x)
np.testing.assert_allclose(session.run(None, x), expected, atol=1e-4)
"""
    )


def test_tensors_stay_on_a_simulated_gpu(monkeypatch):
    shutil.copytree(ROOT / "build/lib", "lib")
    shutil.copy(ROOT / "build/tests/libsimulated_gpu.so", "lib/libtinforge_cuda.so")
    monkeypatch.setenv("TINFORGE_DEVICE", "cuda")
    run_python(
        f"""
import onnxruntime, os
from gpu_sessions import check_all

library = os.path.abspath("lib/libtinforge_onnxruntime.so")
onnxruntime.register_execution_provider_library("{NAME}", library)
check_all()
"""
    )


def test_tensors_stay_on_a_gpu():
    if not os.environ["TINFORGE_DEVICE"].startswith("cuda"):
        pytest.skip("TINFORGE_DEVICE names no GPU")
    tinforge.onnxruntime.register()
    gpu_sessions.check_all()
