"""Leaving out padded tokens must change no output, whatever the mask holds."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from attention_models import CAUSAL, INTEGERS, SIZES, WEIGHTS, WIDTH
from harness import random_floats

import tinforge
from tinforge import tools

BATCH, LENGTH = 5, 100
CONSTANTS = (
    INTEGERS
    | WEIGHTS
    | {
        name: np.array(value, np.float32)
        for name, value in {
            "zero": 0,
            "one": 1,
            "lowest": np.finfo("f").min,
            "never": -np.inf,
            "old": -1e4,
        }.items()
    }
)
PREPARED = f"""{SIZES} {CAUSAL} wide = Unsqueeze(mask, v1) wider = Unsqueeze(wide, v1)
    keep = Cast<to=9>(wider) tall = Unsqueeze(mask, v2) weight = Cast<to=1>(tall)"""
# How each makes `bias`, which is added, or `shown`, which selects.
MASKS = {
    "selected": "shown = Identity(keep)",
    "added": "k = Cast<to=1>(wider) gone = Sub(one, k) bias = Mul(gone, lowest)",
    "infinite": "bias = Where(keep, zero, never)",
    "infinite_and_causal": "both = And(keep, seen) bias = Where(both, zero, never)",
    "causal": "shown = And(keep, seen)",
    "both_sides": "other = Transpose<perm=[0,1,3,2]>(keep) shown = And(keep, other)",
    "gathered": """gap = Sub(column, places) bucket = Mod(gap, v8) got = Gather(table, bucket)
        both = Slice(got, v0, v2, v2) turned = Transpose<perm=[2,0,1]>(both)
        lifted = Unsqueeze(turned, v0) bias = Where(keep, lifted, lowest)""",
    "relative": """gap = Sub(column, places) far_off = Cast<to=1>(gap) slope = Tanh(far_off)
        bias = Where(keep, slope, lowest)""",
}
# How each makes y from h, and whether padded tokens are then left out.
HEADS = {
    "pooled": ("w = Mul(h, weight) y = ReduceSum(w, v1)", True),
    "max_pooled": ("is = Cast<to=9>(tall) w = Where(is, h, old) y = ReduceMax(w, v1)", True),
    "pooled_by_matmul": ("w = Cast<to=1>(wide) y = MatMul(w, h)", True),
    "pooled_by_others": ("w = Sub(one, weight) u = Mul(h, w) y = ReduceSum(u, v1)", True),
    "first_token": ("first = Gather<axis=1>(h, i0) y = MatMul(first, wq)", True),
    "last_position": ("y = Gather<axis=1>(h, back)", True),
    "last_two": (
        f"start = Neg(v2) end = Constant<value_ints=[{2**63 - 1}]>() y = Slice(h, start, end, v1)",
        True,
    ),
    "chosen_token": (
        "count = ReduceSum(mask, v1) at = Sub(count, i1) y = GatherND<batch_dims=1>(h, at)",
        True,
    ),
    "rotated": (
        """a, b = Split<axis=2, num_outputs=2>(h) r = Concat<axis=2>(b, a)
        angle = Cast<to=1>(column) turn = Sin(angle) t = Mul(r, turn) u = MatMul(t, wv)
        w = Mul(u, weight) y = ReduceSum(w, v1)""",
        True,
    ),
    "every_token": ("y = Identity(h)", False),
    "plain_mean": ("y = ReduceMean(h, v1)", False),
    "running_sum": ("u = CumSum(h, i1) w = Mul(u, weight) y = ReduceSum(w, v1)", False),
    "regrouped": (
        """form = Concat<axis=0>(v0, v8, back) u = Reshape(h, form) t = Transpose<perm=[0,2,1]>(u)
        w = Mul(t, weight) y = ReduceSum(w, v1)""",
        False,
    ),
    "convolved": (
        """a = Transpose<perm=[0,2,1]>(h) b = Conv<pads=[1,1]>(a, kernel)
        u = Transpose<perm=[0,2,1]>(b) w = Mul(u, weight) y = ReduceSum(w, v1)""",
        False,
    ),
}
on_the_cpu = pytest.mark.skipif(
    os.environ.get("TINFORGE_DEVICE", "cpu") != "cpu", reason="only the CPU packs tokens"
)


def block(x, y, selects, memory=None):
    sources = {"q": x, "k": memory or x, "v": memory or x}
    parts = " ".join(
        f"""{y}{n}a = MatMul({sources[n]}, w{n}) {y}{n}b = Reshape({y}{n}a, heads)
        {y}{n} = Transpose<perm=[0,2,{order}]>({y}{n}b)"""
        for n, order in (("q", "1,3"), ("k", "3,1"), ("v", "1,3"))
    )
    masked = f"Where(shown, {y}s, hidden)" if selects else f"Add({y}s, bias)"
    return f"""{parts} {y}s = MatMul({y}q, {y}k) {y}m = {masked} {y}p = Softmax({y}m)
        {y}c = MatMul({y}p, {y}v) {y}t = Transpose<perm=[0,2,1,3]>({y}c)
        {y}r = Reshape({y}t, merged) {y}o = MatMul({y}r, wo) {y}e = Add({y}o, {x})
        {y} = LayerNormalization({y}e, gain)"""


def model_of(mask, head, sizes="batch,tokens"):
    selects = "shown =" in mask
    return model_with(f"{mask} {block('x', 'g', selects)} {block('g', 'h', selects)} {head}", sizes)


def model_with(nodes, sizes="batch,tokens", outputs="float[] y"):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        m (float[{sizes},{WIDTH}] x, int64[{sizes}] mask) => ({outputs})
        {{ {PREPARED} {nodes} }}"""
    )
    read = {name for node in model.graph.node for name in node.input}
    for key in sorted(read & CONSTANTS.keys()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(CONSTANTS[key], key))
    return model.SerializeToString()


