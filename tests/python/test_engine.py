import fcntl
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import ROOT, dense_model, random_floats, save_model
from safetensors.numpy import save_file

import tinforge
import tinforge.backend
from tinforge import ShapeRange, Signature, TensorSpec


def assert_dense(engine, weight, x):
    expected = np.maximum(np.asarray(x) @ weight, 0)
    np.testing.assert_allclose(engine.run({"x": x})["y"], expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("on_device", [False, True])
def test_outputs_come_in_the_models_order(on_device):
    save_model("g (float[2] x) => (z, a, m) { z = Neg(x) a = Abs(x) m = Exp(x) }")
    engine = tinforge.open_engine("model.onnx")
    assert list(engine.run({"x": random_floats(2)}, on_device=on_device)) == ["z", "a", "m"]
    assert list(tinforge.State(engine, {"x": "a"}).run({})) == ["z", "m"]


def test_open_reports_the_cache_and_the_signature():
    weight = dense_model()
    first, second = (tinforge.open_engine(Path("model.onnx")) for _ in range(2))
    assert (first.cache_report.status, second.cache_report.status) == ("miss", "hit")
    assert Path(second.cache_report.path).exists()
    assert second.signature.inputs == [TensorSpec("x", "float32", ("batch", 64))]
    assert (second.info.nodes, second.info.timed_layers) == (2, 0)
    assert_dense(second, weight, random_floats(5, 64))


def test_engines_and_models_load_from_bytes():
    weight = dense_model()
    engine = tinforge.open_engine(Path("model.onnx").read_bytes())
    engine.save("model.engine")
    assert engine.to_bytes() == Path("model.engine").read_bytes()
    again = tinforge.open_engine(engine.to_bytes(), cache_mode="never_build")
    assert_dense(again, weight, random_floats(2, 64))


def test_any_array_like_is_taken():
    weight = dense_model()
    engine = tinforge.open_engine("model.onnx")
    x = random_floats(64, 64)
    misaligned = np.frombuffer(b"1234" + x.tobytes(), np.float32, offset=4).reshape(x.shape)
    for given in [x.T, x[::2], x.astype(">f4"), x[:2].tolist(), misaligned, x[:0]]:
        assert_dense(engine, weight, given)
    for given, cause in [(x.astype("f8"), "is float64"), (np.array([["a"]]), "input 'x'")]:
        with pytest.raises(tinforge.InputError, match=cause):
            engine.run({"x": given})


def test_types_that_numpy_lacks():
    save_model("g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }")
    y = tinforge.open_engine("model.onnx").run({"x": np.array([1.5, 2], ml_dtypes.bfloat16)})["y"]
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [3, 4])


def test_outputs_may_stay_on_the_device_and_outlive_the_engine():
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    engine = tinforge.open_engine("model.onnx")
    y = engine.run({"x": np.float32([1, 2])}, on_device=True)["y"]
    y = engine.run({"x": y}, on_device=True)["y"]
    is_on_host = engine.info.device == "cpu"
    del engine
    gc.collect()
    assert (y.shape, y.dtype, y.numpy().tolist()) == ((2,), "float32", [4, 8])
    if is_on_host:
        assert np.shares_memory(np.from_dlpack(y), np.from_dlpack(y))


def test_enqueue_writes_into_the_callers_arrays():
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    context = tinforge.open_engine("model.onnx", device="cpu").create_context()
    x, y = np.arange(8, dtype=np.float32), np.zeros(8, np.float32)
    assert context.enqueue({"x": x, "y": y}) == {}
    np.testing.assert_array_equal(y, 2 * x)
    context.set_input_shapes({"x": (4,)})
    assert context.output_shape("y") == (4,)
    context.enqueue({"x": y.ctypes.data, "y": x.ctypes.data})
    assert x.tolist() == [0, 4, 8, 12, 4, 5, 6, 7]
    for wrong, cause in [(y[:4], "has shape"), (y.view(np.int32), "is int32")]:
        with pytest.raises(tinforge.InputError, match=cause):
            context.enqueue({"x": x, "y": wrong})


def test_output_whose_size_depends_on_data_is_allocated():
    save_model("g (float[n] x) => (int64[1,k] y) { y = NonZero(x) }")
    context = tinforge.open_engine("model.onnx", device="cpu").create_context()
    x = np.float32([0, 5, 0, 7])
    assert context.enqueue({"x": x})["y"].numpy().tolist() == [[1, 3]]
    assert context.output_shape("y") is None
    with pytest.raises(tinforge.InputError, match="needs an allocator"):
        context.enqueue({"x": x, "y": np.zeros((1, 4), np.int64)})


def test_a_computed_zero_in_a_reshape_copies_its_axis():
    save_model("g (float[n,m] x, float[p,q] like) => (y) { s = Shape(like) y = Reshape(x, s) }")
    engine = tinforge.open_engine("model.onnx")
    for shape, like, wanted in [((3, 0), (0, 0), (3, 0)), ((3, 2), (2, 3), (2, 3))] * 2:
        inputs = {"x": np.zeros(shape, np.float32), "like": np.zeros(like, np.float32)}
        assert engine.run(inputs)["y"].shape == wanted


