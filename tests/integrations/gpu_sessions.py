"""Checks of tensors that ONNX Runtime keeps on a GPU, real or simulated. It imports no Tinforge."""

import numpy as np
import onnxruntime
from harness import dense_model, random_floats, save_model

NAME = "TinforgeExecutionProvider"


def open_session(path, **options):
    session = onnxruntime.InferenceSession(path, providers=[(NAME, options)], enable_fallback=0)
    assert session.get_providers()[0] == NAME
    return session


def on_gpu(array):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda")


def check_bound_tensors():
    weight, x = dense_model(), random_floats(3, 64)
    expected = np.maximum(x @ weight, 0)
    on_host = open_session("model.onnx", device="cpu")
    assert on_host.get_input_memory_infos()[0].name == "Cpu"
    np.testing.assert_allclose(on_host.run(None, {"x": x})[0], expected, atol=1e-4)
    for options in {}, {"device": "cuda"}, {"device_id": "0"}:
        session = open_session("model.onnx", **options)
        assert session.get_input_memory_infos()[0].name == "Cuda"
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", on_gpu(x))
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "cuda"
        np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], expected, atol=1e-4)
        assert session.run(None, {"x": x[:0]})[0].shape == (0, 64)


def check_unaligned_and_overlapping_tensors():
    weight, x = dense_model(), random_floats(3, 64)
    session = open_session("model.onnx")
    for offset in 0, 1:
        both = on_gpu(np.pad(x.ravel(), (offset, 0)))
        binding = session.io_binding()
        for bind, name in (binding.bind_input, "x"), (binding.bind_output, "y"):
            bind(name, "cuda", 0, np.float32, x.shape, both.data_ptr() + 4 * offset)
        session.run_with_iobinding(binding)
        found = both.numpy()[offset:].reshape(x.shape)
        np.testing.assert_allclose(found, np.maximum(x @ weight, 0), atol=1e-4)


def check_nodes_between_ours():
    text = """g (float[n] x) => (float[m] y) {
        a = Relu(x) b = Cast<to = 8>(a) c = Cast<to = 1>(b) d = NonZero(c)
        e = Cast<to = 1>(d) s = Constant<value_ints = [-1]>() y = Reshape(e, s) }"""
    session = open_session(save_model(text))
    assert session.run(None, {"x": np.float32([1, -2, 3, 0])})[0].tolist() == [0, 2]


def check_a_bad_index_fails_one_run():
    text = "g (int64[n] i) => (float[n] y) { y = Gather(w, i) }"
    session = open_session(save_model(text, weights={"w": np.float32([5, 6])}))
    with np.testing.assert_raises_regex(Exception, "out of range"):
        session.run(None, {"i": np.int64([2])})
    assert session.run(None, {"i": np.int64([1])})[0].tolist() == [6]


def check_all():
    check_bound_tensors()
    check_unaligned_and_overlapping_tensors()
    check_nodes_between_ours()
    check_a_bad_index_fails_one_run()
