"""Small attention models, each with something that splitting the sequence could break."""

import numpy as np
import onnx
import onnx.parser
from harness import random_floats, tinforge

WIDTH = 8
# Eight positions, so that a fixed length is easily taken for the width.
LENGTH = 8
INTEGERS = {
    **{f"i{n}": np.array(n) for n in range(3)},
    **{f"v{n}": np.array([n]) for n in (0, 1, 2, 3, 4, 8)},
    "back": np.array([-1]),
    "far": np.array([-99]),
    "heads": np.array([0, 0, 2, 4]),
    "merged": np.array([0, 0, -1]),
    "fixed_heads": np.array([2, LENGTH, 2, 4]),
    "fixed_merged": np.array([2, LENGTH, WIDTH]),
    "rows": np.array([-1, WIDTH]),
}
WEIGHTS = {
    **{f"w{name}": random_floats(WIDTH, WIDTH, seed=i) / 2 for i, name in enumerate("qkvo")},
    "gain": random_floats(WIDTH, seed=5),
    "table": random_floats(32, WIDTH, seed=6),
    "kernel": random_floats(WIDTH, WIDTH, 3, seed=7) / 4,
    "two": np.array(2, np.float32),
    "hidden": np.array(-1e30, np.float32),
}
SIZES = "sizes = Shape(x) length = Gather(sizes, i1) places = Range(i0, length, i1)"
CAUSAL = "column = Unsqueeze(places, v1) seen = GreaterOrEqual(column, places)"


def attend(x="x", y="y", scores="m = Div(s, two)", heads="heads", merged="merged"):
    """Two heads. `scores` turns s into m."""
    projections = (
        " ".join(
            f"{n}0 = MatMul({x}, w{n}) {n}1 = Reshape({n}0, {heads})"
            f" {n} = Transpose<perm=[0,2,{order}]>({n}1)"
            for n, order in (("q", "1,3"), ("k", "3,1"), ("v", "1,3"))
        )
        .replace("v0", "va")
        .replace("v1", "vb")
    )
    return f"""{projections} s = MatMul(q, k) {scores} p = Softmax(m) c = MatMul(p, v)
        t = Transpose<perm=[0,2,1,3]>(c) r = Reshape(t, {merged}) o = MatMul(r, wo)
        e = Add(o, {x}) {y} = LayerNormalization(e, gain)"""


def after(tail):
    return f"{attend(y='h')} {SIZES} {tail}"


# Each model's nodes, and whether every one of them can be split.
BODIES = {
    "scaled": (attend(), True),
    "fixed": (attend(heads="fixed_heads", merged="fixed_merged"), True),
    "padded": (
        attend(
            scores="""wide = Unsqueeze(mask, v1) wider = Unsqueeze(wide, v1)
            keep = Cast<to=9>(wider) m = Where(keep, s, hidden)"""
        ),
        True,
    ),
    "causal": (f"{SIZES} {CAUSAL} {attend(scores='m = Where(seen, s, hidden)')}", True),
    "positions": (f"{SIZES} at = Gather(table, places) z = Add(x, at) {attend('z')}", True),
    "sliced_positions": (
        f"""{SIZES} end = Unsqueeze(length, v0) at = Slice(table, v0, end, v0) z = Add(x, at)
        {attend("z")}""",
        True,
    ),
    "length_as_value": (after("count = Cast<to=1>(length) y = Div(h, count)"), True),
    "merged_rows": (
        after("""flat = Reshape(h, rows) g = Gemm(flat, wq, gain) both = Shape(g)
        n = Gather(both, i0) count = Cast<to=1>(n)
        z = Reshape(g, sizes) y = Mul(z, count)"""),
        True,
    ),
    "merged_output": (after("flat = Reshape(h, rows) y = Relu(flat)"), True),
    "expanded": (
        after("""u = Unsqueeze(h, v0) target = Concat<axis=0>(v3, sizes) all = Expand(u, target)
        y = ReduceSum<keepdims=0>(all, v0)"""),
        True,
    ),
    "halves": (after("a, b = Split<axis=2, num_outputs=2>(h) y = Concat<axis=2>(b, a)"), True),
    "mean": (after("mean = ReduceMean(h, v1) y = Sub(h, mean)"), False),
    "first_token": (after("y = Gather<axis=1>(h, i0)"), False),
    "running_sum": (after("y = CumSum(h, i1)"), False),
    "reversed": (after("y = Slice(h, back, far, v1, back)"), False),
    "softmax_along": (after("y = Softmax<axis=1>(h)"), False),
    "regrouped": (after("form = Concat<axis=0>(v0, v4, back) y = Reshape(h, form)"), False),
    "convolved": (
        f"""a = Transpose<perm=[0,2,1]>(x) b = Conv<pads=[1,1]>(a, kernel)
        z = Transpose<perm=[0,2,1]>(b) {attend("z")}""",
        False,
    ),
    "branch": (
        after("""long = Greater(length, i2) y = If(long) <
        then_branch = yes () => (float[?,?,?] a) { a = CumSum(h, i1) },
        else_branch = no () => (float[?,?,?] b) { b = Neg(h) }>"""),
        False,
    ),
    "pooled_by_one_query": (
        after("""query = Unsqueeze(gain, v0) keys = Transpose<perm=[0,2,1]>(h)
        likeness = MatMul(query, keys) shares = Softmax(likeness) y = MatMul(shares, h)"""),
        False,
    ),
    "one_node": (
        f"{SIZES} {CAUSAL} y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x, seen)",
        True,
    ),
    "one_causal_node": (
        f"{attend(y='h')} y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(h, h, h)",
        False,
    ),
}


def save_attention(name, body=None):
    sizes = f"2,{LENGTH}" if name == "fixed" else "batch,tokens"
    text = (
        f"g (float[{sizes},{WIDTH}] x, int64[{sizes}] mask) => (y) {{ {body or BODIES[name][0]} }}"
    )
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]>\n{text}')
    read = {name for node in model.graph.node for name in node.input} | {"i1"}
    for key, array in (INTEGERS | WEIGHTS).items():
        if key in read:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, key))
    onnx.save(model, f"{name}.onnx")
    return f"{name}.onnx"


def inputs_of(length=LENGTH):
    mask = np.ones((2, length), np.int64)
    mask[1, -3:] = 0
    return {"x": random_floats(2, length, WIDTH, seed=length), "mask": mask}


def shard(path, *hint_flags, output=None):
    """Returns the sharded model's path, and what the command has printed."""
    output = output or f"sharded_{path}"
    tinforge("template", "shard-hints", path, "-o", "hints.json", *hint_flags)
    return output, tinforge("multi-device", "shard", path, "-s", "hints.json", "-o", output).stdout
