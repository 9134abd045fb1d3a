import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int32, c_int64, c_uint64
from pathlib import Path

import numpy as np
import pytest
from c_library import (
    Failure,
    Port,
    Tensor,
    UnsupportedNode,
    bind,
    bind_dlpack,
    call,
    get,
    get_list,
    library,
    make_options,
    open_context,
    output,
    output_dlpack,
)
from harness import ROOT, dense_model, random_floats, save_model

import tinforge


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


def start(context, verb):
    call(*(("context_run", context) if verb == "run" else ("context_enqueue", context, None)))


def cache_status(engine):
    status, reason = c_int32(), c_char_p()
    call("engine_cache_report", engine, byref(status), byref(reason))
    return ["hit", "miss", "off"][status.value]


def test_the_library_has_every_declared_function():
    header = (ROOT / "include/tinforge/tinforge.h").read_text()
    declared = set(re.findall(r"\b(tinforge_\w+)\(", header))
    assert len(declared) > 25 and all(hasattr(library, name) for name in declared)
    assert library.tinforge_version().decode() == tinforge.__version__


def test_options_are_those_of_the_one_table():
    names = itertools.takewhile(bool, map(library.tinforge_option_name, itertools.count()))
    assert [name.decode() for name in names] == tinforge._core.option_names()
    dense_model()
    texts = {"name": "123", "threads": "1", "tf32": "False", "input_shapes": '{"x": [2, 64]}'}
    options = make_options(cache_dir='a "b"', cache_mode="use", **texts)
    assert cache_status(get("engine_open", "model.onnx", options)) == "miss"
    values = {"name": "123", "threads": 1, "input_shapes": {"x": [2, 64]}}
    tinforge.open_engine("model.onnx", cache_dir='a "b"', cache_mode="never_build", **values)
    assert cache_status(get("engine_open", "model.onnx", options)) == "hit"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("precison", "fp16", "there is no option 'precison'"),
        ("precision", "fp17", "it needs one of fp32, fp16, bf16"),
        ("threads", "two", "it needs a whole number"),
        ("guard", "maybe", "it needs true or false"),
        ("cache_dir", b"\xff", "is not UTF-8"),
    ],
)
def test_a_bad_option_is_refused(name, value, message):
    with pytest.raises(Failure, match=f"input: .*{message}"):
        make_options(**{name: value})


def test_ports_follow_the_model():
    save_model(
        """g (float[batch,3] z, int64 a, float[] free) => (float[batch,3] y, float[] b) {
        y = Relu(z) b = Neg(free) }"""
    )
    engine = get("engine_open", "model.onnx", None)

    def ports(role):
        return [
            (one.name, one.element, one.rank, one.shape[: one.rank], one.size_names[: one.rank])
            if one.rank > 0
            else (one.name, one.element, one.rank)
            for one in get_list(f"engine_{role}", engine, kind=Port)
        ]

    assert ports("inputs") == [
        (b"z", 1, 2, [-1, 3], [b"batch", b""]),
        (b"a", 7, 0),
        (b"free", 1, -1),
    ]
    assert ports("outputs") == [(b"y", 1, 2, [-1, 3], [b"batch", b""]), (b"b", 1, -1)]


@pytest.mark.parametrize("verb", ["run", "enqueue"])
def test_bindings_are_by_index_and_not_by_name(verb):
    save_model(
        """g (float[n] z, float[n] a) => (float[n] y, float[n] b) { y = Sub(z, a) b = Neg(a) }"""
    )
    context = open_context(device="cpu")
    for size in [5, 0, 40]:
        z, a, b = (random_floats(size, seed=seed) for seed in range(3))
        bind(context, "input", 0, z)
        bind(context, "input", 1, a)
        assert get_list("context_output_shape", context, 1, kind=c_int64) == [size]
        bind(context, "output", 1, b)
        start(context, verb)
        call("context_check", context)
        assert_close(output(context, 0), z - a)
        assert_close(b, -a)


