import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import (
    TINFORGE,
    assert_dense,
    dense_model,
    failure,
    outputs,
    random_floats,
    report,
    save_model,
    tinforge,
)


def test_summary_says_what_was_built():
    dense_model()
    text = tinforge("build", "model.onnx").stdout
    for part in ["x: float32[batch,64]", "2 nodes in", "layers out", "fp32", "of weights", "miss"]:
        assert part in text
    summary = report("build", "model.onnx")
    assert (summary["cache"], summary["nodes"]) == ("hit", 2)
    assert 1 <= summary["layers"] <= 2
    assert summary["weight_bytes"] >= 64 * 64 * 4
    assert summary["outputs"] == [{"name": "y", "type": "float32", "shape": ["batch", 64]}]


def test_progress_shows_only_on_a_terminal():
    dense_model()
    assert tinforge("build", "model.onnx", "--no-cache").stderr == ""
    screen, terminal = pty.openpty()
    command = [TINFORGE, "build", "model.onnx"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 65536)
    assert b"importing" in shown
    assert shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize("external", [None, "weights.bin"])
def test_engine_file_runs_alone_at_any_batch_and_times_nothing(external):
    weight = dense_model(external=external)
    tinforge("build", "model.onnx", "-o", "model.engine", "--no-cache")
    for path in ["model.onnx", "weights.bin"]:
        Path(path).unlink(missing_ok=True)
    for batch in [1, 32, 0]:
        assert_dense("model.engine", weight, "--never-build", batch=batch)


def test_engine_file_holds_no_dates_or_paths():
    dense_model("a/model.onnx")
    dense_model("b/other.onnx")
    tinforge("build", "a/model.onnx", "-o", "a.engine")
    tinforge("build", "b/other.onnx", "-o", "b.engine")
    assert Path("a.engine").read_bytes() == Path("b.engine").read_bytes()


def test_engine_for_another_device_is_retargeted_with_a_notice():
    weight = dense_model()
    tinforge("build", "model.onnx", "-o", "model.engine", "--device", "reference")
    assert "re-targeting" in tinforge("run", "model.engine").stderr
    assert_dense("model.engine", weight)
    assert "never_build forbids" in failure("run", "model.engine", "--never-build")
    tinforge("build", "model.engine", "-o", "model.engine")
    assert tinforge("run", "model.engine", "--never-build").stderr == ""


def test_profiles_bound_the_shapes_and_survive_saving():
    weight = dense_model()
    small = ["--min-shapes", "x:1x64", "--opt-shapes", "x:2x64", "--max-shapes", "x:4x64"]
    large = ["--min-shapes", "x:[32,64]", "--opt-shapes", "x:[32,64]", "--max-shapes", "x:[32,64]"]
    tinforge("build", "model.onnx", *small, *large, "-o", "model.engine")
    for batch in [1, 4, 32]:
        assert_dense("model.engine", weight, "--never-build", batch=batch)
    message = failure("run", "model.engine", "--input-shapes", "x:5x64")
    assert "input 'x' has size 5 on axis 0, but the profile allows 1 to 4" in message
    assert "32 to 32" in message
    assert report("bench", "model.engine", "--iterations", 1)["input_shapes"] == {"x": [2, 64]}


def test_opt_shapes_alone_set_no_bound():
    weight = dense_model()
    tinforge("build", "model.onnx", "--opt-shapes", "x:8x64", "-o", "model.engine")
    assert_dense("model.engine", weight, batch=100)


def test_profile_out_of_order_is_refused():
    dense_model()
    message = failure("build", "model.onnx", "--min-shapes", "x:4x64", "--max-shapes", "x:2x64")
    assert "min <= opt <= max" in message


@pytest.mark.parametrize("flag", ["--input-shapes", "--min-shapes", "--opt-shapes", "--max-shapes"])
@pytest.mark.parametrize(
    "words",
    [
        ["onnx::Conv_1:[3,2]", "input:0:[3,2]"],
        ["'onnx::Conv_1':3x2", '"input:0":3x2'],
        ["onnx::Conv_1:3x2,'input:0':[3, 2]"],
    ],
)
def test_awkward_names_split_at_the_last_colon(flag, words):
    save_model(
        'g (float[n,m] "onnx::Conv_1", float[n,m] "input:0") => (float[n,m] y)'
        '{ y = Add("onnx::Conv_1", "input:0") }'
    )
    found = report("bench", "model.onnx", "--iterations", 1, "--warm-up", 0, flag, *words)
    assert found["input_shapes"] == {"onnx::Conv_1": [3, 2], "input:0": [3, 2]}
    assert "'onnx::Conv_1', 'input:0'" in failure("build", "model.onnx", flag, "input:3x2")


def test_size_one_broadcasts_against_another_symbol():
    save_model("g (float[n] a, float[m] b) => (float[k] y) { y = Add(a, b) }")
    tinforge("build", "model.onnx", "-o", "model.engine")
    for model in ["model.onnx", "model.engine"]:
        for n, m in [(3, 3), (1, 3), (3, 1)]:
            a, b = random_floats(n), random_floats(m, seed=1)
            np.testing.assert_array_equal(outputs(model, {"a": a, "b": b})["y"], a + b)
        failure("run", model, "--input-shapes", "a:2", "b:3")


def test_model_whose_structure_depends_on_an_input_compiles_at_first_sight():
    save_model(
        "g (float[2,3] x, int64[n] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    )
    assert "compiled at the first run" in tinforge("build", "model.onnx", "-o", "m.engine").stdout
    x = random_floats(2, 3)
    for axes in [(0,), (1,), (0, 1)]:
        found = outputs("m.engine", {"x": x, "axes": np.array(axes)})["y"]
        np.testing.assert_allclose(found, x.sum(axes), atol=1e-6)


def test_precision_that_gains_nothing_is_not_ignored_in_silence():
    dense_model()
    result = tinforge("build", "model.onnx", "--device", "reference", "--fp16", "--tf32")
    assert "float32 is kept" in result.stderr
    assert "no fp16 kernels" in result.stderr
