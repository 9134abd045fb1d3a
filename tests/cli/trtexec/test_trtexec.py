import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from dialect import QUICK, failure, number_in, quick, read_json, refusal, run_raw, trtexec
from harness import ROOT, TINFORGE, dense_model, random_floats, save_model

X = random_floats(4, 64, seed=5)
MODEL = ["--onnx=model.onnx", "--shapes=x:4x64"]


@pytest.fixture(autouse=True)
def expected(isolated):
    return np.maximum(X @ dense_model(), 0)


def test_a_link_named_trtexec_builds_saves_loads_and_times():
    os.symlink(TINFORGE, "trtexec")
    build = ["./trtexec", *MODEL, "--saveEngine=m.plan", "--skipInference"]
    built = subprocess.run(build, capture_output=True, text=True, check=True).stdout.splitlines()
    banner = r"&&&& {} TensorRT\.trtexec \[Tinforge v[\d.]+\] \[b\d+\] # " + " ".join(build)
    assert re.fullmatch(banner.format("RUNNING"), built[0])
    assert re.fullmatch(banner.format("PASSED"), built[-1])
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ", line) for line in built[1:-1])
    assert number_in("\n".join(built), r"Engine built in (\S+) sec\.") > 0

    log = quick("--loadEngine=m.plan", "--iterations=20", "--exportTimes=times.json").stdout
    assert "Timing trace has 20 queries" in log and log.count("Average on 10 runs - GPU") == 2
    times = read_json("times.json")
    compute = sorted(run["computeMs"] for run in times)
    line = re.search("GPU Compute Time: min.*", log)[0]
    for label, value in [
        ("min", compute[0]),
        ("mean", np.mean(compute)),
        ("median", np.median(compute)),
        (r"percentile\(90%\)", compute[17]),
        (r"percentile\(99%\)", compute[19]),
    ]:
        assert number_in(line, label + r" = (\S+) ms") == pytest.approx(value, rel=1e-4)
    wall = (times[-1]["endD2hMs"] - times[0]["startH2dMs"]) / 1e3
    assert number_in(log, r"Throughput: (\S+) qps") == pytest.approx(20 / wall, rel=1e-3)
    assert all(run["h2dMs"] == run["d2hMs"] == 0 for run in times)


def test_warm_up_duration_and_iterations_are_all_minimums():
    trtexec(*MODEL, "--warmUp=30", "--duration=0.05", "--idleTime=2", "--exportTimes=t.json")
    times = read_json("t.json")
    assert len(times) >= 10 and times[0]["startEnqMs"] >= 30 and times[-1]["endEnqMs"] >= 79
    assert all(b["startEnqMs"] - a["endEnqMs"] >= 2 for a, b in pairwise(times))


@pytest.mark.parametrize("threads", [[], ["--threads=0"]])
def test_streams_and_transfers(threads):
    quick(*MODEL, "--streams=3", "--includeDataTransfers", "--exportTimes=t.json", *threads)
    times = read_json("t.json")
    assert len(times) == 30
    for run in times:
        assert run["h2dMs"] > 0 and run["d2hMs"] > 0
        parts = run["h2dMs"] + run["computeMs"] + run["d2hMs"]
        assert run["latencyMs"] == pytest.approx(parts, rel=1e-4)


def test_profiles_fill_in_their_bounds_and_bound_the_run():
    first = ["--profile=0", "--minShapes=x:1x64", "--maxShapes=x:8x64"]
    second = ["--profile=1", "--optShapes='*':32x64"]
    log = quick("--onnx=model.onnx", *first, *second, "--saveEngine=m.plan").stdout
    assert "Input binding for x with dimensions 8x64" in log
    log = quick("--loadEngine=m.plan", "--useProfile=1", "--dumpOptimizationProfile").stdout
    assert "(profile 0): x=1x64+8x64+8x64" in log and "(profile 1): x=32x64+32x64+32x64" in log
    assert "Output binding for y with dimensions 32x64" in log
    assert "1 to 8" in failure("--loadEngine=m.plan", "--shapes=x:32x64")
    assert "no profile 2" in failure("--loadEngine=m.plan", "--useProfile=2")
    assert "overriding shape to: 1x64" in quick("--onnx=model.onnx").stderr


def test_a_shape_tensors_dimensions_are_its_values():
    save_model("g (float[12] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }")
    found = run_raw({"x": np.arange(12, dtype="f")}, "--onnx=model.onnx", "--shapes=s:3x4")
    np.testing.assert_array_equal(found["y"], np.arange(12).reshape(3, 4))


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        (["--noTF32"], 1e-5),
        (["--fp16", "--precisionConstraints=obey", "--layerPrecisions=*:fp32"], 1e-2),
        (["--fp16"], 1e-2),
        (["--int8", "--calib=model.cache"], 5e-2),
    ],
)
def test_raw_inputs_give_exported_outputs(expected, flags, limit):
    scale = np.float32(np.abs(X).max() / 127).view(np.uint32)
    Path("model.cache").write_text(f"TRT-100000-EntropyCalibration2\nx: {scale:08x}\n")
    found = run_raw({"x": X}, *MODEL, *flags)["y"]
    assert np.linalg.norm(found - expected) < limit * np.linalg.norm(expected)


