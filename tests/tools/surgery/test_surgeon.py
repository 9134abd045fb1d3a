import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import failure, random_floats, save_model, tinforge
from onnx_tools import (
    NO_PYTHON,
    PYTHON,
    assert_layers,
    edited,
    layers_model,
    names,
    ops,
    run_onnx,
    shape,
    weights,
)

X = random_floats(3, 32)


@pytest.mark.parametrize(
    "cut", [("r:auto:auto", "t:auto"), ("r:[batch,32]:float32", "t:float32"), ("r,3x32,auto", "t")]
)
def test_extract_keeps_what_lies_between(cut):
    _, w = layers_model()
    model = edited("extract", "--inputs", cut[0], "--outputs", cut[1])
    assert names(model.graph.node) == ["second", "tanh"]
    assert list(weights(model)) == ["w"]
    np.testing.assert_allclose(run_onnx("new.onnx", r=X)["t"], np.tanh(X @ w), atol=1e-5)


def test_extract_keeps_an_input_that_is_still_needed():
    layers_model()
    result = tinforge(
        "surgeon", "extract", "model.onnx", "-o", "new.onnx", "--inputs", "t:auto:auto"
    )
    assert "also need the input 'x'" in result.stderr
    np.testing.assert_array_equal(run_onnx("new.onnx", t=X, x=X)["y"], 2 * X)


def test_extract_cuts_one_result_of_a_node_and_sees_into_branches():
    save_model("""g (float[4] x, bool c) => (float[2] y) { a, b = Split<num_outputs=2>(x)
        y = If(c) <then_branch = t () => (float[2] o) { o = Add(a, b) },
                   else_branch = e () => (float[2] o) { o = Neg(b) }> }""")
    edited("extract", "--inputs", "a:auto:auto", "x:auto:auto", "c:auto:auto")
    x, a = np.arange(4, dtype="f"), np.full(2, 10, "f")
    assert run_onnx("new.onnx", x=x, a=a, c=np.array(True))["y"].tolist() == [12, 13]


