"""What a plugin's op may do, in ONNX models and in graphs in code."""

import sys

import numpy as np
import onnx
import pytest
from harness import outputs, random_floats, report, save_model
from harness import tinforge as command
from plugin_tools import OPS, output_of

import tinforge

W = random_floats(16, seed=1)
M = random_floats(16, 16, seed=2) / 4
DEVICES = pytest.mark.parametrize("device", [None, "reference"])


def engine_of(text, weights=None, **options):
    return tinforge.open_engine(save_model(text, weights=weights), plugins=OPS, **options)


def close(found, expected, tolerance=1e-4):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def sandwich():
    text = """g (float[n,16] x) => (float[n,16] y, float[n] s) {
        p = MatMul(x, m) [weigh] e, q, s, c = my.Weigh(p, w) y = MatMul(q, m) }"""
    return save_model(text, weights={"w": W, "m": M})


def assert_sandwich(found, x, tolerance=1e-4):
    close(found["y"], (x @ M * W) @ M, tolerance)
    close(found["s"], x @ M @ W, tolerance)


@DEVICES
def test_every_output_can_be_the_graphs_at_any_size(device):
    text = """g (float[n,16] x) => (float[0] e, float[n,16] y, float[n] s, int64 c, float[n] t) {
        e, y, s, c = my.Weigh(x, w) t = Identity(s) }"""
    engine = engine_of(text, {"w": W}, device=device)
    for rows in [3, 0, 300, 3]:
        x = random_floats(rows, 16)
        found = engine.run({"x": x})
        assert found["e"].shape == (0,) and found["c"] == rows
        close(found["y"], x * W)
        close(found["s"], x @ W)
        close(found["t"], x @ W)


@DEVICES
def test_inputs_may_be_views_or_constants_and_outputs_unused(device):
    text = """g (float[16,n] x) => (float[n] y, float[16] z) {
        t = Transpose(x) ones = Expand(one, sixteen) e, p, s = my.Weigh(t, ones) y = Neg(s)
        mt = Transpose(m) "", "", k = Weigh(mt, w) z = Relu(k) }"""
    weights = {"w": W, "m": M, "one": np.ones(1, np.float32), "sixteen": np.array([16])}
    x = random_floats(16, 5)
    found = engine_of(text, weights, device=device).run({"x": x})
    close(found["y"], -x.sum(0))
    close(found["z"], np.maximum(M.T @ W, 0))


@DEVICES
def test_it_runs_inside_branches_loops_and_functions(device):
    text = """g (float[n,16] x, bool go, int64 trips) => (float[n,16] y, float[?,n] sums) {
        b = If(go) <then_branch = t () => (float[n,16] r) { r = my.Wrapped(x, w) },
                    else_branch = f () => (float[n,16] r) { r = Neg(x) }>
        y, sums = Loop(trips, , b) <body = l (int64 i, bool c, float[n,16] a)
            => (bool d, float[n,16] p, float[n] s) { d = Identity(c) e, p, s = my.Weigh(a, w) }> }
        <domain: "my", opset_import: ["my": 1]> Wrapped (a, b) => (p) { e, p = my.Weigh(a, b) }"""
    engine = engine_of(text, {"w": W}, device=device)
    x = random_floats(2, 16)
    for go, start in [(True, x * W), (False, -x)]:
        found = engine.run({"x": x, "go": np.array(go), "trips": np.array(3)})
        close(found["y"], start * W**3)
        close(found["sums"], [start @ W**power for power in [1, 2, 3]])