def test_declared_signature_is_checked_on_a_build_and_on_a_hit():
    dense_model()
    x, y = TensorSpec("x", "float32", (-1, 64)), TensorSpec("y")
    for _ in range(2):
        with pytest.raises(tinforge.ModelError, match=r"'y' is float32\[batch,64\].*int8"):
            tinforge.open_engine("model.onnx", signature=Signature([x], [TensorSpec("y", "int8")]))
        tinforge.open_engine("model.onnx", signature=Signature([x], [y]))
    with pytest.raises(tinforge.ModelError, match=r"float32\[2,64\], but the signature"):
        fixed = [{"x": ShapeRange.fixed((2, 64))}]
        tinforge.open_engine("model.onnx", profiles=fixed, signature=Signature([x], [y]))


def test_errors_have_their_own_classes():
    save_model("g (float[1] x) => (float[1] y) { y = my.Op(x) }", "odd.onnx")
    dense_model()
    for kind, model, options in [
        (tinforge.FileError, "absent.onnx", {}),
        (tinforge.UnsupportedError, "odd.onnx", {}),
        (tinforge.DeviceError, "model.onnx", {"device": "cuda:99"}),
        (tinforge.InputError, "model.onnx", {"precision": "fp64"}),
        (tinforge.InputError, "model.onnx", {"threads": "two"}),
        (tinforge.InputError, "model.onnx", {"optimization_level": 6}),
        (tinforge.InputError, "model.onnx", {"graph_version": 1}),
    ]:
        with pytest.raises(kind):
            tinforge.open_engine(model, **options)
        assert issubclass(kind, tinforge.Error)


def test_ctrl_c_stops_a_build_that_waits_without_the_gil():
    # A shell's background jobs start with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dense_model()
    waiting = threading.Event()

    def interrupt():
        waiting.wait()
        os.kill(os.getpid(), signal.SIGINT)

    entry = Path(tinforge.open_engine("model.onnx").cache_report.path)
    entry.unlink()
    with open(f"{entry}.lock", "w") as lock, pytest.raises(KeyboardInterrupt):
        fcntl.flock(lock, fcntl.LOCK_EX)
        threading.Thread(target=interrupt, daemon=True).start()
        tinforge.open_engine("model.onnx", progress=lambda *_: waiting.set())
    assert tinforge.open_engine("model.onnx").cache_report.status == "miss"


def test_stopped_rebuild_keeps_the_old_entry():
    def stop(stage, done, total):
        if stage != "importing":
            raise KeyboardInterrupt

    dense_model()
    tinforge.open_engine("model.onnx")
    with pytest.raises(KeyboardInterrupt):
        tinforge.open_engine("model.onnx", cache_mode="force_rebuild", progress=stop)
    assert tinforge.open_engine("model.onnx").cache_report.status == "hit"


def test_one_engine_serves_many_threads():
    weight = dense_model()
    engine = tinforge.open_engine("model.onnx")
    with ThreadPoolExecutor(4) as pool:
        inputs = [random_floats(1 + seed % 7, 64, seed=seed) for seed in range(100)]
        list(pool.map(lambda x: assert_dense(engine, weight, x), inputs))


def test_engine_outlives_the_overwriting_of_its_weights():
    table = random_floats(1024, 8)
    text = "g (int64[n] i) => (float[n,8] y) { y = Gather(table, i) }"
    save_model(text, weights={"table": table}, external="weights.bin")
    engine = tinforge.open_engine("model.onnx")
    os.truncate("weights.bin", 0)
    np.testing.assert_array_equal(engine.run({"i": [1000]})["y"], table[[1000]])
    with pytest.raises(tinforge.FileError, match="has been written to"):
        engine.to_bytes()


def test_many_runs_do_not_grow_memory():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    engine = tinforge.open_engine("model.onnx")
    inputs = [{"x": random_floats(size)} for size in range(1, 101)]
    growth = []
    for _ in range(4):
        before = resident_bytes()
        for one in inputs * 250:
            engine.run(one)
        growth.append(resident_bytes() - before)
    # The heap settles in a step or two; a leak shows in every round.
    assert min(growth) < 2**18