def test_a_model_or_an_engine_opens_from_memory():
    weight, x = dense_model(), random_floats(3, 64)
    call("engine_save", get("engine_open", "model.onnx", None), "saved.engine")
    for path in ["model.onnx", "saved.engine"]:
        content = ctypes.create_string_buffer(Path(path).read_bytes(), Path(path).stat().st_size)
        engine = get("engine_from_bytes", content, c_uint64(len(content)), None)
        ctypes.memset(content, 0, len(content))
        context = get("context_create", engine, -1)
        bind(context, "input", 0, x)
        call("context_run", context)
        assert_close(output(context), np.maximum(x @ weight, 0))


@pytest.mark.parametrize("verb", ["run", "enqueue"])
def test_an_output_can_feed_the_next_runs(verb):
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    context = open_context(device="cpu")
    x = random_floats(1 << 20)  # So large that freeing it unmaps it.
    bind(context, "input", 0, x)
    call("context_run", context)
    call("context_bind_input", context, 0, byref(get("context_output", context, 0, kind=Tensor)))
    for _ in range(3):
        start(context, verb)
    assert_close(output(context), 4 * x)


@pytest.mark.parametrize("verb", ["run", "enqueue"])
def test_an_output_that_does_not_fit_its_binding_is_not_written(verb):
    dense_model()
    context = open_context(device="cpu")
    x, y = random_floats(3, 64), np.zeros((2, 64), np.float32)
    bind(context, "input", 0, x)
    bind(context, "output", 0, y)
    with pytest.raises(Failure, match=r"input: .*float32\[3,64\], but is bound to float32\[2,64\]"):
        start(context, verb)
    assert not y.any()


def test_a_size_that_depends_on_data_is_allocated():
    save_model("g (float[n] x) => (int64[1,k] y) { y = NonZero(x) }")
    context = open_context(device="cpu")
    x = np.float32([0, 3, 0, 4])
    bind(context, "input", 0, x)
    assert get_list("context_output_shape", context, 0, kind=c_int64) is None
    call("context_enqueue", context, None)
    assert output(context).tolist() == [[1, 3]]
    y = np.zeros((1, 2), np.int64)
    bind(context, "output", 0, y)
    with pytest.raises(Failure, match="depends on the inputs' values"):
        call("context_enqueue", context, None)


def test_a_failed_run_leaves_no_outputs_and_the_context_works_on():
    save_model("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    context = open_context()
    x, i = np.float32([4, 5, 6]), np.int64([1])
    bind(context, "input", 0, x)
    with pytest.raises(Failure, match="input: input 'i' is not bound"):
        call("context_run", context)
    bind(context, "input", 1, i)
    for index in [1, 3, 2]:
        i[0] = index
        if index < 3:
            call("context_run", context)
            assert output(context) == x[index]
            continue
        with pytest.raises(Failure, match=r"input: .*out of range"):
            call("context_run", context)
        with pytest.raises(Failure, match="until a run has succeeded"):
            output(context)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"element": 11}, "it is float64, but the model needs float32"),
        ({"element": 8}, "strings are not supported"),
        ({"rank": -1}, "its rank is -1"),
        ({"rank": 1 << 30}, "not from 0 to 32"),
        ({"shape": None}, "its shape is null"),
        ({"shape": (c_int64 * 2)(-1, 64)}, "negative size"),
        ({"data": None}, "its data is null"),
    ],
)
def test_a_bad_tensor_is_refused_and_does_not_leave_the_old_one_bound(change, message):
    dense_model()
    context = open_context()
    x = random_floats(3, 64)
    bind(context, "input", 0, x)
    tensor = Tensor.of(x)
    for name, value in change.items():
        setattr(tensor, name, value)
    with pytest.raises(Failure, match=f"input: input 'x': .*{message}"):
        call("context_bind_input", context, 0, byref(tensor))
    with pytest.raises(Failure, match="is not bound"):
        call("context_run", context)


def test_each_kind_of_error_has_its_status():
    save_model("g (float[2] x) => (float[2] y) { y = my.Op(x) }", "unknown.onnx")
    save_model("g (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", "invalid.onnx")
    dense_model()
    for path, options, message in [
        ("absent.onnx", None, "file: .*absent.onnx"),
        ("unknown.onnx", None, "unsupported: .*my.Op"),
        ("invalid.onnx", None, "model: .*Add"),
        ("model.onnx", make_options(device="cuda:99"), "device: "),
        (None, None, "input: the argument 'path' is null"),
    ]:
        with pytest.raises(Failure, match=message):
            get("engine_open", path, options)
    with pytest.raises(Failure, match="there is no input 1: the model has 1"):
        bind(open_context(), "input", 1, random_floats(1))


