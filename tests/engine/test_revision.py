"""What calibration and the guard found must still hold when an engine or a cache is used again."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import failure, outputs, random_floats, report, save_model, tinforge

import tinforge as api

WIDTH = 32
X = random_floats(64, WIDTH, seed=7)
DATA = ["--load-inputs", "x.npz"]
OLD = Path(__file__).parent / "release_0.1.0"


@pytest.fixture(autouse=True)
def data(isolated):
    np.savez("x.npz", x=X)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def network(path="model.onnx", scale=1, width=WIDTH):
    """Saves two products, and returns their result for X."""
    first, second = (scale * random_floats(width, width, seed=seed) / 6 for seed in (1, 2))
    text = f"""g (float[n,{width}] x) => (float[n,{width}] y) {{
        [a] a = MatMul(x, first)  r = Relu(a)  [b] y = MatMul(r, second) }}"""
    save_model(text, path, {"first": first, "second": second})
    return np.maximum(X[:, :width] @ first, 0) @ second


def wave(path, scale):
    """Its error grows with the weights."""
    weight = scale * random_floats(WIDTH, WIDTH)
    text = "g (float[n,32] x) => (float[n,32] y) { [p] p = MatMul(x, w)  y = Sin(p) }"
    save_model(text, path, {"w": weight})
    return np.sin(X @ weight)


def error_of(engine, expected, *flags):
    found = outputs(engine, {"x": X[:, : expected.shape[1]]}, *flags)["y"]
    return relative_error(found, expected)


@pytest.mark.parametrize("strips", [[], ["--strip-weights"]])
def test_a_largest_error_survives_a_refit(strips):
    wave("model.onnx", 1)
    built = report("build", "model.onnx", "--fp16", "--max-error", 0.003, *strips, "-o", "a.engine")
    assert not built["widened"]
    expected = wave("new.onnx", 8)
    refit = report("build", "a.engine", "--refit-from", "new.onnx", "-o", "b.engine")
    assert (refit["max_error"], refit["widened"]) == (0.003, ["Sin->y"])
    assert error_of("b.engine", expected) < 0.003
    unguarded = report("build", "a.engine", "--refit-from", "new.onnx", "--no-guard")
    assert (unguarded["max_error"], unguarded["errors"]) == (None, {})


def test_a_bound_on_real_inputs_is_checked_again_only_on_real_ones():
    wave("model.onnx", 1)
    guard = ["--guard-inputs", "x.npz"]
    tinforge("build", "model.onnx", "--fp16", "--max-error", 0.003, *guard, "-o", "a.engine")
    expected = wave("new.onnx", 4)
    for change in (["--refit-from", "new.onnx"], ["--bf16"], ["--max-error", 1e-3]):
        assert "--guard-inputs" in failure("build", "a.engine", *change)
        built = report("build", "a.engine", *change, *guard)
        assert built["errors"]["y"] <= built["max_error"] <= 0.003
    tinforge("build", "a.engine", "--refit-from", "new.onnx", *guard, "-o", "b.engine")
    assert error_of("b.engine", expected) < 0.003
    # Generated inputs would not show why the layer was widened.
    assert report("build", "b.engine", "--max-error", 0.004)["widened"] == ["Sin->y"]


def test_a_bound_by_a_metric_needs_that_metric_for_a_refit():
    wave("model.onnx", 1)
    metric = {"error_metric": lambda found, exact: np.abs(found["y"] - exact["y"]).max()}
    api.open_engine("model.onnx", precision="fp16", max_error=0.02, **metric).save("a.engine")
    wave("new.onnx", 50)
    with pytest.raises(api.InputError, match="error_metric"):
        api.open_engine("a.engine", weights="new.onnx")
    accuracy = api.open_engine("a.engine", weights="new.onnx", **metric).info.accuracy
    assert (accuracy.widened, accuracy.max_error) == (["Sin->y"], 0.02)


@pytest.mark.parametrize("bound", [[], ["--max-error", 0.05]])
@pytest.mark.parametrize("strips", [[], ["--strip-weights"]])
def test_8_bit_ranges_do_not_outlive_their_weights(bound, strips):
    before = network()
    built = report("build", "model.onnx", "--int8", *DATA, *bound, *strips, "-o", "a.engine")
    same = report("build", "a.engine", "--refit-from", "model.onnx", "-o", "same.engine")
    assert (same["errors"], same["max_error"]) == (built["errors"], built["max_error"])
    assert error_of("same.engine", before) < 0.05

    expected = network("new.onnx", 4)
    refit = ["build", "a.engine", "--refit-from", "new.onnx", "-o", "b.engine"]
    assert "--int8 --load-inputs" in failure(*refit)
    assert not Path("b.engine").exists()
    for remedy in (["--int8", *DATA], ["--guard-inputs", "x.npz"]):
        again = report(*refit, *remedy)
        assert (again["share_in_8_bits"], again["max_error"]) == (1, built["max_error"])
        assert error_of("b.engine", expected) < 0.05


def test_a_largest_error_survives_retargeting():
    wave("model.onnx", 1)
    flags = ["--fp16", "--max-error", 0.003, "--guard-inputs", "x.npz"]
    tinforge("build", "model.onnx", *flags, "-o", "a.engine")
    tinforge("build", "a.engine", "--device", "reference", "-o", "b.engine")
    moved = report("build", "b.engine")
    assert moved["max_error"] == 0.003
    assert 0 < moved["errors"]["y"] <= 0.003
    # The reference back end narrows nothing, so this one is first judged when it moves.
    expected = wave("model.onnx", 4)
    tinforge("build", "model.onnx", *flags, "--device", "reference", "-o", "c.engine")
    assert error_of("c.engine", expected) < 0.003


def test_a_later_check_generates_inputs_of_the_real_ones_scale():
    network()
    np.savez("x.npz", x=X / 100)
    tinforge("build", "model.onnx", "--int8", *DATA, "--calibration-cache", "t", "-o", "a.engine")
    tinforge("build", "a.engine", "--device", "reference", "-o", "b.engine")
    for source in (["b.engine"], ["model.onnx", "--int8", "--calibration-cache", "t"]):
        built = report("build", *source)
        assert built["share_in_8_bits"] == 1
        assert built["errors"]["y"] < 0.1


# Weights of 8 by 8 stay inside the model's structure.
@pytest.mark.parametrize("width", [8, WIDTH])
def test_a_calibration_cache_from_older_weights_is_not_used(width):
    np.savez("x.npz", x=X[:, :width])
    build = ["build", "model.onnx", "--int8", "--calibration-cache", "table", "-o", "a.engine"]
    network(width=width)
    tinforge(*build, *DATA)
    table = Path("table").read_text()
    expected = network(scale=2, width=width)
    assert "written for other weights" in failure(*build)
    assert report(*build, *DATA)["share_in_8_bits"] == 1
    assert error_of("a.engine", expected) < 0.03
    assert Path("table").read_text() == table


def test_a_stale_cache_that_does_not_name_its_weights_is_found_out():
    build = ["build", "model.onnx", "--int8", "--calibration-cache", "table", *DATA]
    network()
    tinforge(*build)
    lines = Path("table").read_text().splitlines(keepends=True)
    Path("table").write_text("".join(line for line in lines if "#" not in line and "(" not in line))
    assert report(*build)["share_in_8_bits"] == 1
    network(scale=8)
    assert "does not suit these weights" in tinforge(*build, code=1).stderr


def test_an_engine_calibrated_on_made_up_inputs_can_only_be_timed():
    expected = network()
    for status in ("miss", "hit"):
        built = report("build", "model.onnx", "--int8", "-o", "a.engine")
        assert (built["cache"], built["only_for_timing"]) == (status, True)
    assert "only for timing" in tinforge("inspect", "model", "a.engine").stdout
    refused = tinforge("run", "a.engine", *DATA, "--save-outputs", "y.npz", code=1).stderr
    assert "--int8 --load-inputs" in refused
    assert not Path("y.npz").exists()
    tinforge("run", "a.engine")  # These are the inputs that it was calibrated on.
    tinforge("run", "a.engine", "--seed", 99, code=1)
    tinforge("bench", "a.engine", *DATA, "--duration", 0.01)
    routes = ["--routes", "fold_scales=[on|off]", "--duration", 0.01]
    tinforge("tune", "model.onnx", "--int8", *routes, "-o", "tuned.engine")
    assert report("build", "tuned.engine")["only_for_timing"]

    for remedy in (["--int8", *DATA], ["--guard-inputs", "x.npz"]):
        assert not report("build", "a.engine", *remedy, "-o", "b.engine")["only_for_timing"]
        assert error_of("b.engine", expected) < 0.03
    assert error_of("a.engine", expected, "--fp32") < 1e-5


def test_stripping_refitting_and_moving_do_not_hide_a_made_up_calibration():
    network()
    network("new.onnx", 2)
    tinforge("build", "model.onnx", "--int8", "--no-guard", "--strip-weights", "-o", "a.engine")
    for weights in ("model.onnx", "new.onnx"):
        flags = ["--refit-from", weights, "--device", "reference"]
        tinforge("build", "a.engine", *flags, "-o", "b.engine")
        assert report("build", "b.engine", "--fp16")["only_for_timing"]


def test_the_api_gives_no_results_from_a_made_up_calibration():
    network()
    engines = [api.open_engine("model.onnx", quantization="int8") for _ in range(2)]
    assert engines[1].cache_report.status == "hit"
    for engine in (*engines, api.open_engine(engines[0].to_bytes())):
        assert engine.info.accuracy.only_for_timing
        with pytest.raises(api.InputError, match="calibration_data"):
            engine.run({"x": X})
        with pytest.raises(api.InputError, match="calibration_data"):
            engine.run({"x": X}, on_device=True)


def test_trtexec_times_a_made_up_calibration_but_shows_no_outputs():
    network()
    flags = ["trtexec", "--onnx=model.onnx", "--int8", "--duration=0", "--warmUp=0"]
    assert "GPU Compute Time" in tinforge(*flags).stdout
    for shows in ("--dumpOutput", "--exportOutput=y.json", "--dumpRawBindingsToFile"):
        result = tinforge(*flags, shows, code=1)
        assert "gives no results" in result.stdout + result.stderr
    assert not Path("y.json").exists()


def test_polygraphys_generated_inputs_calibrate_the_engine_that_runs_them():
    network()
    flags = ["--trt", "--int8", "--val-range", "[-5,5]", "--iterations", 6, "--reference"]
    tinforge("run", "model.onnx", *flags, "--save-engine", "a.engine")
    assert "gives no results" in tinforge("run", "a.engine", *DATA, code=1).stderr


def test_a_model_with_nothing_to_calibrate_gives_results():
    save_model("g (float[n,32] x) => (float[n,32] y) { y = Neg(x) }")
    found = api.open_engine("model.onnx", quantization="int8").run({"x": X})["y"]
    np.testing.assert_array_equal(found, -X)


def test_a_made_up_calibration_of_the_first_release_is_recognised():
    expected = network()
    assert report("build", OLD / "made_up.engine")["only_for_timing"]
    assert "gives no results" in tinforge("run", OLD / "made_up.engine", *DATA, code=1).stderr
    refit = ["--refit-from", "model.onnx", "-o", "a.engine"]
    built = report("build", OLD / "stripped.engine", *refit)
    assert (built["only_for_timing"], built["share_in_8_bits"]) == (False, 1)
    assert error_of("a.engine", expected) < 0.03


def test_a_large_error_of_the_first_release_is_not_trusted():
    engine = OLD / "large_error.engine"
    expected = wave("model.onnx", 100)
    result = tinforge("build", engine, "--json")
    assert "runs in float32" in result.stderr
    assert json.loads(result.stdout)["precision"] == "fp32"
    assert error_of(engine, expected) < 1e-3
    repaired = report("build", engine, "--guard-inputs", "x.npz")
    assert (repaired["precision"], repaired["widened"]) == ("fp16", ["Sin->y"])
    assert report("build", engine, "--max-error", 1)["share_in_16_bits"] == 1


def test_an_option_that_is_given_replaces_the_files_even_with_its_default_value():
    expected = network()
    api.open_engine(
        "model.onnx",
        precision="fp16",
        quantization="int8",
        calibration_data=[{"x": X}],
        tf32=True,
        optimization_level=0,
        input_shapes={"x": (2, WIDTH)},
        profiles=[{"x": api.ShapeRange(max=(64, WIDTH))}],
        layer_precisions={"a": "fp32"},
        obey_layer_precisions=True,
        knobs={"fold_scales": "off"},
        guard=False,
    ).save("a.engine")

    def settings(**options):
        content = api.open_engine("a.engine", **options).to_bytes()
        text = content[content.index(b'{"findings"') :].decode("latin-1")
        return json.JSONDecoder().raw_decode(text)[0]

    stored = settings()
    defaults = {"precision": "fp32", "quantization": "none", "tf32": False, "knobs": {}}
    defaults |= {"optimization_level": 3, "input_shapes": {}, "profiles": []}
    for name, value in defaults.items():
        found = settings(**{name: value})
        assert stored[name] != value
        assert {key: found[key] for key in defaults} == {
            key: value if key == name else stored[key] for key in defaults
        }
    assert settings(layer_precisions={})["layer_precisions"] == []
    assert not settings(obey_layer_precisions=False)["obeys_layer_precisions"]
    assert not stored["findings"]["errors"]
    assert settings(guard=True)["findings"]["errors"]
    plain = api.open_engine("a.engine", precision="fp32", quantization="none", tf32=False)
    assert relative_error(plain.run({"x": X})["y"], expected) < 1e-5


def test_the_command_line_can_take_back_what_an_engine_file_permits():
    expected = network()
    flags = ["--fp16", "--int8", "--tf32", "--layer-precisions", "a:fp16", *DATA]
    tinforge("build", "model.onnx", *flags, "-o", "a.engine")

    def types(*flags):
        built = report("build", "a.engine", *flags, env={"TINFORGE_PYTHON": sys.executable})
        return built["precision"], built["quantization"], built["tf32"]

    assert types() == ("fp16", "int8", True)
    assert types("--fp32") == ("fp32", "none", False)
    assert types("--fp32", "--fp16") == ("fp16", "none", False)
    assert error_of("a.engine", expected, "--fp32") < 1e-5
    assert report("build", "a.engine", "--precision-constraints", "none")["share_in_8_bits"] == 1
    Path("config.py").write_text("def load_config(config):\n    config['tf32'] = False\n")
    assert types("--trt-config-script", "config.py") == ("fp16", "int8", False)
