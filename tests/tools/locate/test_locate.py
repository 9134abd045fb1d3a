import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import TINFORGE, random_floats, save_model
from planted import save_chain, scaled
from polygraphy_peer import native

MARK_ALL = ["--reference", "--trt-outputs", "mark", "all", "--save-outputs", "golden.json"]


def locate(*arguments):
    return json.loads(native("debug", "locate", *arguments, "--json").stdout)


def bad_layers(found):
    return [layer["sources"] for layer in found["layers"] if layer["bad"]]


@pytest.mark.parametrize("factor", [1.005, -3, np.nan])
def test_a_planted_fault_is_named_among_500_nodes(factor):
    native("run", save_chain("good.onnx", 100), *MARK_ALL)
    native("build", save_chain("bad.onnx", 100, scaled(61, factor)), "-o", "bad.engine")
    found = locate("bad.engine", "--load-outputs", "golden.json")
    culprit = found["culprit"]
    assert bad_layers(found) == [culprit["sources"]] and "MatMul_61" in culprit["sources"]
    assert culprit["tactic"] and culprit["precision"] == "float32" and not culprit["unmeasured"]
    last = found["layers"][-1]
    assert last["own_error"] < 1e-5 and (last["total_error"] or np.inf) > 1e-5
    assert found["remedy"] is None and found["reproducer"]["reproduces"]
    assert {node.name for node in onnx.load("reproducer.onnx").graph.node} <= {
        f"{op}_61" for op in ["MatMul", "Add", "Tanh", "Mul", "Sum"]
    }
    data = ["--load-inputs", "reproducer.inputs.json", "--load-outputs", "reproducer.outputs.json"]
    assert "FAILED" in native("run", "reproducer.onnx", *data, code=1).stdout


@pytest.mark.parametrize("reference", ["--reference", "--onnxrt"])
def test_a_sound_engine_has_no_culprit(reference):
    found = locate(save_chain("good.onnx", 10), reference)
    assert found["passed"] and found["culprit"] is None
    assert all(layer["own_error"] < 1e-5 for layer in found["layers"])
    assert not Path("reproducer.onnx").exists()


def test_an_overflow_in_float16_is_found_and_the_suggested_flags_avoid_it():
    text = """g (float[8,32] x) => (float[8,32] y) {
        [first] a = MatMul(x, w) [bend] b = Tanh(a) [grow] c = MatMul(b, large)
        [square] d = Mul(c, c) [shrink] e = MatMul(d, small) [last] y = MatMul(e, w) }"""
    w = random_floats(32, 32)
    save_model(text, weights={"w": w, "large": 300 * w.T, "small": w / 1e4})
    flags = ["model.onnx", "--fp16", "--no-guard"]
    found = locate(*flags)
    assert not found["passed"] and "square" in found["culprit"]["sources"]
    assert found["culprit"]["precision"] == "float16" and found["reproducer"]["reproduces"]
    native("run", *flags, "--trt", "--reference", code=1)
    assert "--layer-precisions" in found["remedy"]["add"]
    native("run", *flags, "--trt", "--reference", *found["remedy"]["add"])


def test_other_layouts_and_merged_products_are_matched():
    text = """g (float[1,8,6,6] x) => (float[1,36,8] y) {
        [one] a = Conv<pads=[1,1,1,1]>(x, k1) b = Relu(a) [two] c = Conv<pads=[1,1,1,1]>(b, k2)
        d = Relu(c) e = Reshape(d, flat) t = Transpose<perm=[0,2,1]>(e)
        [q] q = MatMul(t, wq) [k] k = MatMul(t, wk) [v] v = MatMul(t, wv)
        u = Transpose<perm=[0,2,1]>(k) s = MatMul(q, u) p = Softmax(s) y = MatMul(p, v) }"""
    weights = {
        name: random_floats(8, 8, 3, 3, seed=len(name) + i) / 8
        for i, name in enumerate(["k1", "k2"])
    }
    weights |= {f"w{name}": random_floats(8, 8, seed=ord(name)) / 3 for name in "qkv"}
    weights["flat"] = np.int64([1, 8, 36])
    native("run", save_model(text, weights=weights), *MARK_ALL)
    assert locate("model.onnx")["culprit"] is None
    for weight, node in [("k1", "one"), ("k2", "two"), ("wk", "k")]:
        save_model(text, weights=weights | {weight: weights[weight] * 2})
        [sources] = bad_layers(locate("model.onnx", "--load-outputs", "golden.json"))
        assert node in sources


def test_the_models_own_nans_are_traced_to_their_layer():
    text = """g (float[4,16] x) => (float[4,16] y) {
        a = MatMul(x, w) b = MatMul(a, w) [root] c = Sqrt(b) d = MatMul(c, w) y = MatMul(d, w) }"""
    save_model(text, weights={"w": random_floats(16, 16)})
    text = native("debug", "locate", "model.onnx", "-o", "small.onnx").stdout
    assert "root" in text.split("Nodes")[1].splitlines()[0] and "the model itself" in text
    assert "Sqrt" in [node.op_type for node in onnx.load("small.onnx").graph.node]
    assert (
        "reads that" in native("debug", "locate", "small.onnx", "-o", "small.onnx", code=1).stderr
    )


def test_random_numbers_are_no_fault_but_hide_none_beside_them():
    text = """g (float[4,16] x) => (float[4,16] y, float[4,16] z) {
        r = RandomNormalLike(x) a = Add(x, r) y = MatMul(a, w) [beside] z = MatMul(x, v) }"""
    w = random_floats(16, 16)
    native("run", save_model(text, weights={"w": w, "v": w.T}), *MARK_ALL)
    found = locate("model.onnx", "--load-outputs", "golden.json")
    assert found["culprit"] is None and found["random_layers"] > 0
    save_model(text, weights={"w": w, "v": 2 * w.T})
    assert bad_layers(locate("model.onnx", "--load-outputs", "golden.json")) == [["beside"]]


def test_a_terminal_shows_the_progress_of_each_stage():
    ours, theirs = os.openpty()
    command = [TINFORGE, "debug", "locate", save_chain("good.onnx", 3)]
    subprocess.run([*command, "--optimization-level=0"], stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    for stage in (b"running the reference", b"measuring"):
        assert len(set(re.findall(stage + rb"[^\r]* (\d+)%", shown))) > 2


def test_onnx_runtime_gets_the_threads_that_are_asked_for(monkeypatch):
    Path("sitecustomize.py").write_text(
        "import onnxruntime as o\n"
        "real = o.InferenceSession\n"
        "def spy(model, options, *more, **named):\n"
        "    open('threads', 'w').write(str(options.intra_op_num_threads))\n"
        "    return real(model, options, *more, **named)\n"
        "o.InferenceSession = spy\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert locate(save_chain("good.onnx", 2), "--onnxrt", "--threads", 3)["passed"]
    assert Path("threads").read_text() == "3"
