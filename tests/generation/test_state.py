"""Caches that are updated in place, and the states that carry them."""

import numpy as np
import pytest
from harness import random_floats, save_model
from language_models import attend

import tinforge

CAPACITY = 600


def cached_attention(dtype, head_size, **how):
    def graph(g):
        starts = g.input("starts", "int64", ("batch",))
        q = g.input("q", dtype, ("batch", "new", 6, head_size))
        caches = []
        for name in "kv":
            past = g.input(f"past_{name}", dtype, ("batch", 3, "capacity", head_size))
            tokens = g.input(name, dtype, ("batch", 3, "new", head_size))
            g.output(f"present_{name}", present := g.scatter(past, tokens, starts, 2))
            caches.append(present.transpose((0, 2, 1, 3)))
        g.output("ends", ends := starts + g.size("new"))
        g.output("y", g.attention(q, *caches, causal=True, lengths=ends, **how))

    return tinforge.open_engine(graph)


@pytest.mark.parametrize(
    ("dtype", "head_size", "window", "softcap"),
    [
        ("float32", 64, 0, 0),
        ("float32", 24, 50, 1.5),
        ("float16", 64, 0, 0),
        ("float16", 128, 9, 2),
    ],
)
def test_what_lies_past_a_length_never_reaches_a_result(dtype, head_size, window, softcap):
    engine = cached_attention(dtype, head_size, window=window, softcap=softcap)
    state = tinforge.State(engine, {"past_k": "present_k", "past_v": "present_v", "starts": "ends"})
    for lengths in ([400], [0, 300]):
        known = random_floats(2, len(lengths), 3, CAPACITY, head_size).astype(dtype)
        is_valid = np.arange(CAPACITY)[:, None] < np.reshape(lengths, (-1, 1, 1, 1))
        state.set("past_k", np.where(is_valid, known[0], np.nan))
        state.set("past_v", np.where(is_valid, known[1], np.inf))
        state.set("starts", lengths)
        for new in (1, 70, 1, 1, 3):
            q = random_floats(len(lengths), new, 6, head_size, seed=new).astype(dtype)
            k, v = np.stack([known[:, i, :, n : n + new] for i, n in enumerate(lengths)], 1)
            y = state.run({"q": q, "k": k, "v": v})["y"]
            lengths = [length + new for length in lengths]
            for i, length in enumerate(lengths):
                seen = known[:, i, :, :length].swapaxes(1, 2).astype(float)
                expected = attend(q[i].astype(float), *seen, head_size**-0.5, window, softcap)
                limit = 1e-5 if dtype == "float32" else 4e-3
                np.testing.assert_allclose(y[i].reshape(new, -1), expected, atol=limit)
        assert state.get("starts").tolist() == lengths


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("new", [1, 70])
def test_a_nan_in_a_query_reaches_its_own_result(dtype, new):
    engine = cached_attention(dtype, 64, window=40, softcap=0)
    state = tinforge.State(engine, {"past_k": "present_k", "past_v": "present_v", "starts": "ends"})
    for name in ("past_k", "past_v"):
        state.set(name, random_floats(1, 3, CAPACITY, 64).astype(dtype))
    state.set("starts", [300])
    q = random_floats(1, new, 6, 64).astype(dtype)
    q[0, -1, 4, 9] = np.nan
    k, v = random_floats(2, 1, 3, new, 64).astype(dtype)
    y = state.run({"q": q, "k": k, "v": v})["y"].reshape(q.shape)
    assert (np.isnan(y) == np.isnan(q).any(-1, keepdims=True)).all()


def test_a_run_that_must_start_again_updates_its_state_once():
    save_model("""g (float[8] h, int64[1] i, float[1] u, float[8] a, float[8] b)
            => (float[8] next, int64[1,n] y) {
        next = ScatterElements<reduction="add">(h, i, u) p = NonZero(a) q = NonZero(b) y = Add(p, q)
    }""")
    state = tinforge.State(tinforge.open_engine("model.onnx"), {"h": "next"})
    # The sizes of `p` and `q` are taken to be equal, until one turns out to be 1.
    one_hot = np.eye(8, dtype="f")[0]
    state.run({"i": [0], "u": np.ones(1, "f"), "a": np.ones(8, "f"), "b": one_hot})
    assert state.get("h").tolist() == one_hot.tolist()


