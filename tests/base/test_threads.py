"""The CPU's pool of threads, in the processes and environments that people run it in."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from harness import dense_model, failure, outputs, random_floats, save_model

import tinforge


@pytest.mark.parametrize(
    "variable", ["OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true", "OMP_NUM_THREADS=1", "OMP_NUM_THREADS=7"]
)
def test_no_openmp_variable_changes_a_product(variable):
    weight, x = random_floats(128, 100), random_floats(256, 128, seed=1)
    text = "g (float[256,128] x) => (float[256,100] y) { y = MatMul(x, w) }"
    save_model(text, weights={"w": weight})
    options = {"device": "cpu", "threads": 4, "knobs": {"libraries": "prefer"}}
    tinforge.open_engine("model.onnx", **options).save("model.engine")
    flags = ["--device", "cpu", "--threads", 4]
    found = outputs("model.engine", {"x": x}, *flags, env=dict([variable.split("=")]))
    np.testing.assert_allclose(found["y"], x @ weight, atol=1e-4)


@pytest.mark.parametrize(("limit", "threads", "workers"), [("1", 0, 0), ("1", 3, 2)])
def test_omp_num_threads_bounds_only_the_default(limit, threads, workers):
    dense_model()
    script = f"""
import pathlib, tinforge
engine = tinforge.open_engine("model.onnx", device="cpu", threads={threads})
names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
print(names.count("tinforge\\n"))
"""
    environment = os.environ | {"OMP_NUM_THREADS": limit, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, timeout=120)
    assert int(printed) == workers


def test_threads_that_cannot_start_are_an_error():
    def leave_no_room_for_stacks():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 36, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_AS, (1 << 35, resource.RLIM_INFINITY))

    weight, x = dense_model(width=512), random_floats(512, 512)
    flags = ["--device", "cpu", "--threads"]
    message = failure("run", "model.onnx", *flags, 2, preexec_fn=leave_no_room_for_stacks)
    assert "cannot start 2 threads" in message
    found = outputs("model.onnx", {"x": x}, *flags, 1, preexec_fn=leave_no_room_for_stacks)
    np.testing.assert_allclose(found["y"], np.maximum(x @ weight, 0), atol=1e-3)


def assert_adds(engine, rank):
    x = np.ones((1,) * rank, np.float32)
    assert engine.run({"x": x})["y"].item() == 301


def test_a_child_forked_during_a_compile_runs():
    steps = " ".join(f"v{i + 1} = Add(v{i}, x)" for i in range(300))
    save_model(f"g (float[] x) => (float[] y) {{ v0 = Abs(x) {steps} y = Abs(v300) }}")
    engine = tinforge.open_engine("model.onnx", device="cpu", cache_mode="off")
    done = threading.Event()

    # There are more ranks than kept plans, so each run compiles.
    def specialise():
        while not done.is_set():
            for rank in range(1, 21):
                assert_adds(engine, rank)

    thread = threading.Thread(target=specialise)
    thread.start()
    try:
        for _ in range(10):
            child = multiprocessing.get_context("fork").Process(
                target=assert_adds, args=(engine, 21), daemon=True
            )
            child.start()
            child.join(60)
            assert child.exitcode == 0
    finally:
        done.set()
        thread.join()


def test_ctrl_c_stops_a_long_loop():
    save_model("""g (int64 trips, float[1] x) => (float[1] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
            on = Identity(go)
            w = Add(v, x)
        }>
    }""")
    engine, x = tinforge.open_engine("model.onnx"), np.ones(1, np.float32)
    # A shell's background jobs start with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        engine.run({"trips": np.array(1 << 62), "x": x})
    assert engine.run({"trips": np.array(3), "x": x})["y"] == [4]