def feeds(batch=BATCH):
    """Padding on the right, on the left, in holes, everywhere, and nowhere."""
    random = np.random.default_rng(0)
    lengths = np.array([3, LENGTH, 70, 1, 33])[:batch, None]
    right = np.arange(LENGTH) < lengths
    holes = right & (random.random(right.shape) < 0.7)
    some_empty = right & (np.arange(batch)[:, None] % 2 == 1)
    for mask in (right, right[:, ::-1], holes, some_empty, right & False, right | True):
        yield {"x": random_floats(batch, LENGTH, WIDTH), "mask": mask.astype(np.int64)}


def expected(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options).run(None, feed)[0]


def is_packed(engine, feed):
    layers = tools.benchmark(engine, feed, iterations=1, seconds=0, profile_layers=True).layers
    return any(layer.summary == "scatter" for layer in layers)


def assert_same(model, engine, feed):
    np.testing.assert_allclose(engine.run(feed)["y"], expected(model, feed), rtol=1e-3, atol=3e-4)


@on_the_cpu
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("sizes", ["batch,tokens", f"{BATCH},{LENGTH}", f"1,{LENGTH}"])
def test_tokens_are_packed_only_where_padding_reaches_no_output(head, sizes):
    model = model_of(MASKS["added"], HEADS[head][0], sizes)
    engine = tinforge.open_engine(model, optimization_level=0)
    for feed in feeds(1 if sizes.startswith("1") else BATCH):
        assert_same(model, engine, feed)
    assert is_packed(engine, feed) == HEADS[head][1]