def test_only_what_can_be_updated_in_place_may_share_a_buffer():
    def graph(g):
        starts, row = g.input("starts", "int64", (1,)), g.input("row", "float32", (1, 1, 4))
        for name in ("free", "read_later"):
            cache = g.input(name, "float32", (1, 3, 4))
            g.output(f"new_{name}", updated := g.scatter(cache, row, starts, 1))
        g.output("change", updated - cache)

    engine = tinforge.open_engine(graph)
    context = engine.create_context()
    assert context.can_update_in_place("free", "new_free")
    assert not context.can_update_in_place("read_later", "new_read_later")
    assert not context.can_update_in_place("row", "new_free")
    zeros, row = np.zeros((1, 3, 4), "f"), np.ones((1, 1, 4), "f")
    inputs = {"starts": np.int64([1]), "row": row}
    made = engine.run(inputs | {"free": zeros, "read_later": zeros}, on_device=True)
    on_device = tinforge.open_engine(
        lambda g: [g.output(f"{k}'", g.input(k, v.dtype, v.shape) * 2) for k, v in inputs.items()]
    ).run(inputs, on_device=True)
    buffers = {name: on_device[f"{name}'"] for name in inputs}
    buffers |= {name: made[f"new_{name}"] for name in ("free", "read_later")}
    context.enqueue(buffers | {"new_free": buffers["free"]})
    assert buffers["free"].numpy()[0, :, 0].tolist() == [0, 1, 2]
    with pytest.raises(tinforge.InputError, match="cannot update in place"):
        context.enqueue(buffers | {"new_read_later": buffers["read_later"]})

    state = tinforge.State(engine, {"free": "new_free", "read_later": "new_read_later"})
    for step in range(1, 5):
        change = state.run({"starts": [1], "row": row * step})["change"]
        assert change[0, :, 0].tolist() == [0, 1, 0]
    with pytest.raises(tinforge.InputError, match="out of range"):
        state.run({"starts": [3], "row": row})
    with pytest.raises(tinforge.InputError, match="no value for 'free'"):
        state.run(inputs)
    assert state.get("read_later").max() == 4
    state.reset()
    assert not state.get("free").any()


def test_a_state_may_grow_and_survives_bad_inputs():
    def graph(g):
        past, x = g.input("past", "float32", ("n",)), g.input("x", "float32", ("m",))
        g.output("present", present := g.concat([past, x], 0))
        g.output("total", g.sum(present, 0))

    engine = tinforge.open_engine(graph)
    state = tinforge.State(engine, {"past": "present"})
    with pytest.raises(tinforge.InputError, match="until it is `set`"):
        state.run({"x": [1]})
    state.set("past", [])
    for step in range(1, 40):
        assert state.run({"x": [step]}) == {"total": step * (step + 1) / 2}
    for inputs in ({}, {"x": [[1]]}, {"x": np.ones(1)}, {"x": [1], "past": [1]}, {"z": [1]}):
        with pytest.raises(tinforge.InputError):
            state.run(inputs)
    assert state.get("past").tolist() == list(range(1, 40))
    with pytest.raises(tinforge.InputError, match="no output 'future'"):
        tinforge.State(engine, {"past": "future"})


def test_an_input_with_no_output_keeps_what_is_set():
    save_model("g (float[2] x, float[n] table) => (float[?] y) { y = Concat<axis=0>(table, x) }")
    state = tinforge.State(tinforge.open_engine("model.onnx"), {"table": ""})
    state.set("table", np.array([5], "f"))
    for x in ([1, 2], [3, 4]):
        assert state.run({"x": np.array(x, "f")})["y"].tolist() == [5, *x]
