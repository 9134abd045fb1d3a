"""Command lines that Polygraphy accepts, and Tinforge's own dialect mostly does not."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import dense_model, random_floats, report, save_model
from onnx_tools import names, ops, run_onnx, shape
from polygraphy_peer import load_results, native, ours, real

OPEN = "g (float[1,2,h,w] x) => (float[1,2,h,w] y) { y = Neg(x) }"
FORKS = """g (float[1] a, float[1] b) => (float[1] y, float[1] z) {
    [left] p = Neg(a) [right] q = Neg(b) [sum] s = Add(p, q) [one] y = Relu(s) [two] z = Exp(s) }"""


@pytest.mark.parametrize("command", [ours, native])
def test_folders_are_made_for_outputs(command):
    files = {"--save-outputs": "a/b/o.json", "--log-file": "c/log", "--save-engine": "d/m.engine"}
    command("run", save_model(OPEN), "--trt", *[word for pair in files.items() for word in pair])
    assert all(Path(path).is_file() for path in files.values())
    dense_model()
    command("convert", "model.onnx", "-o", "e/new.onnx", "--save-external-data")
    assert names(onnx.load("e/new.onnx").graph.initializer) == ["w"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--input-shapes", "x:[1,2,-1,4]"],
        ["--input-shapes", "x:[1,2,rows,4]"],
        ["--input-shapes", "x:[1,3,4,4]"],
        ["--input-shapes", "other:[1]", "--val-range", "other:[5,6]"],
        ["--input-shapes", "*:[1,2,3,4]"],
    ],
    ids=" ".join,
)
def test_shapes_and_ranges_that_do_not_suit_give_polygraphys_inputs(flags):
    command = ["run", save_model(OPEN), "--onnxrt", *flags, "--save-outputs"]
    assert real(*command, "real.json")
    ours(*command, "ours.json")
    np.testing.assert_equal(load_results("ours.json"), load_results("real.json"))


def test_an_engine_takes_an_open_size_as_1():
    command = ["run", save_model(OPEN), "--trt", "--input-shapes", "x:[1,2,-1,4]", "other:[3]"]
    text = ours(*command).stdout
    assert "shape=(1, 2, 1, 4)" in text and "no input 'other'" in text
    native(*command, code=2)


def test_loaded_inputs_are_matched_by_position():
    save_model("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    given = [{"z": np.full(2, 5, "f4"), "k": np.ones(2, "f4")}]
    pytest.importorskip("polygraphy.comparator")
    pytest.importorskip("polygraphy.json").save_json(given, "given.json")
    command = ["run", "model.onnx", "--trt", "--load-inputs", "given.json"]
    assert "[W]" in ours(*command, "--save-outputs", "o.json").stdout
    assert load_results("o.json")[0][0]["y"].tolist() == [4, 4]
    native(*command, code=1)


def test_a_run_of_nothing_passes():
    command = ["run", save_model(OPEN), "--trt", "--pluginref", "--iterations", 0]
    assert "Passed: 0/0" in ours(*command, "--save-outputs", "o.json", "--report", "r.html").stdout
    assert load_results("o.json") == [[], []]
    native(*command, code=2)
    assert "nothing is run" in ours("run").stdout


def test_tensorflows_flags_are_passed_over_for_an_onnx_model():
    command = ["convert", save_model(OPEN), "-o", "new.onnx", "--opset", 11]
    assert "--opset needs a TensorFlow model" in ours(*command).stdout
    assert onnx.load("new.onnx").opset_import[0].version == 20
    native(*command, code=1)


def test_fp16_outranks_bf16():
    ours("convert", save_model(OPEN), "--fp16", "--bf16", "-o", "m.engine")
    assert "Precision: fp16" in native("inspect", "model", "m.engine").stdout


def test_a_calibration_cache_from_generated_inputs_is_written_and_never_trusted():
    dense_model()
    ours("run", "model.onnx", "--trt", "--int8", "--calibration-cache", "ranges")
    assert Path("ranges").read_text().startswith("TRT-") and "\nx: " in Path("ranges").read_text()
    # Its ranges end at 1, and these inputs would be cut off there.
    np.savez("wide.npz", x=100 * random_floats(8, 64))
    flags = ["--int8", "--calibration-cache", "ranges", "--load-inputs", "wide.npz", "--no-guard"]
    assert report("run", "model.onnx", "--trt", "--reference", *flags)["passed"]
    assert "made-up" not in Path("ranges").read_text()


def test_extract_goes_without_inference_or_fixes_shapes_by_a_run():
    save_model("g (float[n,3] x, float[1] u) => (float[n,3] y) { h = Exp(x) y = Add(h, u) }")
    cut = ["surgeon", "extract", "model.onnx", "-o", "part.onnx", "--outputs", "h:auto"]
    ours(*cut, "--no-shape-inference")
    assert ops(onnx.load("part.onnx")) == ["Exp"]
    ours(*cut, "--force-fallback-shape-inference", "--model-input-shapes", "x:[5,3]")
    assert [shape(port) for port in onnx.load("part.onnx").graph.input] == [[5, 3], [1]]


@pytest.mark.parametrize("mode", ["linear", "bisect"])
@pytest.mark.parametrize("culprit", ["first", "second", "last", ""])
def test_reduce_leaves_one_node_among_constants(mode, culprit):
    save_model("""g (float[1] x) => (float[1] y) { c = Constant<value=float[1] {2}>()
        [first] a = Neg(c) [second] b = Add(a, c) [last] y = Add(b, x) }""")
    check = ["sh", "-c", f"! grep -q '{culprit}' polygraphy_debug.onnx"]
    ours("debug", "reduce", "model.onnx", "-o", "bad.onnx", f"--mode={mode}", "--check", *check)
    [node] = onnx.load("bad.onnx").graph.node
    assert culprit in node.name


def test_reduce_keeps_all_outputs_if_it_may_not_reduce_them():
    flags = ["-o", "bad.onnx", "--no-reduce-outputs", "--mode=linear", "--check", "false"]
    ours("debug", "reduce", save_model(FORKS), *flags)
    assert names(onnx.load("bad.onnx").graph.node) == ["one", "two"]


def test_worst_first_takes_the_results_of_a_single_node():
    ours("run", save_model(OPEN), "--pluginref", "--save-outputs", "golden.json")
    flags = ["--fp16", "--golden", "golden.json", "--atol", 1e-2]
    assert "acceptable" in ours("precision", "worst-first", "model.onnx", *flags).stdout


def test_inputs_of_no_declared_rank_are_sharded():
    save_model("""g (float[] q, float[] k, float[] v) => (float[] y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }""")
    layer = {
        "q": "q",
        "gather_kv": True,
        "gather_q": False,
        "polygraphy_class": "AttentionLayerHint",
    }
    port = {"seq_len_idx": 0, "rank": None, "polygraphy_class": "ShardTensor"}
    hints = {
        "parallelism": "CP",
        "group_size": 0,
        "root": 0,
        "groups": [],
        "attention_layers": [layer],
        "inputs": [{"name": name, **port} for name in "qkv"],
        "outputs": [{"name": "y", **port}],
        "k_seq_len_idx": 0,
        "v_seq_len_idx": 0,
        "kv_rank": None,
        "reduce_scatter_reduce_op": "max",
        "polygraphy_class": "ShardHints",
    }
    Path("hints.json").write_text(json.dumps(hints))
    text = ours("multi-device", "shard", "model.onnx", "-s", "hints.json", "-o", "new.onnx").stdout
    assert "declares no shape" in text and "Added 3 reduce-scatters and 3 all-gathers" in text


def test_a_size_that_depends_on_data_is_listed_and_bounded():
    save_model("""g (int64 n) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
        limit = Abs(n) y = Range(zero, limit, one) }""")
    assert "[limit]" in ours("inspect", "model", "model.onnx", "--list-unbounded-dds").stdout
    bound = ["--set-unbounded-dds-upper-bound", 4]
    ours("surgeon", "sanitize", "model.onnx", "-o", "new.onnx", *bound)
    assert [len(run_onnx("new.onnx", n=np.array(n))["y"]) for n in (3, 9)] == [3, 4]