def test_io_formats_change_types_and_the_order_in_memory():
    bias = random_floats(1, 3, 1, 1)
    save_model("g (float[n,3,2,4] x) => (float[n,3,2,4] y) { y = Add(x, b) }", weights={"b": bias})
    x = random_floats(2, 3, 2, 4).astype(np.float16)
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    model = ["--onnx=model.onnx", "--shapes=x:2x3x2x4"]
    found = run_raw({"x": last}, *model, "--inputIOFormats=fp16:hwc8+fp16:hwc")["y"]
    np.testing.assert_allclose(found, x + bias, rtol=1e-5)
    formats = ["--outputIOFormats=fp16:hwc", "--dumpRawBindingsToFile"]
    run_raw({"x": x.astype("f")}, *model, *formats)
    found = np.fromfile("y.output.2.3.2.4.fp16.raw", np.float16)
    np.testing.assert_array_equal(found, (x + bias).astype("e").transpose(0, 2, 3, 1).ravel())


def test_a_raw_file_of_the_wrong_size_gives_both_sizes(expected):
    X[:3].tofile("x.bin")
    assert re.search("768 bytes.* 1024 bytes", failure(*MODEL, "--loadInputs=x:x.bin"))
    X.astype(np.float64).tofile("x.bin")
    assert re.search("2048 bytes.* 1024 bytes", failure(*MODEL, "--loadInputs=x:x.bin"))


def test_profile_layer_information_and_trace():
    exports = ["--exportProfile=p.json", "--exportLayerInfo=l.json", "--exportTrace=t.json"]
    log = quick(*MODEL, *exports, "--dumpProfile", "--profilingVerbosity=detailed").stdout
    head, row = read_json("p.json")
    assert list(row) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
    assert row["timeMs"] == pytest.approx(head["count"] * row["averageMs"], rel=1e-4)
    assert number_in(log, r"limits of the device: (\S+) GFLOP/s") > 0
    info = read_json("l.json")
    [layer] = info["Layers"]
    assert info["Bindings"] == ["x", "y"] and layer["Name"] == row["name"]
    assert sorted(layer["Metadata"].split("\x1f")) == [
        "[ONNX Layer: MatMul->p]",
        "[ONNX Layer: Relu->y]",
    ]
    assert layer["Inputs"][0]["Dimensions"] == [4, 64] and layer["TacticName"]
    events = read_json("t.json")["traceEvents"]
    assert sum(event["name"] == "compute" for event in events) == 10
    [traced] = [event for event in events if event["name"] == row["name"]]
    flops = traced["args"]["flops_per_second"] * traced["dur"] / 1e6
    assert flops == pytest.approx(2 * 4 * 64 * 64, rel=0.05)
    quick(*MODEL, "--skipInference", "--exportLayerInfo=l.json")
    assert read_json("l.json")["Layers"] == [row["name"]]


def checked(*pairs):
    flags = []
    for number, (x, y) in enumerate(pairs):
        x.tofile(f"x{number}.bin")
        y.astype("f").tofile(f"y{number}.bin")
        flags += [f"--refPair={number}"] * (len(pairs) > 1)
        flags += [f"--loadInputs=x:x{number}.bin", f"--loadRefOutputs=y:y{number}.bin"]
    return ["--onnx=model.onnx", *flags]


@pytest.mark.parametrize(
    ("name", "label", "loss"),
    [
        ("l0", "L0", 0.5),
        ("l1", "L1", 0.75),
        ("l2", "L2", 1.25),
        ("lInf", "LInf", 2),
        ("cos", "Cosine", 1 - 41 / np.sqrt(30 * 57)),
    ],
)
def test_each_accuracy_algorithm_has_its_loss_and_fails_a_nan(name, label, loss):
    save_model("g (float[4] x) => (float[4] y) { y = Abs(x) }")
    x = np.array([1, 2, 3, 4], "f")
    flags = [*checked((x, x + np.array([0, 0, 1, 2])), (x, x)), f"--accuracyAlgorithm={name}"]
    log = quick(*flags, "--accuracyThreshold=3").stdout
    assert re.findall(rf"for tensor y \({label}\): (.*)", log) == [f"{loss:.6f}", "0.000000"]
    result = quick(*flags, f"--accuracyThreshold={loss - 1e-9}", "--tuningResultFile=r", code=1)
    assert "[FAIL: >= threshold" in result.stdout
    assert read_json("r")["accuracy_loss"] == {"y": pytest.approx(loss)}
    flags = [*checked((x * np.float32([1, np.nan, 1, 1]), x)), f"--accuracyAlgorithm={name}"]
    assert "NaN" in failure(*flags, "--accuracyThreshold=1000")