def test_compare_outputs():
    found = tinforge.compare_outputs(
        np.array([3e200, 5e200]), np.array([3e200, 4e200]), atol=0, rtol=0.2
    )
    assert found.max_absolute_error == pytest.approx(1e200)
    assert found.relative_l2_error == pytest.approx(0.2)
    assert found.cosine_similarity == pytest.approx(29 / (5 * 34**0.5))
    assert (found.outside_tolerance_count, found.outside_tolerance_fraction) == (1, 0.5)
    found = tinforge.compare_outputs(np.float32([np.nan, 1]), np.zeros(2))
    assert (found.candidate_nonfinite_count, found.max_absolute_error) == (1, None)
    assert tinforge.compare_outputs(np.ones(2), np.zeros(2)).relative_l2_error is None
    signed, unsigned = np.int64([-1, 2**62, 7]), np.uint64([2**64 - 1, 2**62 + 1, 7])
    assert tinforge.compare_outputs(signed, unsigned).mismatch_count == 2
    for other, options in [(np.ones(3), {}), (np.int8([1, 1]), {}), (np.ones(2), {"atol": 1})]:
        with pytest.raises(ValueError):
            tinforge.compare_outputs(np.ones(2), other, **options)


def test_onnx_backend():
    weight = dense_model()
    x = random_floats(2, 64)
    [y] = tinforge.backend.prepare(onnx.load("model.onnx")).run([x])
    np.testing.assert_allclose(y, np.maximum(x @ weight, 0), atol=1e-4)
    [y] = tinforge.backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])
    np.testing.assert_array_equal(y, -x)
    assert tinforge.backend.supports_device("CPU") and not tinforge.backend.supports_device("TPU")


def test_demo_model_reads_its_digits():
    engine = tinforge.open_engine(ROOT / "examples/digits/digits.onnx")
    assert engine.run(np.load(ROOT / "examples/digits/digits.npz"))["digit"].tolist() == list(
        range(10)
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_runs_the_engine_of_its_parent():
    weight, x = dense_model(width=256), random_floats(256, 256)
    engine = tinforge.open_engine("model.onnx", device="cpu", threads=2, optimization_level=0)
    assert_dense(engine, weight, x)
    child = multiprocessing.get_context("fork").Process(
        target=assert_dense, args=(engine, weight, x), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_dense(engine, weight, x)


def test_enqueue_refuses_outputs_that_it_cannot_write():
    dense_model()
    context = tinforge.open_engine("model.onnx", device="cpu").create_context()
    both = random_floats(4, 64)
    frozen = np.zeros((2, 64), np.float32)
    frozen.flags.writeable = False
    for y, cause in [(frozen, "read-only"), (both[1:3], "overlaps"), (both[::2], "contiguous")]:
        with pytest.raises(tinforge.InputError, match=cause):
            context.enqueue({"x": both[:2], "y": y})
    context.enqueue({"x": both[:2], "y": both[2:]})
    assert both[2:].min() == 0


def test_an_array_with_nothing_but_dlpack_is_taken_in_any_layout():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__
            self.__dlpack_device__ = array.__dlpack_device__

    weight, x = dense_model(), random_floats(64, 3).T
    found = tinforge.open_engine("model.onnx").run({"x": Foreign(x)}, on_device=True)["y"]
    np.testing.assert_allclose(found.numpy(), np.maximum(x @ weight, 0), atol=1e-3)


def test_arguments_of_the_wrong_form_are_named():
    dense_model()
    for options, cause in [
        ({"profiles": {"x": ShapeRange.fixed((1, 64))}}, "a list of dictionaries"),
        ({"signature": Signature([TensorSpec("x", np.float32)], [])}, "types by name"),
    ]:
        with pytest.raises(tinforge.InputError, match=cause):
            tinforge.open_engine("model.onnx", **options)
    with pytest.raises(tinforge.InputError, match="a dictionary by name, not list"):
        tinforge.open_engine("model.onnx", knobs={"max_tactics": 1}).run([random_floats(1, 64)])


def test_a_run_leaves_the_shapes_that_were_set_for_enqueue():
    dense_model()
    context = tinforge.open_engine("model.onnx").create_context()
    context.set_input_shapes({"x": (2, 64)})
    assert context.run({"x": random_floats(5, 64)}, on_device=True)["y"].shape == (5, 64)
    assert context.output_shape("y") == (2, 64)


def test_metadata_is_the_models_and_stays_in_an_engine_file():
    dense_model()
    assert tinforge.open_engine("model.onnx", optimization_level=0).metadata == {}
    model = onnx.load("model.onnx")
    onnx.helper.set_model_props(model, {"names": "{0: 'caf\u00e9'}", "stride": "32"})
    engine = tinforge.open_engine(model.SerializeToString(), optimization_level=0)
    for one in (engine, tinforge.open_engine(engine.to_bytes())):
        assert one.metadata == {"names": "{0: 'caf\u00e9'}", "stride": "32"}


def test_weights_come_from_a_file_whose_name_is_in_capitals():
    weight = -dense_model()
    save_file({"w": weight}, "A.SAFETENSORS")
    engine = tinforge.open_engine("model.onnx", weights="A.SAFETENSORS", optimization_level=0)
    assert_dense(engine, weight, random_floats(2, 64))


def test_the_package_may_be_imported_after_onnx_runtime():
    subprocess.run([sys.executable, "-c", "import onnxruntime, tinforge"], check=True)