def test_a_shape_rule_computes_with_sizes_that_runs_or_data_decide():
    text = """g (float[n] x) => (int32[?,?] y, int32[?,?] z, int32[?,?] fixed) {
        y = my.Count(x) found = NonZero(x) t = Transpose(found)
        z = my.Count(t) fixed = my.Count(w) }"""
    engine = engine_of(text, {"w": W[:5]})
    for length, left in [(1, 3), (5, 3), (7, 4), (12, 0)]:
        found = engine.run({"x": np.arange(length, dtype=np.float32)})
        close(found["y"], np.arange(2 * left).reshape(2, left))
        assert found["z"].shape == (2, min(max((3 * length - 2) // 2, 4), 12) - length + 1)
        assert found["fixed"].shape == (1, 3)
    with pytest.raises(tinforge.InputError, match="the size of a plugin's output"):
        engine.run({"x": np.ones(13, np.float32)})


def test_a_shape_rule_refuses_at_the_build_or_at_the_run():
    text = "g (float[{}] x, float[{}] w) => (float[?] s) {{ [mine] e, p, s = my.Weigh(x, w) }}"
    with pytest.raises(tinforge.ModelError, match=r"'mine'.*x must be a matrix"):
        engine_of(text.format("4", "4"))
    with pytest.raises(tinforge.ModelError, match=r"'mine'.*the columns and the weights"):
        engine_of(text.format("2,4", "3"))
    with pytest.raises(tinforge.InputError, match=r"'w' has shape \[1\]"):
        engine_of(text.format("2,a", "b")).run({"x": random_floats(2, 4), "w": W[:1]})


@pytest.mark.parametrize(
    "node, message",
    [
        ("y = my.Weigh(x)", "too few inputs"),
        ("y = my.Weigh(x, , x)", "input 1"),
        ("a, b, c, d, y = my.Weigh(x, w)", "output 4"),
        ("y = my.Weigh <axis = 1> (x, w)", "no attribute 'axis'"),
        ("y = my.Echo <i = 1.5> ()", "'i' must hold integers"),
        ("y = my.Echo <i = [1, 2]> ()", "'i' must hold one value"),
        ("y = Count(w)", "Count"),
        ("d = Cast <to = 11> (x) e, y = my.Weigh(d, w)", "no implementation for float64"),
    ],
)
def test_a_node_that_does_not_suit_the_op_is_refused(node, message):
    with pytest.raises(tinforge.ModelError, match=message):
        engine_of(f"g (float[2,16] x) => (float[?,?] y) {{ {node} }}", {"w": W})


def test_attributes_of_each_kind_arrive_and_tell_equal_nodes_apart():
    text = """g () => (double[?] a, double[?] b, double[?] c, double[?] d) {
        a = my.Echo <i = -3, f = 0.25, s = "AB", ints = [4, 5], floats = [1.5], texts = ["", "xyz"],
                     plugin_version = "1"> ()
        b = my.Echo() c = my.Echo <f = 2> ()
        d = my.Echo <ints = int32[2] {8, 9}, floats = double[1] {0.1}> () }"""
    found = engine_of(text).run({})
    assert found["a"].tolist() == [-3, 0.25, 65, 66, 4, 5, 1.5, 0, 3]
    assert found["b"].tolist() == [7, 0.5] and found["c"].tolist() == [7, 2]
    assert found["d"].tolist() == [7, 0.5, 8, 9, 0.1]
    model = onnx.load("model.onnx")
    model.graph.node[0].attribute[2].s = b"A\0B"
    with pytest.raises(tinforge.UnsupportedError, match="'s' has a zero byte"):
        tinforge.open_engine(model.SerializeToString(), plugins=OPS)


def test_the_fastest_implementation_wins_unless_any_of_its_outputs_is_wrong():
    save_model("g (float[64] x) => (float[64] a, float[64] b) { a, b = my.Race(x) }")
    result = command("build", "model.onnx", "--plugins", OPS, "-o", "model.engine")
    assert "'plugin:wrong index=1' disagrees" in result.stderr
    show = ["--show", "attrs", "--plugins", OPS]
    assert "plugin:quick" in command("inspect", "model", "model.engine", *show).stdout
    x = random_floats(64)
    close(outputs("model.engine", {"x": x}, "--plugins", OPS)["b"], x)
    assert (
        report("build", "model.onnx", "--plugins", OPS, "--device", "reference")["timed_layers"]
        == 0
    )


def test_the_first_of_two_implementations_that_disagree_is_used_with_a_warning():
    save_model("g (float[4] x) => (float[4] b) { [both] a, b = my.Quarrel(x) }")
    assert (
        "no two tactics agree on node 'both'"
        in command("build", "model.onnx", "--plugins", OPS).stderr
    )
    close(outputs("model.onnx", {"x": W[:4]}, "--plugins", OPS)["b"], W[:4])


def test_made_up_indices_never_reach_a_plugin():
    save_model("g (float[4] x, int64[4] i) => (float[4] b) { a, b = my.Quarrel(x, i) }")
    assert report("build", "model.onnx", "--plugins", OPS)["timed_layers"] == 0


@pytest.mark.parametrize(
    "how, message",
    [
        ("by value", "the first value is negative"),
        ("oddly", "not a std::exception"),
        ("by type", "another element type"),
        ("by size", "too large"),
        ("by launch", "only `run` on a GPU may launch a kernel"),
    ],
)
def test_an_exception_becomes_an_error_that_names_the_node(how, message):
    text = f'g (float[1] x) => (float[1] y) {{ [mine] y = my.Fail <how = "{how}"> (x) }}'
    with pytest.raises(tinforge.Error, match=rf"'mine': .*'Fail' \(picky\) failed: .*{message}"):
        engine_of(text).run({"x": np.float32([-1])})


def test_a_context_runs_again_after_a_failure():
    engine = engine_of('g (float[1] x) => (float[1] y) { y = my.Fail <how = "by value"> (x) }')
    context = engine.create_context()
    with pytest.raises(tinforge.Error, match="negative"):
        context.run({"x": np.float32([-1])})
    assert context.run({"x": np.float32([2])})["y"] == 2


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"precision": "bf16"}, {"quantization": "int8"}]
)
def test_reduced_precision_leaves_a_plugin_its_own_types(options):
    x = random_floats(8, 16)
    if "quantization" in options:
        options = options | {"calibration_data": [{"x": x}]}
    engine = tinforge.open_engine(sandwich(), plugins=OPS, **options)
    assert_sandwich(engine.run({"x": x}), x, 0.15)


