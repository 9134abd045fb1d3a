"""Which nodes the provider takes, and that the session's answers stay ONNX Runtime's."""

import numpy as np
import onnxruntime
import pytest
from harness import random_floats, report
from sessions import assert_like_the_cpu, make_model, open_session, ops_taken, settings

import tinforge

# Tinforge has no operator of ai.onnx.ml.
LEFT = "ai.onnx.ml.Binarizer"


def test_ports_are_bound_by_name():
    model = make_model(
        """g (float[n,4] x, float[n,4] a, float[2] unused) => (float[n,4] z, float[n,4] b) {
        b = Neg(a) z = Sub(b, x) }"""
    )
    session = open_session(model, takes_all=True)
    for rows in [3, 1, 0, 7]:
        x, a = random_floats(rows, 4), random_floats(rows, 4, seed=1)
        assert_like_the_cpu(session, model, x=x, a=a, unused=random_floats(2))


def test_no_path_leaves_a_part_and_enters_it_again():
    model = make_model(
        f"""g (float[n,64] x) => (float[n,64] y, float[n,64] a) {{
        a = MatMul(x, w) b = {LEFT}(a) c = Sin(a) d = Mul(b, c) e = {LEFT}(d)
        f = MatMul(e, w) y = Sub(f, c) }}""",
        {"w": random_floats(64, 64)},
    )
    session = open_session(model)
    assert ops_taken(session) == [["MatMul", "Sin"], ["MatMul", "Sub"], ["Mul"]]
    assert_like_the_cpu(session, model, x=random_floats(5, 64))


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_are_cut_into_valid_parts(seed):
    random = np.random.default_rng(seed)
    ops, lines = random.choice(["Add", "Max", "Sub", LEFT], 24), []
    for i, op in enumerate(ops):
        reads = [f"v{at}" for at in (i, random.integers(i + 1))]
        lines.append(f"v{i + 1} = {op}({reads[1] if op == LEFT else ', '.join(reads)})")
    total = ", ".join(f"v{i + 1}" for i in range(len(ops)))
    model = make_model(f"g (float[n] v0) => (float[n] y) {{ {' '.join(lines)} y = Sum({total}) }}")
    session = open_session(model, optimization_level=0)
    left = [part for part in session.get_provider_graph_assignment_info() if "CPU" in part.ep_name]
    assert {node.op_type for part in left for node in part.get_nodes()} == {"Binarizer"}
    assert_like_the_cpu(session, model, v0=random_floats(9))


def test_a_node_is_left_for_what_only_its_inputs_show():
    # The rank of the sum depends on data, which is seen only once the first node is cut off.
    model = make_model(
        f"""g (float[2,3] x, float[200] z) => (float[] y) {{
        b = {LEFT}(z) k = NonZero(b) axes = Reshape(k, flat) s = ReduceSum<keepdims=0>(x, axes)
        y = Neg(s) }}""",
        {"flat": np.int64([-1])},
    )
    session = open_session(model)
    assert ops_taken(session) == [["Neg"], ["NonZero", "Reshape"]]
    for z in [[1, 0], [0, 1], [1, 1], [1, 0]]:
        assert_like_the_cpu(session, model, x=random_floats(2, 3), z=np.float32(z + [0] * 198))


def test_strings_sequences_and_packed_types_do_not_cross():
    model = make_model(
        """g (string[2] text, float[2] x, seq(float[2]) given) => (float[2] y, seq(float[2]) made) {
        a = Cast<to=1>(text) b = Add(a, x) made = SequenceInsert(given, b)
        c = ConcatFromSequence<axis=0>(made) d = ReduceSum(c)
        inner = SequenceConstruct(d, d) e = ConcatFromSequence<axis=0>(inner) y = Neg(e) }"""
    )
    session = open_session(model)
    assert ops_taken(session) == [
        ["Add"],
        ["ConcatFromSequence", "Neg", "ReduceSum", "SequenceConstruct"],
    ]
    x = np.float32([1, 2])
    y, made = session.run(None, {"text": np.array(["3", "4"]), "x": x, "given": [x]})
    assert y.tolist() == [-13, -13] and np.stack(made).tolist() == [[1, 2], [4, 6]]

    model = make_model(
        """g (float[4] x) => (float[4] y, int4[4] q) <float s = {1}> {
        a = Neg(x) q = QuantizeLinear<output_dtype=22>(a, s)
        b = DequantizeLinear(q, s) y = Abs(b) }"""
    )
    session = open_session(model)
    assert ops_taken(session) == [["Abs"], ["Neg"]]
    assert session.run(["y"], {"x": np.float32([1, -2, 3, -4])})[0].tolist() == [1, 2, 3, 4]


BRANCHES = """g (bool c, float[n,64] x) => (float[n,64] y) {{
    a = Neg(x)
    y = If(c) <
      then_branch = t () => (float[n,64] r) {{ p = MatMul(a, w) r = {}(p) }},
      else_branch = e () => (float[n,64] r) <float two = {{2}}> {{ r = Mul(a, two) }}> }}"""