def test_no_function_follows_a_null_pointer():
    header = (ROOT / "include/tinforge/tinforge.h").read_text()
    for name, parameters in re.findall(r"TinforgeStatus tinforge_(\w+)\(([^)]*)\)", header):
        if name != "set_log_handler":
            with pytest.raises(Failure, match=r"input: the argument '\w+' is null"):
                call(name, *[None] * len(parameters.split(",")))
    for name in re.findall(r"void (tinforge_\w+_destroy)", header):
        getattr(library, name)(None)


def test_each_thread_has_its_own_context_and_message():
    weight = dense_model()
    engine = get("engine_open", "model.onnx", None)

    def work(seed):
        context, x = get("context_create", engine, -1), random_floats(seed + 1, 64, seed=seed)
        bind(context, "input", 0, x)
        library.tinforge_context_bind_input(context, 100 + seed, None)
        for _ in range(50):
            call("context_run", context)
        assert f"no input {100 + seed}".encode() in library.tinforge_last_error()
        assert_close(output(context), np.maximum(x @ weight, 0))
        library.tinforge_context_destroy(context)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [("bool", bool), ("uint8", "u1"), ("int16", "i2"), ("float16", "f2"), ("double", "f8")],
)
def test_dlpack_carries_tensors_both_ways(declared, dtype):
    save_model(f"g ({declared}[n,m] x) => ({declared}[m,n] y) {{ y = Transpose(x) }}")
    context = open_context()
    x = np.arange(6).reshape(2, 3).astype(dtype)
    bind_dlpack(context, "input", 0, x)
    call("context_run", context)
    shared = output_dlpack(context)
    y = np.zeros((3, 2), dtype)
    bind_dlpack(context, "output", 0, y)
    call("context_run", context)
    library.tinforge_context_destroy(context)
    for found in (shared, y):
        np.testing.assert_array_equal(found, x.T, strict=True)


def test_dlpack_tensors_that_cannot_be_used_are_refused():
    dense_model()
    context = open_context()
    x = random_floats(64, 64)
    with pytest.raises(Failure, match="input 'x': it must be contiguous"):
        bind_dlpack(context, "input", 0, x.T)
    with pytest.raises(Failure, match="DLPack code 5"):
        bind_dlpack(context, "input", 0, x.astype(np.complex64))
    x.flags.writeable = False
    bind_dlpack(context, "input", 0, x)
    with pytest.raises(Failure, match="output 'y': it is read-only"):
        bind_dlpack(context, "output", 0, x)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", []),
        (
            "(float[2] x) => (float[2] y) { a = Neg(x) [one] b = my.Op(a) y = Relu<odd=1>(b) }",
            [(1, "one", "my.Op", "the operator"), (2, "Relu->y", "Relu", "attribute 'odd'")],
        ),
        (
            "(float[2] x, float[3] z) => (float[2] y) { a = Neg(x) [sum] y = Add(a, z) }",
            [(1, "sum", "Add", "")],
        ),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", [(-1, "", "", "put '")] * 2),
    ],
)
def test_the_query_names_the_unsupported_nodes(graph, expected):
    content = Path(save_model(f"g {graph}")).read_bytes()
    for support in [
        get("support_query", "model.onnx", None),
        get("support_query_bytes", content, c_uint64(len(content)), None),
    ]:
        nodes = get_list("support_unsupported_nodes", support, kind=UnsupportedNode)
        for node, (*facts, reason) in zip(nodes, expected, strict=True):
            assert [node.index, node.name.decode(), node.op.decode()] == facts
            assert reason in node.reason.decode()
        library.tinforge_support_destroy(support)


def test_the_log_can_be_taken(capfd):
    dense_model()
    messages = []
    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, c_int32, c_char_p)(
        lambda *arguments: messages.append(arguments)
    )
    call("set_log_handler", handler, ctypes.c_void_p(7))
    try:
        open_context(device="cpu", tf32="true")
    finally:
        call("set_log_handler", None, None)
    assert (7, 1, b"only GPUs have TF32, so float32 is kept") in messages
    assert capfd.readouterr().err == ""