def test_debug_tensors_are_the_models_own():
    weight = dense_model()
    quick(*MODEL, "--noTF32", "--markDebug=p", "--saveEngine=m.plan", "--skipInference")
    flags = ["--saveDebugTensors=p:p.raw", "--saveAllDebugTensors=summary,numpy,raw,string"]
    found = run_raw({"x": X}, "--loadEngine=m.plan", *flags)["y"]
    np.testing.assert_allclose(np.fromfile("p.raw", "f").reshape(4, 64), X @ weight, atol=1e-4)
    np.testing.assert_allclose(np.load("0000_y.npy"), found, atol=1e-4)
    np.testing.assert_allclose(np.loadtxt("0000_y.str"), found.ravel(), atol=1e-4)
    [summary] = read_json("tensor_summary.json")["tensors"]
    assert summary["max"] == pytest.approx(found.max(), rel=1e-4)
    assert "'q'" in failure("--loadEngine=m.plan", "--saveDebugTensors=q:q.raw")


def test_names_from_a_model_stay_text():
    name = '../a\\"b'
    save_model(f'g (float[2] x) => (float[2] "{name}") {{ "{name}" = Neg(x) }}')
    found = run_raw(
        {"x": np.float32([np.nan, np.inf])}, "--onnx=model.onnx", "--dumpRawBindingsToFile"
    )
    np.testing.assert_array_equal(found['../a"b'], [np.nan, -np.inf])
    assert Path(".._a_b.output.2.fp32.raw").exists()


def test_equal_rows_get_equal_results_on_request():
    rows = {"x": np.repeat(X[:1], 37, axis=0)}
    flags = ["--shapes=x:37x64", "--distributiveIndependence", "--dumpRawBindingsToFile"]
    run_raw(rows, "--onnx=model.onnx", *flags)
    assert len(np.unique(np.fromfile("y.output.37.64.fp32.raw", "f").reshape(37, 64), axis=0)) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--saveEngin=a", "did you mean '--saveEngine'"),
        ("--min-shapes=x:1", "did you mean '--minShapes'"),
        ("--fp16 --fp16", "more than once"),
        ("--iterations 5", "needs a value"),
        ("--duration=soon", "'soon' is not a number"),
        ("--useDLACore=0", "--useDLACore: a core is not supported"),
        ("--inputIOFormats=int8:chw32", "vectorised"),
        ("--int8 --fp8", "exclude each other"),
        ("--profile=1 --optShapes=x:1x64", "--profile=0 is missing"),
        ("--loadInputs=x:a --loadRefOutputs=y:b", "--accuracyThreshold"),
        ("--refPair=0 --loadInputs=x:a --loadRefOutputs=y:b --accuracyThreshold=1", "two pairs"),
        ("--setBuildRoute=-winograds=on", "did you mean 'winograd'"),
        ("--continue", "--tuningCacheFile"),
    ],
)
def test_wrong_arguments_print_the_help_and_the_cause(flags, message):
    assert message in refusal("--onnx=model.onnx", *flags.split())


def test_no_file_that_is_read_is_written_over():
    before = Path("model.onnx").read_bytes()
    assert "reads that file" in failure(*MODEL, "--saveEngine=./model.onnx")
    assert "cannot write" in failure(*MODEL, "--exportTimes=model.onnx/times.json")
    assert Path("model.onnx").read_bytes() == before


def test_each_hint_gives_a_notice_and_each_refusal_its_name():
    flags = re.findall(
        r"^  (--\w+)(?:, \S+?)?(=\S+)? +(No effect|Refused)\.", trtexec().stdout, re.M
    )
    values = {"--hardwareCompatibilityLevel": "=ampere+", "--allocationStrategy": "=runtime"}
    values["--useRuntime"] = "=lean"
    hints = {f: values.get(f, "=1" if v else "") for f, v, kind in flags if kind == "No effect"}
    assert len(hints) > 20
    plugin = "--plugins=/usr/lib/libnvinfer_plugin.so.10"
    log = trtexec(*MODEL, *QUICK, plugin, *(flag + value for flag, value in hints.items())).stdout
    assert all(log.count(f"{flag} has no effect") == 1 for flag in hints)
    assert "libnvinfer_plugin.so.10' is not loaded" in log
    for flag in [flag for flag, _, kind in flags if kind == "Refused"]:
        assert f"{flag} is not supported" in refusal(*MODEL, flag)


def test_the_page_of_flags_is_the_help():
    script = [sys.executable, ROOT / "scripts/trtexec_flags.py", TINFORGE]
    page = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert page == (ROOT / "docs/trtexec-flags.md").read_text()