@pytest.mark.parametrize(
    ("op", "taken"), [("Relu", [["If", "Neg"]]), (LEFT, [["MatMul"], ["Mul"], ["Neg"]])]
)
def test_a_branch_is_taken_with_its_parent_or_else_alone(op, taken):
    model = make_model(BRANCHES.format(op), {"w": random_floats(64, 64)})
    session = open_session(model)
    assert ops_taken(session) == taken
    for c in [True, False]:
        assert_like_the_cpu(session, model, c=np.array(c), x=random_floats(3, 64))


def test_a_loop_reads_values_and_weights_from_outside():
    model = make_model(
        """g (int64 trips, float[64] x, float[64] z) => (float[64] y, float[t,64] all) {
        y, all = Loop(trips, , x) <body = b (int64 i, bool go, float[64] v)
          => (bool on, float[64] next, float[64] each) {
          on = Identity(go) p = MatMul(v, w) q = Add(p, z) next = Tanh(q) each = Neg(next) }> }""",
        {"w": random_floats(64, 64) / 8},
    )
    session = open_session(model, takes_all=True)
    x, z = random_floats(2, 64)
    assert_like_the_cpu(session, model, trips=np.array(3), x=x, z=z)


def test_a_function_of_the_model_is_taken_once_it_is_inlined():
    model = make_model(
        """g (float[n] x) => (float[n] y) { a = my.Twice(x) y = Sin(a) }
        <domain: "my", opset_import: ["": 21]> Twice (v) => (r) { r = Add(v, v) }"""
    )
    assert_like_the_cpu(open_session(model, takes_all=True), model, x=random_floats(5))


def test_an_initializer_that_is_an_input_too_can_be_overridden():
    weights = {"w": random_floats(64, 64)}
    model = make_model(
        "g (float[64] x, float[64,64] w) => (float[64] y) { y = MatMul(x, w) }", weights
    )
    session = open_session(model, takes_all=True)
    for more in [{}, {"w": random_floats(64, 64, seed=1)}, {}]:
        assert_like_the_cpu(session, model, x=random_floats(64), **more)


def test_attributes_of_every_kind_arrive():
    model = make_model(
        """g (float[n,4,3] x, float[1,2,3] w, float[1,2,2] r) => (float16[] h, float[1,4,2] y) {
        t = Transpose<perm=[0,2,1]>(x) s = Shape(t) h = ConstantOfShape<value=float16[1] {15872}>(s)
        a = Pad<mode="edge">(x, pads) b = LeakyRelu<alpha=0.3>(a)
        "", y = RNN<hidden_size=2, activations=["LeakyRelu"], activation_alpha=[0.6]>(b, w, r) }""",
        {"pads": np.int64([1, 0, 0, 0, 0, 0])},
    )
    inputs = {"x": random_floats(2, 4, 3), "w": random_floats(1, 2, 3), "r": random_floats(1, 2, 2)}
    assert_like_the_cpu(open_session(model, takes_all=True), model, **inputs)


def test_sizes_of_one_name_may_differ():
    model = make_model("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }")
    session = open_session(model, takes_all=True)
    for sizes in [(2, 2), (2, 3), (4, 4), (1, 5)]:
        a, b = (random_floats(size, seed=size) for size in sizes)
        assert_like_the_cpu(session, model, a=a, b=b)


def test_a_wrong_shape_inside_the_model_is_only_a_hint():
    model = make_model(
        f"g (float[n] x) => (float[m] y) <float[3] b> {{ b = {LEFT}(x) y = Concat<axis=0>(b, x) }}"
    )
    chosen = settings()
    chosen.log_severity_level = 3
    chosen.enable_mem_reuse = False
    session = onnxruntime.InferenceSession(model, chosen, [tinforge.onnxruntime.provider()])
    assert ops_taken(session) == [["Concat"]]
    for size in [3, 5]:
        x = random_floats(size)
        assert session.run(None, {"x": x})[0].tolist() == [*(x > 0), *x]


def test_an_unknown_rank_does_not_compile_for_each_shape():
    model = make_model("g (float[] x) => (float[] y) { y = Softmax(x) }")
    session = open_session(model, takes_all=True)
    for rows in range(2, 8):
        assert_like_the_cpu(session, model, x=random_floats(rows, 8))
    assert len(report("cache", "list")["entries"]) == 2
    assert_like_the_cpu(session, model, x=random_floats(2, 3, 4))


def test_nodes_of_an_earlier_provider_stay_with_it():
    model = make_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    providers = ["CPUExecutionProvider", tinforge.onnxruntime.provider()]
    session = onnxruntime.InferenceSession(model, settings(), providers, enable_fallback=0)
    assert ops_taken(session) == []
    assert_like_the_cpu(session, model, x=random_floats(3))