def test_float16_tensors_arrive_as_they_are():
    text = "g (float16[n] x) => (float16[n] y) { t = Add(x, x) a, b = my.Signs(t) y = Sub(a, b) }"
    x = W.astype(np.float16)
    close(engine_of(text).run({"x": x})["y"], -4 * x)


def test_a_graph_in_code_uses_ops_and_is_saved_without_its_library():
    def graph(g):
        x = g.input("x", "float32", ("n", 16))
        _, products, sums, _ = g.plugin("Weigh", [x + 1, g.constant(W)])
        g.output("y", -products)
        g.output("s", sums)
        given = {"i": 2**40, "f": 0.1, "s": "A", "ints": [1, -2], "floats": [0.5, 3]}
        g.output("echo", g.plugin("Echo", [], given)[0])
        g.output("half", g.plugin("Signs", [x.cast("float16")])[1])

    x = random_floats(3, 16)
    named = {"plugins": [OPS], "name": "mine", "graph_version": 1}
    tinforge.open_engine(graph, **named).save("graph.engine")
    again = tinforge.open_engine(lambda _: pytest.fail("it is in the cache"), **named)
    for engine in [again, tinforge.open_engine("graph.engine", plugins=OPS)]:
        found = engine.run({"x": x})
        close(found["y"], -(x + 1) * W)
        close(found["s"], (x + 1) @ W)
        close(found["half"], x.astype(np.float16))
        assert found["echo"].tolist() == [2**40, 0.1, 65, 1, -2, 0.5, 3]
    with pytest.raises(
        tinforge.UnsupportedError, match=r"'libtest_ops\.so', which must be named again"
    ):
        tinforge.open_engine("graph.engine")
    with pytest.raises(tinforge.ModelError, match="Weigh"):
        tinforge.open_engine(graph)


def test_the_tools_take_plugins():
    model, plugins = sandwich(), ["--plugins", OPS]
    x = random_floats(3, 16)
    assert_sandwich(outputs(model, {"x": x}, *plugins), x)
    assert (
        "PASSED"
        in command("run", model, "--trt", "--reference", "--report", "r.html", *plugins).stdout
    )
    marked = ["--trt-outputs", "mark", "all", "--onnx-outputs", "mark", "all"]
    command("run", model, "--trt", "--reference", *marked, *plugins)
    assert "Weigh" in command("bench", model, "--profile", "--duration", 0, *plugins).stdout
    command("debug", "locate", model, *plugins)
    assert "fully supported" in command("inspect", "capability", model, *plugins).stdout
    assert "Weigh" in command("inspect", "capability", model).stdout
    assert (
        "Op: Weigh"
        in command("inspect", "model", model, "--display-as=trt", "--show=layers", *plugins).stdout
    )
    command("convert", model, "-o", "converted.engine", *plugins)
    assert_sandwich(outputs("converted.engine", {"x": x}, "--reference", *plugins), x)


def test_lint_runs_a_plugins_nodes_even_in_the_standard_domain():
    text = 'g (float[1] x) => (float[1] y) {{ n = {}(x) [mine] y = Fail <how = "by value"> (n) }}'
    lint = ["check", "lint", "model.onnx", "--plugins", OPS]
    save_model(text.format("Abs"))
    assert "2 node(s) pass, 0 fail" in command(*lint).stdout
    save_model(text.format("Neg"))
    assert "the first value is negative" in command(*lint, code=1).stdout


def test_tunes_children_have_the_plugins():
    flags = ["--routes", "fuse_epilogues=[on|off]", "--duration", 0, "--optimization-level", 0]
    command("tune", sandwich(), *flags, "-o", "tuned.engine", "--plugins", OPS)
    x = random_floats(3, 16)
    assert_sandwich(outputs("tuned.engine", {"x": x}, "--plugins", OPS), x)


@pytest.mark.parametrize("flag", ["staticPlugins", "dynamicPlugins", "setPluginsToSerialize"])
def test_trtexec_builds_and_loads_with_plugins(flag):
    quick = ["trtexec", "--warmUp=0", "--duration=0", f"--{flag}={OPS}"]
    command(*quick, f"--onnx={sandwich()}", "--shapes=x:2x16", "--saveEngine=model.engine")
    assert "&&&& PASSED" in command(*quick, "--loadEngine=model.engine", "--dumpOutput").stdout


def test_a_generated_script_names_the_plugins():
    command("run", sandwich(), "--trt", "--reference", "--plugins", OPS, "--gen-script", "s.py")
    assert "PASSED" in output_of(sys.executable, "s.py")
