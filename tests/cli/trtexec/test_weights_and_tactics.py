"""Refitting, stripped engines, weight streaming, timing caches and tactic replay."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from dialect import layered_model, quick, read_json, run_raw
from harness import dense_model, failure, outputs, random_floats, report, save_model, tinforge
from safetensors.numpy import save_file

import tinforge as library

X = {"x": random_floats(1, 16, 16, 16)}


def assert_same(found, expected):
    np.testing.assert_array_equal(found["y"], expected["y"])


@pytest.fixture
def fresh():
    """Builds old.engine, saves new weights in two forms, and gives a fresh build's outputs."""
    layered_model("old.onnx")
    tinforge("build", "old.onnx", "-o", "old.engine")
    save_file(layered_model("new.onnx", seed=1), "new.safetensors")
    return outputs("new.onnx", X, "--load-tactics", saved_tactics("old.engine"))


def saved_tactics(model, *flags):
    tinforge("build", model, "--save-tactics", "tactics.json", *flags)
    return "tactics.json"


@pytest.mark.parametrize("weights", ["new.onnx", "new.safetensors"])
def test_a_refit_times_nothing_and_equals_a_fresh_build(fresh, weights):
    built = report("build", "old.engine", "--refit-from", weights, "-o", "new.engine", "--no-cache")
    assert built["timed_layers"] == 0
    assert_same(outputs("new.engine", X), fresh)
    assert_same(library.open_engine("old.engine", weights=weights).run(X), fresh)


def test_a_stripped_engine_runs_only_once_it_is_refitted(fresh):
    quick("--onnx=old.onnx", "--noTF32", "--stripWeights", "--saveEngine=bare.engine")
    tinforge("build", "old.engine", "--strip-weights", "-o", "bare2.engine")
    for path in ["bare.engine", "bare2.engine"]:
        saved = Path("old.engine").stat().st_size - Path(path).stat().st_size
        assert saved > 0.9 * Path("old.onnx").stat().st_size
        assert "without its weights" in failure("run", path)
    found = run_raw(X, "--loadEngine=bare.engine", "--refit", "--refitFromOnnx=new.onnx")
    np.testing.assert_allclose(found["y"], fresh["y"], rtol=1e-3, atol=1e-3)
    save_file({"a": random_floats(16, 32)}, "some.safetensors")
    assert "'b', 'k', 'p'" in failure("run", "bare.engine", "--refit-from", "some.safetensors")
    log = quick("--onnx=old.onnx", "--refit", "--timeRefit", "--dumpRefit").stdout
    assert "Engine refitted in" in log and "Refittable weight: k float32[16,16,3,3]" in log


def test_a_graph_in_code_is_refitted_by_name():
    def define(g):
        g.output("y", g.input("x", "float32", (3,)) * g.weights("old.safetensors")["w"])

    save_file({"w": np.float32([1, 1, 1])}, "old.safetensors")
    save_file({"w": np.float32([1, 2, 3]), "unused": np.float32([0])}, "new.safetensors")
    library.open_engine(define).save("code.engine")
    tinforge("build", "code.engine", "--strip-weights", "-o", "bare.engine")
    found = outputs("bare.engine", {"x": np.float32([2, 2, 2])}, "--refit-from", "new.safetensors")
    assert found["y"].tolist() == [2, 4, 6]


def test_weights_that_do_not_fit_are_refused():
    dense_model()
    save_file({"w": random_floats(64, 32)}, "shape.safetensors")
    save_file({"W": random_floats(64, 64)}, "name.safetensors")
    text = "g (float[batch,64] x) => (float[batch,64] y) { p = MatMul(x, w) y = Tanh(p) }"
    save_model(text, "other.onnx", {"w": random_floats(64, 64)})
    for path, message in [
        ("shape.safetensors", "float32[64,32], but the engine needs float32[64,64]"),
        ("name.safetensors", "no weight 'W'; did you mean 'w'"),
        ("other.onnx", "'y = Tanh(p)' where the engine's model has 'y = Relu(p)'"),
    ]:
        assert message in failure("run", "model.onnx", "--refit-from", path)


def test_streamed_weights_stay_in_their_budget_and_change_no_output():
    layer = 128 * 128 * 4
    weights = {f"w{i}": random_floats(128, 128, seed=i) / 11 for i in range(8)}
    body = " ".join(f"p{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(p{i})" for i in range(8))
    save_model(f"g (float[n,128] t0) => (float[n,128] y) {{ {body} y = Neg(t8) }}", weights=weights)
    tinforge("build", "model.onnx", "-o", "m.engine")
    x = {"t0": random_floats(5, 128)}
    for budget in ["25%", "0"]:
        streamed = outputs("m.engine", x, "--weight-streaming-budget", budget)
        assert_same(streamed, outputs("m.engine", x))
    log = quick("--loadEngine=m.engine", "--weightStreamingBudget=25%", "--streams=2", "--threads")
    sizes = re.findall(r"(\d+) bytes", re.search("Weight streaming: .*", log.stdout)[0])
    assert list(map(int, sizes)) == [2 * layer, 6 * layer, layer]


