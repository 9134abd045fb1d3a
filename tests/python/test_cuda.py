"""Sharing tensors, streams and graphs with PyTorch. It needs a GPU and PyTorch's CUDA build."""

import numpy as np
import pytest
from harness import dense_model, random_floats

import tinforge

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def dense():
    weight = dense_model()

    def check(x, y):
        expected = np.maximum(x.cpu().numpy() @ weight, 0)
        np.testing.assert_allclose(y.cpu().numpy(), expected, rtol=1e-4, atol=1e-3)

    return tinforge.open_engine("model.onnx", device="cuda"), check


def test_a_run_waits_for_the_stream_that_makes_its_input(dense):
    engine, check = dense
    x = torch.zeros(5, 64, device="cuda")
    engine.run({"x": x})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x += 1
        y = torch.from_dlpack(engine.run({"x": x})["y"])
    assert y.is_cuda
    check(torch.ones(5, 64), y)


def test_enqueue_can_be_captured_in_the_callers_graph(dense):
    engine, check = dense
    context = engine.create_context()
    x = torch.from_numpy(random_floats(5, 64)).cuda()
    context.set_input_shapes({"x": x.shape})
    y = torch.empty(context.output_shape("y"), device="cuda")

    def enqueue():
        context.enqueue({"x": x, "y": y}, stream=torch.cuda.current_stream().cuda_stream)

    for _ in range(3):
        enqueue()
    check(x, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        enqueue()
    x.neg_()
    graph.replay()
    check(x, y)


def test_exhausted_gpu_memory_is_a_clear_error(dense):
    engine, check = dense
    x = random_floats(1 << 22, 64)
    ballast = torch.empty(
        torch.cuda.mem_get_info()[0] - (1 << 29), dtype=torch.uint8, device="cuda"
    )
    with pytest.raises(tinforge.DeviceError, match="out of GPU memory"):
        engine.run({"x": x})
    del ballast
    torch.cuda.empty_cache()
    check(torch.from_numpy(x[:3]), torch.from_numpy(engine.run({"x": x[:3]})["y"]))