@on_the_cpu
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("head", ["pooled", "first_token", "last_position"])
def test_any_mask_gives_the_models_results(mask, head):
    model = model_of(MASKS[mask], HEADS[head][0])
    engine = tinforge.open_engine(model, optimization_level=0)
    for feed in feeds():
        assert_same(model, engine, feed)
    assert is_packed(engine, feed)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_padded_token_that_is_not_finite_still_spoils_its_sequence(value):
    model = model_of(MASKS["added"], HEADS["first_token"][0])
    feed = next(feeds())
    feed["x"][2, 90, 1] = value
    found = tinforge.open_engine(model).run(feed)["y"]
    assert np.isnan(found).all(1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("shape", [(0, 40), (3, 1), (1, 2)])
def test_tiny_batches_run(shape):
    model = model_of(MASKS["selected"], HEADS["pooled"][0])
    feed = {"x": random_floats(*shape, WIDTH), "mask": np.ones(shape, np.int64)}
    found = tinforge.open_engine(model).run(feed)["y"]
    np.testing.assert_allclose(
        found, tinforge.open_engine(model, device="reference").run(feed)["y"], atol=1e-4
    )


@pytest.mark.parametrize(
    "mask", [MASKS["selected"], MASKS["causal"], "bias = Where(keep, zero, old)"]
)
@pytest.mark.parametrize("packs", ["on", "off"])
def test_skip_padding_gives_zeros_for_padded_tokens(mask, packs):
    model = model_of(mask, HEADS["every_token"][0])
    engine = tinforge.open_engine(model, skip_padding=True, knobs={"pack_tokens": packs})
    engine.save("saved.engine")
    for feed in feeds():
        wanted = np.where(feed["mask"][..., None] == 1, expected(model, feed), 0)
        for one in (engine, tinforge.open_engine("saved.engine", optimization_level=1)):
            np.testing.assert_allclose(one.run(feed)["y"], wanted, rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize("skips", [False, True])
def test_the_guard_and_calibration_accept_packed_tokens(skips):
    model = model_of(MASKS["added"], HEADS["every_token" if skips else "pooled"][0])
    samples = list(feeds())[:3]
    exact = tinforge.open_engine(model, skip_padding=skips).run(samples[0])["y"]
    engine = tinforge.open_engine(
        model, skip_padding=skips, quantization="int8", calibration_data=samples, max_error=0.2
    )
    assert np.linalg.norm(engine.run(samples[0])["y"] - exact) < 0.2 * np.linalg.norm(exact)


@on_the_cpu
def test_scratch_memory_of_the_stated_size_serves_any_mask():
    model = model_of(MASKS["added"], HEADS["pooled"][0])
    shapes = {name: array.shape for name, array in next(feeds()).items()}
    packed, whole = (
        tinforge.open_engine(model, input_shapes=shapes, knobs={"pack_tokens": packs})
        for packs in ("on", "off")
    )
    assert packed.info.activation_bytes >= whole.info.activation_bytes / 2
    context = packed.create_context()
    context.set_input_shapes(shapes)
    size = context.scratch_bytes()
    assert size >= whole.info.activation_bytes / 2
    scratch = np.zeros(size + 256, np.uint8)
    context.set_scratch(scratch.ctypes.data + -scratch.ctypes.data % 256, size)
    for feed in feeds():
        np.testing.assert_allclose(context.run(feed)["y"], whole.run(feed)["y"], atol=3e-4)


def test_skip_padding_takes_no_query_for_padding_because_another_sequence_is_masked():
    target = "first = Slice(x, v0, v1, v1) grown = Mul(first, weight) target = Cos(grown)"
    model = model_with(f"{MASKS['selected']} {target} {block('target', 'y', True, memory='x')}")
    assert_same(model, tinforge.open_engine(model, skip_padding=True), next(feeds()))


def test_skip_padding_zeroes_each_tower_by_its_own_mask():
    other = "n = Neg(x) " + block("n", "z", True).replace("shown", "opposite")
    nodes = f"{MASKS['selected']} opposite = Not(keep) {block('x', 'y', True)} {other}"
    feed = next(feeds())
    found = tinforge.open_engine(model_with(nodes, outputs="y, z"), skip_padding=True).run(feed)
    np.testing.assert_array_equal(found["y"].any(2), feed["mask"] == 1)
    np.testing.assert_array_equal(found["z"].any(2), feed["mask"] == 0)


def test_a_nan_in_padding_is_seen_also_before_a_layer_that_stays_whole():
    encoder = f"e = MatMul(x, wv) {block('e', 'h', False)} {HEADS['first_token'][0]}"
    feed = next(feeds())
    feed["x"][2, 90, 1] = np.nan
    found = tinforge.open_engine(model_with(f"{MASKS['added']} {encoder}", outputs="y, e")).run(
        feed
    )
    assert np.isnan(found["y"]).all(1).tolist() == [False, False, True, False, False]