@pytest.mark.parametrize("python", [PYTHON, NO_PYTHON])
def test_extract_runs_the_model_for_what_inference_cannot_tell(python):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>
        g (float[n,4] x) => (float[n,4] y) { a = com.microsoft.FastGelu(x) y = Neg(a) }""")
    onnx.save(model, "model.onnx")
    model = edited("extract", "--inputs", "a:auto:auto", "--model-inputs", "x:[5,4]", env=python)
    assert shape(model.graph.input[0]) == [5, 4]
    assert ops(model) == ["Neg"]


def test_extract_names_a_missing_tensor():
    layers_model()
    command = ["surgeon", "extract", "model.onnx", "-o", "new.onnx"]
    assert "no tensor named 'nope'" in failure(*command, "--outputs", "nope:auto")
    assert "not a shape" in failure(*command, "--inputs", "r:[1.5]:auto", code=2)
    assert not Path("new.onnx").exists()


def test_insert_replaces_the_producers():
    v, _ = layers_model()
    flags = ["--op", "LeakyRelu", "--name", "leak", "--attrs", "alpha=0.5"]
    model = edited("insert", *flags, "--inputs", "p", "--outputs", "q")
    assert names(model.graph.node) == ["first", "leak", "tanh", "add"]
    p = X @ v
    expected = np.tanh(np.where(p > 0, p, p / 2)) + X
    np.testing.assert_allclose(run_onnx("new.onnx", x=X)["y"], expected, atol=1e-4)


def test_insert_splices_after_an_input_and_an_output():
    save_model("g (float[2,3] x) => (float[2,3] y) { a = Relu(x) y = Add(a, x) }")
    x = random_floats(2, 3)
    edited("insert", "--op", "Neg", "--inputs", "x", "--outputs", "x")
    np.testing.assert_array_equal(run_onnx("new.onnx", x=x)["y"], np.maximum(-x, 0) - x)
    edited(
        "insert", "--op", "Transpose", "--attrs", "perm=[1,0]", "--inputs", "y", "--outputs", "y"
    )
    np.testing.assert_array_equal(run_onnx("new.onnx", x=x)["y"], (np.maximum(x, 0) + x).T)


def test_insert_keeps_the_names_of_outputs():
    text = "g (float[3] x) => (float[3] a, float[3] y, float[3] w) { a = Relu(x) y = Add(a, w) }"
    x, w = np.float32([-1, 2, 3]), np.float32([10, 20, 30])
    save_model(text, weights={"w": w})
    for name, a, last in [("a", -np.maximum(x, 0), w), ("w", np.maximum(x, 0), -w)]:
        model = edited("insert", "--op", "Neg", "--inputs", name, "--outputs", name)
        assert names(model.graph.output) == ["a", "y", "w"]
        np.testing.assert_equal(run_onnx("new.onnx", x=x), {"a": a, "y": a + last, "w": last})
    save_model("g (float[3] x) => (float[3] x) {}")
    flags = ["-o", "new.onnx", "--op", "Neg", "--inputs", "x", "--outputs", "x"]
    assert "both an input and an output" in failure("surgeon", "insert", "model.onnx", *flags)


def test_insert_reads_attributes_of_each_kind():
    layers_model()
    given = ["i=-1", "f=1.0", "s=edge", "q='1'", "is=[1, 2]", "fs=[1,2.5]", "ss=[a,'b']"]
    ends = ["--inputs", "p", "--outputs", "r"]
    tinforge(
        "surgeon",
        "insert",
        "model.onnx",
        "-o",
        "new.onnx",
        "--op",
        "Mine",
        *ends,
        "--attrs",
        *given,
    )
    found = [
        onnx.helper.get_attribute_value(one)
        for one in onnx.load("new.onnx").graph.node[1].attribute
    ]
    assert repr(found) == repr([-1, 1.0, b"edge", b"1", [1, 2], [1.0, 2.5], [b"a", b"b"]])


def test_insert_refuses_a_cycle():
    layers_model()
    flags = ["--op", "Neg", "--inputs", "t", "--outputs", "r"]
    assert "cycle" in failure("surgeon", "insert", "model.onnx", "-o", "new.onnx", *flags)


RESHAPING = """g (float[batch,2,3] x) => (float[batch,6] y) {
    zero = Constant<value_ints=[0]>() one = Constant<value=int64[1]{1}>()
    two = Add(one, one) sizes = Shape(x) n = Gather(sizes, zero) a = Gather(sizes, one)
    b = Gather(sizes, two) ab = Mul(a, b) flat = Concat<axis=0>(n, ab) y = Reshape(x, flat) }"""


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ([], ["Shape", "Gather", "Concat", "Reshape"]),
        (["--override-input-shapes", "x:[4,2,3]"], ["Reshape"]),
        (["--no-fold-shapes"], ["Shape", "Gather", "Gather", "Gather", "Mul", "Concat", "Reshape"]),
    ],
)
def test_sanitize_folds_the_sizes_that_are_fixed(flags, left):
    save_model(RESHAPING)
    model = edited("sanitize", "--fold-constants", *flags)
    assert ops(model) == left
    assert shape(model.graph.output[0]) == [4 if left == ["Reshape"] else "batch", 6]
    x = random_floats(4, 2, 3)
    np.testing.assert_array_equal(run_onnx("new.onnx", x=x)["y"], x.reshape(4, 6))


def test_sanitize_does_not_fold_a_stale_declared_shape():
    save_model("g (float[n] x) => (int64[1] y) <float[1] a> { a = Relu(x) y = Shape(a) }")
    tinforge("surgeon", "sanitize", "model.onnx", "-o", "new.onnx", "--fold-constants")
    assert ops(onnx.load("new.onnx")) == ["Relu", "Shape"]


def test_sanitize_inlines_branches_with_like_names():
    branches = """<then_branch = t () => (float[2] o) {{ k = Add(w, w) o = Mul({0}, k) }},
                   else_branch = e () => (float[2] o) {{ o = Neg({0}) }}>"""
    text = f"""g (float[2] x, bool c) => (float[2] y) {{ yes = Constant<value=bool{{1}}>()
        a = If(yes) {branches.format("x")} b = If(yes) {branches.format("a")}
        y = If(c) {branches.format("b")} }}"""
    save_model(text, weights={"w": np.array([1, 2], "f")})
    model = edited("sanitize", "--fold-constants")
    assert ops(model).count("If") == 1
    assert "Add" not in onnx.printer.to_text(model)
    assert run_onnx("new.onnx", x=np.ones(2, "f"), c=np.array(True))["y"].tolist() == [8, 64]


def test_sanitize_keeps_random_numbers_quantisation_and_large_results():
    text = """g (float[64,64] x) => (float[64,64] y, float[2] r, float[2] d, float[2] k) {
        big = Expand(s, sizes) y = Add(x, big) r = RandomNormal<shape=[2]>()
        d = DequantizeLinear(q, s) k = Cast<to=1>(q) }"""
    given = {"s": np.array(0.5, "f"), "sizes": np.array([64, 64]), "q": np.array([2, 4], "int8")}
    save_model(text, weights=given)
    kept = ["Add", "RandomNormal", "DequantizeLinear", "Constant"]
    assert ops(edited("sanitize", "--fold-constants")) == kept
    assert ops(edited("sanitize", "--fold-constants", "--fold-size-threshold", "8K")) == [
        "Expand",
        *kept,
    ]
    assert run_onnx("new.onnx", x=np.zeros((64, 64), "f"))["k"].tolist() == [2, 4]


def test_sanitize_sorts_cleans_and_marks_outputs():
    save_model("g (float[2] x) => (float[2] y) { y = Neg(a) dead = Abs(x) a = Relu(x) }")
    assert ops(edited("sanitize", "--toposort", "--no-shape-inference")) == ["Abs", "Relu", "Neg"]
    assert ops(edited("sanitize", "--cleanup")) == ["Relu", "Neg"]
    edited("sanitize", "--outputs", "mark", "all", "--exclude-outputs", "dead")
    found = run_onnx("new.onnx", x=np.array([-1, 2], "f"))
    assert {name: value.tolist() for name, value in found.items()} == {"a": [0, 2], "y": [0, -2]}


def test_prune_zeroes_the_smallest_along_the_summed_axis():
    text = """g (float[1,8,3,3] x, float[2,8] a) => (float[1,5,3,3] y, float[2,5] z, float[2,5] u,
        float[2,3] odd) { y = Conv(x, c) z = Gemm<transB=1>(a, g) tt = Transpose(t)
        u = MatMul(a, tt) odd = MatMul(u, five) }"""
    shapes = {"c": (5, 8, 1, 1), "g": (5, 8), "t": (5, 8), "five": (5, 3)}
    given = {name: random_floats(*sizes, seed=len(name)) for name, sizes in shapes.items()}
    save_model(text, weights=given)
    assert "non-sparse tensor: c" in tinforge("inspect", "sparsity", "model.onnx").stdout
    found = weights(edited("prune"))
    np.testing.assert_array_equal(found.pop("five"), given["five"])
    for name, weight in found.items():
        fours = given[name].reshape(-1, 4)
        expected = np.where(np.abs(fours).argsort().argsort() >= 2, fours, 0)
        np.testing.assert_array_equal(weight.reshape(-1, 4), expected)
    a = random_floats(2, 8)
    z = run_onnx("new.onnx", x=random_floats(1, 8, 3, 3), a=a)["z"]
    np.testing.assert_allclose(z, a @ found["g"].T, atol=1e-5)
    assert tinforge("inspect", "sparsity", "new.onnx").stdout.count("Found sparse tensor") == 3


@pytest.mark.parametrize("listed", [b"v\n", b"\xef\xbb\xbf\r\n v \r\n\r\n", "v".encode("utf-16")])
def test_weights_are_stripped_and_reconstructed(listed):
    layers_model()
    pruned = weights(edited("prune", target="pruned.onnx"))
    Path("keep.txt").write_bytes(listed)
    tinforge(
        "surgeon", "weight-strip", "pruned.onnx", "-o", "bare.onnx", "--exclude-list", "keep.txt"
    )
    kept, bare = onnx.load("bare.onnx").graph.initializer
    assert (kept.doc_string, bare.doc_string) == ("", "TRT_WEIGHTLESS/SPARSE_2_4")
    assert (bare.raw_data, bare.dims) == (b"", [32, 32])
    filled = weights(edited("weight-reconstruct", source="bare.onnx"))
    np.testing.assert_array_equal(filled["v"], pruned["v"])
    assert ((filled["w"].reshape(8, 4, 32) == 0).sum(axis=1) == 2).all()
    assert_layers("new.onnx", filled["v"], filled["w"], tolerance=1e-3)


def test_operate_applies_the_edited_outline():
    v, w = layers_model()
    tinforge("surgeon", "prepare", "model.onnx", "-o", "graph.json")
    outline = json.loads(Path("graph.json").read_text())
    assert outline["graph_inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 32]}]
    assert edited("operate", "-c", "graph.json") == onnx.load("model.onnx")
    outline["nodes"][1]["op"] = "Abs"
    outline["nodes"][4]["inputs"] = ["n", "x"]
    outline["nodes"][3] = {"op": "Neg", "inputs": ["q"], "outputs": ["n"]}
    outline["nodes"].reverse()
    Path("graph.json").write_text(json.dumps(outline, indent=1), "utf-8-sig", newline="\r\n")
    assert ops(edited("operate", "-c", "graph.json")) == ["MatMul", "Abs", "MatMul", "Neg", "Add"]
    np.testing.assert_allclose(run_onnx("new.onnx", x=X)["y"], X - np.abs(X @ v) @ w, atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"id": 2', '"id": 9', "nodes[2]: 9 is not the id"),
        ('"op": "Relu"', '"opp": "Relu"', "nodes[1]: the key 'opp' is not known"),
        ('"float32"', '"flot32"', 'graph_inputs[0]: "flot32" is not an element type'),
        ('"w"', '"gone"', "'gone' is read, but is not"),
        ('"id": 2,', '"id": 2', "line"),
    ],
)
def test_operate_names_the_place_of_a_mistake(old, new, cause):
    layers_model()
    Path("graph.json").write_text(
        tinforge("surgeon", "prepare", "model.onnx").stdout.replace(old, new)
    )
    assert cause in failure(
        "surgeon", "operate", "model.onnx", "-c", "graph.json", "-o", "new.onnx"
    )


def test_sanitize_keeps_a_very_old_model_valid():
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 7]>
        g (float[1] x, bool[2] b = {1, 0}) => (float[1] y, bool[2] n) { y = Neg(x) n = Not(b) }""")
    onnx.save(model, "model.onnx")
    assert ops(edited("sanitize", "--fold-constants")) == ["Neg"]
    assert run_onnx("new.onnx", x=np.ones(1, "f"))["n"].tolist() == [False, True]


@pytest.mark.parametrize("size, declared", [("'rows'", "rows"), ("rows", "rows"), ("-1", 0)])
def test_sanitize_opens_a_fixed_size(size, declared):
    save_model("g (float[1,2] x) => (float[1,2] y) { h = Abs(x) y = Neg(h) }")
    model = edited("sanitize", "--override-input-shapes", f"x:[{size},2]", "--fold-constants")
    assert shape(model.graph.input[0]) == [declared, 2]
    x = random_floats(5, 2)
    np.testing.assert_array_equal(run_onnx("new.onnx", x=x)["y"], -abs(x))
