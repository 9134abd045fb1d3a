"""Other GPUs and drivers, and GPUs that are elsewhere. A fake driver takes the launches, and leaves
their outputs as zeros."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import (
    assert_dense,
    dense_model,
    failure,
    outputs,
    random_floats,
    report,
    save_model,
    tinforge,
)
from plugins.plugin_tools import compile_library, fake_gpu, output_of, take_launches

import tinforge as package

NO_NVRTC = {"TINFORGE_NVRTC_LIBRARY": "none"}
NO_LIBRARIES = {"TINFORGE_CUBLASLT_LIBRARY": "none", "TINFORGE_CUDNN_LIBRARY": "none"}
QUICK = ["--optimization-level", 0]
HALF = ["--fp16", "--no-guard"]


def gpu(architecture, **settings):
    own = {f"FAKE_{name.upper()}": str(value) for name, value in settings.items()}
    return fake_gpu(architecture) | NO_LIBRARIES | {"TINFORGE_STAND_IN": ""} | own


def launches_of(model, *flags, env):
    result = tinforge("run", model, *flags, env=env)
    return take_launches(), result.stderr


def relu_model():
    return save_model("g (float[4096] x) => (float[4096] y) { y = Relu(x) }")


def matmul_model(sign=1):
    """With a sign of -1, its output is zeros for made-up inputs."""
    text = "g (float[64,256] x) => (float[64,256] y) { p = MatMul(x, w) y = Relu(p) }"
    return save_model(text, weights={"w": sign * np.abs(random_floats(256, 256))})


def test_a_file_for_several_targets_runs_on_each_with_no_nvrtc():
    built = report("build", matmul_model(), *HALF, "--target", "t4,SM_86", "t4", "-o", "m.engine")
    assert built["targets"] == ["t4", "sm_86"] and built["timed_layers"] == 0
    for architecture, multiprocessors in (75, 40), (86, 10), (86, 84):
        env = gpu(architecture, multiprocessors=multiprocessors) | NO_NVRTC
        launches, said = launches_of("m.engine", "--never-build", env=env)
        assert {one["sm"] for one in launches} == {architecture}
        assert "gemm" in [one["symbol"] for one in launches]
        assert "was not timed" in said and "re-targeting" not in said
    assert "t4, sm_86" in tinforge("inspect", "model", "m.engine", env=gpu(89)).stdout
    assert "built for t4 and sm_86 elsewhere" in tinforge("run", "m.engine", "--device=cpu").stderr


def test_a_file_for_an_h100_runs_on_a_smaller_one():
    tinforge("build", matmul_model(), *HALF, "--target", "h100", "-o", "m.engine")
    assert launches_of("m.engine", env=gpu(90, multiprocessors=114) | NO_NVRTC)[0]


def test_build_tunes_such_a_file_and_saving_it_does_not():
    tinforge("build", matmul_model(), *HALF, "--target", "sm_86", "-o", "m.engine")
    env = gpu(86)
    copy = "import tinforge; tinforge.open_engine('m.engine').save('copy.engine')"
    output_of(sys.executable, "-c", copy, env=os.environ | env | NO_NVRTC)
    assert "was not timed" in launches_of("copy.engine", env=env | NO_NVRTC)[1]
    flags = ["--knobs", "max_tactics=2", "-o", "m.engine"]
    assert report("build", "m.engine", *flags, env=env)["timed_layers"] > 0
    assert "notice" not in launches_of("m.engine", "--never-build", env=env | NO_NVRTC)[1]


def test_a_cooperative_launch_fits_the_smallest_card():
    text = "g (float[n,2,8] x) => (float[n,1,2,128] y) { y = LSTM<hidden_size=128>(x, w, r) }"
    save_model(text, weights={"w": random_floats(1, 512, 8), "r": random_floats(1, 512, 128)})
    tinforge("build", "model.onnx", "--target", "sm_86", "-o", "m.engine")
    for multiprocessors in 2, 84:
        env = gpu(86, multiprocessors=multiprocessors) | NO_NVRTC
        (recur,) = [one for one in launches_of("m.engine", env=env)[0] if one["symbol"] == "recur"]
        assert 1 < recur["grid"][0] <= multiprocessors
    # Its weights are spread over more multiprocessors than this card has.
    tinforge("build", "model.onnx", "--target", "a10", "-o", "m.engine")
    launches, _ = launches_of("m.engine", env=gpu(86, multiprocessors=2))
    (recur,) = [one for one in launches if one["symbol"] == "recur"]
    assert recur["block"][0] == 32 * 16


def test_a_target_takes_its_tactics_from_a_timing_cache():
    flags = [*HALF, "--optimization-level", 1]
    env = gpu(89, multiprocessors=24)
    tinforge("build", matmul_model(), *flags, "--save-timing-cache", "t", "-o", "a.engine", env=env)
    flags += ["--load-timing-cache", "t", "--error-on-timing-cache-miss"]
    built = tinforge("build", "model.onnx", *flags, "--target", "l4", "-o", "b.engine")
    assert "l4 takes the timings of Fake GPU" in built.stderr
    take_launches()
    tuned, _ = launches_of("a.engine", env=env | NO_NVRTC)
    assert launches_of("b.engine", env=env | NO_NVRTC)[0] == tuned
    refused = tinforge("build", "model.onnx", *flags, "--target", "t4", code=1).stderr
    assert "names no GPU of sm_75" in refused and "has no entry" in refused


def test_the_guard_runs_at_the_first_open_and_its_verdict_is_cached():
    env = gpu(86) | NO_NVRTC
    built = tinforge("build", matmul_model(-1), "--fp16", "--target", "a10", "-o", "good.engine")
    assert "runs when the file is first opened" in built.stdout
    first, said = launches_of("good.engine", env=env)
    assert "the error against float32 is 0" in said
    second, said = launches_of("good.engine", "--never-build", env=env)
    assert "the error against" not in said and len(first) == 2 * len(second)
    tinforge("build", matmul_model(), "--fp16", "--target", "a10", "-o", "bad.engine")
    assert "the guard could not pass" in tinforge("run", "bad.engine", env=env, code=1).stderr
    tinforge("run", "bad.engine", "--no-guard", env=env)


def test_the_guard_needs_no_nvrtc_for_a_model_that_selects():
    text = """g (float[64,256] x) => (float[64,4] y, int64[64,4] places) {
        p = MatMul(x, w) r = Relu(p) y, places = TopK(r, k) }"""
    save_model(text, weights={"w": -np.abs(random_floats(256, 256)), "k": np.array([4])})
    tinforge("build", "model.onnx", "--fp16", "--target", "l4", "-o", "m.engine")
    _, said = launches_of("m.engine", "--no-cache", env=gpu(89) | NO_NVRTC)
    assert "the error against float32 is 0" in said


def test_a_structure_that_inputs_decide_is_compiled_for_the_target_too():
    save_model(
        "g (float[4,6] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    )
    np.savez("in.npz", x=random_floats(4, 6), axes=np.array([1]))
    tinforge("build", "model.onnx", "--load-inputs", "in.npz", "--target", "l4", "-o", "m.engine")
    assert launches_of("m.engine", "--load-inputs", "in.npz", env=gpu(89) | NO_NVRTC)[0]


def test_python_builds_for_a_target_and_refuses_to_run_it():
    weight = dense_model()
    engine = package.open_engine("model.onnx", target="sm_80")
    with pytest.raises(package.DeviceError, match="save it, and open the file on that GPU"):
        engine.run({"x": weight})
    engine.save("m.engine")
    assert launches_of("m.engine", env=gpu(80) | NO_NVRTC)[0]
    assert_dense("m.engine", weight, "--device=cpu")


def test_options_that_need_the_gpu_are_refused():
    build = ["build", relu_model(), "--target"]
    assert "sm_120, t4, a10" in failure(*build, "gtx1080", code=2)
    assert "takes no device" in failure(*build, "l4", "--device", "cpu")
    assert "no timing cache to save" in failure(*build, "l4", "--save-timing-cache", "t")
    np.savez("in.npz", x=random_floats(4096))
    assert "first opened there" in failure(*build, "l4", "--fp16", "--guard-inputs", "in.npz")


def test_a_cuda_12_driver_is_told_of_kernels_that_it_cannot_load():
    tinforge("build", relu_model(), "--target", "l4", "-o", "m.engine")
    refused = tinforge("run", "m.engine", env=gpu(89, driver=12020) | NO_NVRTC, code=1).stderr
    assert "the kernels are for CUDA 13, and the driver for CUDA 12" in refused
    assert "needs 525" in failure("run", "model.onnx", env=gpu(89, driver=11080))


@pytest.mark.skipif("TINFORGE_TEST_NVRTC_12" not in os.environ, reason="needs NVRTC 12's wheel")
def test_the_driver_chooses_the_wheel():
    packages = Path("venv/lib/python3.12/site-packages")
    packages.parent.mkdir(parents=True)
    packages.symlink_to(os.environ["TINFORGE_TEST_NVRTC_12"])
    for driver, major in (12020, "12."), (12080, "12."), (13000, "13."):
        env = gpu(90, driver=driver) | {"VIRTUAL_ENV": "venv"}
        assert report("doctor", env=env)["libraries"]["NVRTC"]["version"].startswith(major)
        (launch,) = launches_of(relu_model(), *QUICK, env=env)[0]
        assert launch.get("dependent", False) == (driver >= 12030)


def test_a_newer_gpu_stands_in_for_an_older_one():
    env = gpu(90) | {"TINFORGE_STAND_IN": "sm_75"}
    launches, _ = launches_of(matmul_model(), *HALF, *QUICK, env=env)
    for one in launches:
        assert one["sm"] == 75 and one["ptx"] and one["shared"] <= 64 << 10
        assert "dependent" not in one and "cluster" not in one
    own = report("build", "model.onnx", *HALF, *QUICK, env=gpu(90))
    assert own["cache"] == "miss" and "device" in own["cache_reason"]
    for name, cause in ("sm_89", "cannot stand in"), ("t4", "not sm_75 or"):
        assert cause in failure("run", "model.onnx", env=gpu(86) | {"TINFORGE_STAND_IN": name})


def test_a_gpu_that_nvrtc_does_not_know_gets_ptx():
    (launch,), said = launches_of(relu_model(), *QUICK, env=gpu(199))
    assert launch["ptx"] and 120 <= launch["sm"] < 199
    assert "does not know sm_199" in said and "pip install --upgrade" in said


def test_types_that_sm_75_lacks_fall_back_with_a_notice():
    built = tinforge("build", matmul_model(), "--bf16", "--tf32", "--target", "t4")
    assert "no bf16 kernels" in built.stderr and "no TF32" in built.stderr
    assert "in 16 bits" not in built.stdout


def test_sm_100_is_offered_cublaslts_fp8_and_told_what_was_chosen():
    build = ["build", matmul_model(), "--fp8", "--no-guard", "--target", "sm_100"]
    assert "for 0 of 1 fp8 layers" in tinforge(*build).stderr
    assert "for 1 of 1 fp8 layers" in tinforge(*build, "--knobs", "libraries=prefer").stderr


def test_a_cluster_that_the_gpu_has_no_room_for_is_not_launched():
    save_model("g (float[4,65536] x) => (float[4,65536] y) { y = Softmax(x) }")
    largest = []
    for room in 8, 2:
        env = gpu(90, multiprocessors=132, cluster=room)
        launches, _ = launches_of("model.onnx", "--no-cache", *QUICK, env=env)
        largest.append(max(one.get("cluster", 1) for one in launches))
    assert largest[0] > 2 >= largest[1]


def test_libraries_and_nvrtc_are_in_the_key_but_a_hit_loads_none():
    def status(**libraries):
        env = gpu(86) | {f"TINFORGE_{name}_LIBRARY": path for name, path in libraries.items()}
        return report("build", relu_model(), *QUICK, env=env)["cache"]

    assert [status(), status(), status(NVRTC="none")] == ["miss", "hit", "hit"]
    for version in "first", "second":
        Path("libcudnn.so.9").write_text(version)
        assert [status(CUDNN="libcudnn.so.9"), status(CUDNN="libcudnn.so.9")] == ["miss", "hit"]
    Path("libnvrtc.so.13").write_text("another version")
    env = gpu(86) | {"TINFORGE_NVRTC_LIBRARY": "libnvrtc.so.13"}
    assert "differs in NVRTC" in failure("build", "model.onnx", *QUICK, "--never-build", env=env)


def test_a_library_that_cannot_start_is_left_out():
    Path("empty.c").write_text("int nothing;")
    compile_library("libcublasLt.so.13", "empty.c")
    dense_model()
    # The second is the real one, which the fake driver cannot serve.
    for named, cause in ("libcublasLt.so.13", "is too old"), ("", "cuBLASLt"):
        env = gpu(86) | {"TINFORGE_CUBLASLT_LIBRARY": named}
        launches, said = launches_of("model.onnx", *QUICK, env=env)
        assert said.count("some layers may run slowly") == 1 and cause in said
        assert [one["symbol"] for one in launches] == ["gemm"]


def test_doctor_finds_wheels_before_the_loaders_path_and_says_what_to_install():
    wheel = Path("venv/lib/python3.12/site-packages/nvidia/cudnn/lib/libcudnn.so.9").resolve()
    wheel.parent.mkdir(parents=True)
    wheel.write_text("damaged")
    env = gpu(75, driver=12040) | {
        "TINFORGE_CUDNN_LIBRARY": "",
        "VIRTUAL_ENV": str(Path("venv").resolve()),
    }
    found = report("doctor", env=env)
    assert found["gpus"] == [
        {"name": "Fake GPU", "architecture": 75, "multiprocessors": 16, "fault": None}
    ]
    assert found["driver"]["version"] == "CUDA 12.4" and found["cache"]["fault"] is None
    cudnn = found["libraries"]["cuDNN"]
    assert cudnn["path"] == str(wheel) and "cannot be loaded" in cudnn["fault"]
    assert "'nvidia-cublas-cu12>=12.4,<13' 'nvidia-cudnn-cu12>=9,<10'" in found["command"]
    assert found["command"] in tinforge("doctor", env=env).stdout
    assert "can be written" in report("doctor", "--cache-dir", wheel, env=env)["cache"]["fault"]


@pytest.mark.skipif(os.environ.get("TINFORGE_DEVICE") != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("flags", [[], ["--fp16"]])
def test_a_file_for_this_gpu_gives_the_right_answer(flags):
    weight = dense_model(width=256)
    own = {"TINFORGE_STAND_IN": ""}
    target = f"sm_{report('doctor', env=own)['gpus'][0]['architecture']}"
    tinforge("build", "model.onnx", *flags, "--target", target, "-o", "m.engine")
    x = random_floats(37, 256)
    found = outputs("m.engine", {"x": x}, env=own | NO_NVRTC)["y"]
    np.testing.assert_allclose(found, np.maximum(x @ weight, 0), atol=0.1 if flags else 1e-3)
