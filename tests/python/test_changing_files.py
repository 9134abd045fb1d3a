"""A file that changes under Tinforge is a FileError: never a mixture, and never a signal."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT, dense_model, random_floats, save_model
from safetensors.numpy import save_file

import tinforge

WIDTH = 512  # Its weights are mapped, not copied.
X = random_floats(2, WIDTH, seed=9)
KINDS = ["inline", "external", "engine", "refit", "graph"]


def write_version(kind, seed, name):
    """Returns the weight, the file that holds it, and a function that opens the engine."""
    os.makedirs(name, exist_ok=True)
    model = f"{name}/m.onnx"
    weight = dense_model(model, WIDTH, seed, "m.data" if kind == "external" else None)
    path, subject, options = f"{name}/m.data" if kind == "external" else model, model, {}
    if kind == "engine":
        path = subject = f"{name}/m.engine"
        tinforge.open_engine(model, cache_mode="off", optimization_level=0).save(path)
    if kind in ("refit", "graph"):
        path = options["weights"] = f"{name}/w.safetensors"
        save_file({"w": weight}, path)
    if kind == "graph":

        def subject(g):
            g.output("y", g.relu(g.input("x", "float32", ("n", WIDTH)) @ g.weights()["w"]))

    def open_engine(**more):
        return tinforge.open_engine(subject, optimization_level=0, **options, **more)

    return weight, path, open_engine


def truncate(path, other):
    os.truncate(path, 0)


def copy_over(path, other):
    shutil.copyfile(other, path)


def copy_with_the_old_times(path, other):
    old = os.stat(path)
    with open(path, "r+b") as file:
        file.write(Path(other).read_bytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


def move_and_copy_over(path, other):
    os.rename(path, "moved")
    shutil.copyfile(other, "moved")


CHANGES = [truncate, copy_over, copy_with_the_old_times, move_and_copy_over]


def assert_is_of(engine, weight):
    np.testing.assert_allclose(engine.run({"x": X})["y"], np.maximum(X @ weight, 0), atol=1e-3)


@pytest.mark.parametrize("stage", ["importing", "simplifying", "loading weights"])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_change_while_opening_is_an_error_and_is_not_cached(kind, change, stage):
    _, path, open_engine = write_version(kind, 0, "old")
    _, other, _ = write_version(kind, 1, "new")
    pending = [stage]

    def progress(now, done, total):
        if pending == [now]:
            pending.clear()
            change(path, other)

    with pytest.raises(tinforge.FileError, match=f"{path}' has been written to"):
        # An engine file is imported only when it is built again.
        open_engine(progress=progress, cache_mode=None if "weights" in stage else "force_rebuild")
    assert list(Path("cache").glob("engine-*")) == []


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_open_engine_keeps_its_answers(kind, change):
    weight, path, open_engine = write_version(kind, 0, "old")
    engine = open_engine()
    change(path, write_version(kind, 1, "new")[1])
    assert_is_of(engine, weight)
    with pytest.raises(tinforge.FileError, match="has been written to"):
        engine.save("saved.engine")
    assert not Path("saved.engine").exists()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_constants_that_are_outputs_or_in_branches_are_copied_too(device):
    text = """g (bool c) => (float[512,512] w, float[512,512] y) {
        y = If<then_branch = t () => (float[512,512] a) { a = Identity(w) },
               else_branch = e () => (float[512,512] b) { b = Neg(w) }>(c) }"""
    weight = random_floats(WIDTH, WIDTH)
    engine = tinforge.open_engine(
        save_model(text, weights={"w": weight}, external="w.data"), device=device
    )
    os.truncate("w.data", 0)
    for sign in (1, -1):
        outputs = engine.run({"c": np.array(sign > 0)})
        np.testing.assert_equal(dict(outputs), {"w": weight, "y": sign * weight})


def specialising_engine():
    """It compiles again for each value of `axes`."""
    text = """g (float[512,512] x, int64[n] axes) => (float[a,b] y) {
        s = Add(x, w) y = ReduceSum(s, axes) }"""
    weight = random_floats(WIDTH, WIDTH)
    save_model(text, weights={"w": weight}, external="w.data")
    engine = tinforge.open_engine("model.onnx")

    def check(axis):
        found = engine.run({"x": np.zeros_like(weight), "axes": np.int64([axis])})["y"]
        np.testing.assert_allclose(found, weight.sum(axis, keepdims=True), atol=1e-3)

    check(0)
    random_floats(WIDTH, WIDTH, seed=1).tofile("other.data")
    return check


@pytest.mark.parametrize("change", CHANGES)
def test_specialising_from_a_changed_file_is_an_error(change):
    check = specialising_engine()
    change("w.data", "other.data")
    for _ in range(2):
        with pytest.raises(tinforge.FileError, match="has been written to"):
            check(1)
    check(0)


@pytest.mark.parametrize(
    "act",
    [
        lambda: os.replace("other.data", "w.data"),
        lambda: os.remove("w.data"),
        lambda: os.rename("w.data", "moved"),
        lambda: os.link("w.data", "linked"),
        lambda: os.chmod("w.data", 0o400),
    ],
)
def test_a_file_whose_content_stays_still_serves(act):
    check = specialising_engine()
    act()
    check(1)


def test_a_small_model_may_be_removed_and_written_anew():
    dense_model()
    engine = tinforge.open_engine("model.onnx", cache_mode="off")
    before = engine.to_bytes()
    os.remove("model.onnx")
    dense_model(seed=1)
    assert engine.to_bytes() == before


def test_a_versioned_graph_of_changed_weights_is_not_cached():
    _, path, _ = write_version("graph", 0, "old")
    _, other, _ = write_version("graph", 1, "new")

    def graph(g):
        copy_over(path, other)
        g.output("y", g.input("x", "float32", ("n", WIDTH)) @ g.weights()["w"])

    with pytest.raises(tinforge.FileError, match="has been written to"):
        tinforge.open_engine(graph, name="g", graph_version=1, weights=path)
    assert [item for item in Path("cache").glob("*") if "digest" not in item.name] == []


@pytest.mark.parametrize("kind", KINDS)
def test_opening_beside_a_writer_gives_one_version_or_an_error(kind):
    versions = [write_version(kind, seed, f"v{seed}") for seed in range(2)]
    _, path, open_engine = write_version(kind, 0, "live")
    wanted = [np.maximum(X @ weight, 0) for weight, _, _ in versions]
    is_done = threading.Event()

    def write():
        for turn in range(10**6):
            shutil.copyfile(versions[turn % 2][1], path)
            if is_done.wait(0.001 * (turn % 20)):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(60):
            try:
                found = open_engine().run({"x": X})["y"]
            except tinforge.FileError:
                continue
            assert any(np.allclose(found, one, atol=1e-3) for one in wanted)
    finally:
        is_done.set()
        writer.join()
    for weight, source, _ in versions:
        shutil.copyfile(source, path)
        assert_is_of(open_engine(), weight)


def test_a_file_for_each_tensor_needs_no_descriptor_each():
    count = 120
    weights = {f"w{i}": np.full((1, 70_000), i, np.float32) for i in range(count)}
    text = f"g (float[1,70000] x) => (float[1,70000] y) {{ y = Sum(x, {', '.join(weights)}) }}"
    model = onnx.load(save_model(text, weights=weights))
    onnx.save(model, "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    before = len(os.listdir("/proc/self/fd"))
    engine = tinforge.open_engine("model.onnx", device="reference")
    assert len(os.listdir("/proc/self/fd")) - before <= 64
    os.truncate(f"w{count - 1}", 0)
    with pytest.raises(tinforge.FileError, match="has been written to"):
        engine.to_bytes()


def run_host(script):
    """Runs a script that can open engines, and read past the end of a mapping of its own."""
    dense_model(width=WIDTH, external="m.data")
    prelude = """
        import faulthandler, mmap, os, shutil, signal, tinforge

        def open_engine(**options):
            return tinforge.open_engine("model.onnx", optimization_level=0, **options)

        def survive_truncation():
            shutil.copyfile("m.data", "kept")
            try:
                open_engine(progress=lambda *_: os.truncate("m.data", 0), cache_mode="off")
            except tinforge.FileError:
                print("survived", flush=True)
            os.replace("kept", "m.data")

        def fault():
            with open("own", "w+b") as file:
                file.truncate(8192)
                own = mmap.mmap(file.fileno(), 8192)
                file.truncate(0)
                own[5000]
    """
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(prelude) + script],
        env=os.environ | {"PYTHONPATH": str(ROOT / "build/python")},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize(
    "setup, reports",
    [
        ("engine = open_engine()", 0),
        ("faulthandler.enable(); engine = open_engine()", 1),
        ("engine = open_engine(); faulthandler.enable()", 1),
    ],
)
def test_the_hosts_own_faults_still_reach_it(setup, reports):
    result = run_host(f"{setup}; survive_truncation(); fault()")
    assert (result.returncode, result.stdout) == (-signal.SIGBUS, "survived\n")
    assert result.stderr.count("Fatal Python error: Bus error") == reports


def test_the_hosts_handler_gets_signals_that_are_sent():
    result = run_host(
        "signal.signal(signal.SIGBUS, lambda *_: print('handled')); engine = open_engine();"
        "signal.raise_signal(signal.SIGBUS); survive_truncation()"
    )
    assert (result.returncode, result.stdout) == (0, "handled\nsurvived\n")


def test_no_handler_is_left_once_the_last_engine_is_gone():
    result = run_host(
        "caught = lambda: int(open('/proc/self/status').read().split('SigCgt:')[1].split()[0], 16)"
        " >> signal.SIGBUS - 1 & 1; engine = open_engine(); print(caught()); del engine;"
        "print(caught())"
    )
    assert result.stdout == "1\n0\n", result.stderr
