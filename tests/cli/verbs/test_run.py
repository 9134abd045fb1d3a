import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from harness import dense_model, failure, outputs, random_floats, report, save_model, tinforge

ADD_ONE = "g (float[n] x) => (float[n] y) { one = Constant<value_float=1.0>() y = Add(x, one) }"


def encoded(array):
    content = io.BytesIO()
    np.save(content, array)
    return {"array": base64.b64encode(content.getvalue()).decode(), "polygraphy_class": "ndarray"}


def test_small_outputs_are_printed():
    save_model(ADD_ONE)
    np.save("x.npy", np.float32([1, 2.5]))
    assert "y  float32[2]  2 3.5" in tinforge("run", "model.onnx", "--load-inputs", "x.npy").stdout


def test_engine_is_compared_with_the_reference():
    dense_model()
    assert "PASSED  y" in tinforge("run", "model.onnx", "--trt", "--reference").stdout
    found = report("run", "model.onnx", "--trt", "--reference", "--atol", 1e-3)
    assert [runner["name"] for runner in found["runners"]] == ["trt", "reference"]
    assert found["passed"]
    assert found["comparisons"][0]["relative_l2_error"] < 1e-5


def test_failed_comparison_exits_1():
    dense_model(width=512)
    result = tinforge("run", "model.onnx", "--trt", "--reference", "--atol", 0, "--rtol", 0, code=1)
    assert "FAILED  y" in result.stdout


def test_generated_floats_follow_the_seed():
    save_model("g (float[5] x) => (float[5] y) { y = Identity(x) }")
    tinforge("run", "model.onnx", "--seed", 7, "--save-outputs", "y.npy")
    expected = np.random.RandomState(7).random_sample(5).astype(np.float32)
    np.testing.assert_array_equal(np.load("y.npy"), expected)


@pytest.mark.parametrize("rows", [1, 2, 50])
def test_generated_indices_stay_inside_their_tables(rows):
    text = """g (int32[n] ids, int64[n] shifted, int64[n] mask)
              => (float[n] direct, float[n] computed, float[n] kept) {
        direct = Gather(table, ids)
        other = Gather(wide, ids)
        one = Constant<value_int=1>()
        index = Sub(shifted, one)
        computed = Gather(table, index)
        kept = Cast<to=1>(mask)
    }"""
    tables = {"table": np.arange(rows, dtype=np.float32), "wide": np.zeros(999, np.float32)}
    save_model(text, weights=tables)
    tinforge("run", "model.onnx", "--input-shapes", "ids:2000", "--save-outputs", "out.npz")
    found = np.load("out.npz")
    assert set(found["direct"]) == set(range(rows))
    assert set(found["kept"]) == {1}


def test_safetensors_in_and_out():
    save_model(ADD_ONE)
    safetensors.numpy.save_file({"x": np.float32([1, 2])}, "in.safetensors")
    tinforge(
        "run", "model.onnx", "--load-inputs", "in.safetensors", "--save-outputs", "o.safetensors"
    )
    assert safetensors.numpy.load_file("o.safetensors")["y"].tolist() == [2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_polygraphy_json_in_and_out(encoding):
    save_model(ADD_ONE)
    iterations = [random_floats(size) for size in [1, 2, 3]]
    text = json.dumps([{"x": encoded(x)} for x in iterations], indent=2).replace("\n", "\r\n")
    Path("in.json").write_bytes(text.encode(encoding))
    tinforge("run", "model.onnx", "--load-inputs", "in.json", "--save-outputs", "out.json")
    [[_, results]] = json.loads(Path("out.json").read_text())["lst"]
    for x, result in zip(iterations, results, strict=True):
        content = base64.b64decode(result["outputs"]["y"]["values"]["array"], validate=True)
        np.testing.assert_array_equal(np.load(io.BytesIO(content)), x + 1)
    message = failure("run", "model.onnx", "--load-inputs", "in.json", "--save-outputs", "out.npz")
    assert "one iteration, not 3" in message


def test_expected_outputs_may_lie_beside_the_inputs():
    save_model(ADD_ONE)
    assert outputs("model.onnx", {"x": np.float32([1]), "y": np.float32([7])})["y"] == [2]


def test_names_cannot_steer_the_terminal():
    save_model('g (float[1] x) => (float[1] "y\x1b[2J") { "y\x1b[2J" = Identity(x) }')
    for verb in ["build", "run"]:
        assert "y\\x1b[2J" in tinforge(verb, "model.onnx").stdout


def test_bench_reports_latency_and_each_layer():
    dense_model()
    found = report(
        "bench", "model.onnx", "--input-shapes", "x:8x64", "--iterations", 5, "--profile"
    )
    latency = found["latency_ms"]
    assert found["iterations"] == 5
    assert 0 < latency["min"] <= latency["median"] <= latency["max"]
    assert 0 < found["throughput"] <= 1000 / latency["min"]
    first = found["profile"][0]
    assert "matmul" in first["summary"]
    assert (first["inputs"][0], first["output"]) == ("float32[8,64]", "float32[8,64]")
    assert first["tactic"] and first["sources"] and first["ms"] > 0
    text = tinforge("bench", "model.onnx", "--duration", 0.01, "--profile").stdout
    assert "matmul" in text and "median" in text