def test_weights_inside_a_loop_are_streamed_too():
    text = """g (float[2,64] x) => (float[2,64] y) <int64 trips = {3}, bool on = {1}> {
        y = Loop(trips, on, x)
        <body = b (int64 i, bool c, float[2,64] v) => (bool d, float[2,64] u) {
            d = Identity(c)
            u = MatMul(v, w)
        }>
    }"""
    weight, x = random_floats(64, 64) / 8, random_floats(2, 64)
    save_model(text, weights={"w": weight})
    found = outputs("model.onnx", {"x": x}, "--weight-streaming-budget", "0%")["y"]
    np.testing.assert_allclose(found, x @ weight @ weight @ weight, atol=1e-4)


def test_a_replayed_build_is_the_same_file():
    layered_model()
    level = ["--optimization-level", 5]
    saved_tactics("model.onnx", *level, "-o", "first.engine")
    replay = ["build", "model.onnx", *level, "--load-tactics", "tactics.json"]
    assert report(*replay, "-o", "second.engine")["timed_layers"] == 0
    assert Path("first.engine").read_bytes() == Path("second.engine").read_bytes()

    content = read_json("tactics.json")
    next(iter(content["replay"].values()))["tactic"] = 7
    Path("tactics.json").write_text(json.dumps(content))
    assert "the tactic 7" in failure(*replay)
    content["replay"].clear()
    Path("tactics.json").write_text(json.dumps(content))
    assert "no tactic for the layer" in failure(*replay)


def test_a_replay_dictates_tactics_and_leaves_the_cache_alone():
    layered_model()
    tactics = []
    for side in ["avoid", "prefer"]:
        saved_tactics("model.onnx", "--knobs", f"libraries={side}", "--no-cache")
        wanted = read_json("tactics.json")
        saved_tactics("model.onnx", "--load-tactics", "tactics.json")
        assert read_json("tactics.json") == wanted and not Path("cache").exists()
        tactics.append(wanted)
    assert tactics[0] != tactics[1]


def test_a_timing_cache_spares_the_timing_and_replaces_no_other_file():
    layered_model()
    build = ["--onnx=model.onnx", "--noTF32", "--timingCacheFile=t.cache", "--skipInference"]
    assert "has no entry" in quick(*build, "--errorOnTimingCacheMiss", code=1).stderr
    quick(*build, "--saveEngine=first.engine")
    quick(*build, "--errorOnTimingCacheMiss", "--saveEngine=second.engine")
    assert Path("first.engine").read_bytes() == Path("second.engine").read_bytes()
    assert (
        report("build", "model.onnx", "--no-cache", "--load-timing-cache", "t.cache")[
            "timed_layers"
        ]
        == 0
    )

    Path("t.cache").write_bytes(b"TensorRT's own")
    assert "not a timing cache" in quick(*build).stderr
    assert Path("t.cache").read_bytes() == b"TensorRT's own"


def test_knobs_change_the_layers_and_not_the_results():
    text = """g (float[1,2,256,16] q, float[256,256] mask, float[4,3,32] x, float[1,1048576] z)
            => (float[1,2,256,16] y, float[4,3,32] g, float[1,1] total) {
        k = Transpose<perm=[0,1,3,2]>(q) s = MatMul(q, k) m = Add(s, mask) p = Softmax(m)
        y = MatMul(p, q)
        h = MatMul(x, w) a = Div(h, root) e = Erf(a) f = Add(e, one) t = Mul(h, f) g = Mul(t, half)
        total = ReduceSum(z)
    }"""
    scalars = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    save_model(text, weights={"w": random_floats(32, 32), **scalars})
    knobs = [
        "fuse_attention",
        "skip_masked_tiles",
        "recover_gelu",
        "flatten_products",
        "split_reductions",
    ]
    routes = " ".join(f"{knob}=[on|off]" for knob in knobs)
    found = report("tune", "model.onnx", "--routes", routes, "--duration", 0, "--time-limit", 100)
    assert [trial["error_message"] for trial in found["trials"][:6]] == [""] * 6
    assert len({trial["engine"] for trial in found["trials"][:6]}) == 6


def test_a_tensor_that_only_the_index_has_is_a_warning():
    save_file({"w": dense_model()}, "1.safetensors")
    index = {"weight_map": {"w": "1.safetensors", "lost": "1.safetensors"}}
    Path("m.index.json").write_text(json.dumps(index))
    log = tinforge("build", "model.onnx", "--refit-from", "m.index.json").stderr
    assert "'1.safetensors' lacks the tensor 'lost'" in log
