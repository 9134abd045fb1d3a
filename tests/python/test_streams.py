"""A context on several CUDA streams. It needs a GPU and PyTorch's CUDA build."""

import ctypes

import numpy as np
import pytest
from harness import random_floats, save_model

import tinforge

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

WIDTH = 1024


@pytest.fixture
def context():
    """Gives y = x through 24 products, whose activations any overlapping run would spoil."""
    steps = " ".join(f"v{i + 1} = MatMul(v{i}, w)" for i in range(24))
    shape = f"float[n,{WIDTH}]"
    text = f"g ({shape} v0) => ({shape} y) {{ {steps} y = Identity(v24) }}"
    save_model(text, weights={"w": np.eye(WIDTH, dtype=np.float32)})
    return tinforge.open_engine("model.onnx", device="cuda", optimization_level=0).create_context()


def rows(seed):
    return torch.from_numpy(random_floats(2048, WIDTH, seed=seed)).cuda()


def delay(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(2_000_000_000)


def test_runs_on_unlike_streams_do_not_overlap(context):
    first, second = rows(1), rows(2)
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for _ in range(10):
        results = [torch.zeros_like(first), torch.zeros_like(first)]
        for x, y, stream in zip((first, second), results, streams, strict=True):
            context.enqueue({"v0": x, "y": y}, stream=stream.cuda_stream)
        assert torch.equal(torch.from_dlpack(context.run({"v0": -first})["y"]), -first)
        assert torch.equal(results[0], first)
        assert torch.equal(results[1], second)


def test_a_run_follows_a_replay_of_the_callers_graph(context):
    x, other = rows(1), rows(2)
    y, graph, side = torch.zeros_like(x), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    context.enqueue({"v0": x, "y": y})
    with torch.cuda.graph(graph):
        context.enqueue({"v0": x, "y": y}, stream=torch.cuda.current_stream().cuda_stream)
    for _ in range(5):
        y.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            graph.replay()
        assert torch.equal(torch.from_dlpack(context.run({"v0": other})["y"]), other)
        assert side.query()
        assert torch.equal(y, x)


def test_nothing_of_a_destroyed_stream_is_kept(context):
    driver, x = ctypes.CDLL("libcuda.so.1"), rows(1)
    for _ in range(20):
        stream = ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        y = context.enqueue({"v0": x}, stream=stream.value)["y"]
        assert driver.cuStreamDestroy_v2(stream) == 0
        assert np.array_equal(
            context.run({"v0": np.ones((1, WIDTH), "f")})["y"], np.ones((1, WIDTH))
        )
        context.check()
        assert torch.equal(torch.from_dlpack(y), x)


def test_an_enqueue_that_allocates_its_outputs_does_not_wait(context):
    x, side = rows(1), torch.cuda.Stream()
    for is_warm in (False, True):
        if is_warm:
            delay(side)
        for _ in range(8):
            y = torch.from_dlpack(context.enqueue({"v0": x}, stream=side.cuda_stream)["y"])
    assert not side.query()
    assert torch.equal(y, x)


@pytest.mark.parametrize("reader", ["default", "other"])
def test_a_released_output_is_not_written_while_it_is_read(context, reader):
    first, second, side = rows(1), rows(2), torch.cuda.Stream()
    reading = torch.cuda.default_stream() if reader == "default" else torch.cuda.Stream()
    kept = torch.zeros_like(first)
    torch.cuda.synchronize()
    addresses = {"v0": second.data_ptr()}
    with torch.cuda.stream(reading):
        y = torch.from_dlpack(context.enqueue({"v0": first}, stream=side.cuda_stream)["y"])
        delay(reading)
        kept.copy_(y)
    del y
    later = context.enqueue(addresses, stream=side.cuda_stream)["y"]
    torch.cuda.synchronize()
    assert torch.equal(kept, first)
    assert torch.equal(torch.from_dlpack(later), second)


def test_inputs_live_until_their_run_has_finished(context):
    x, side = rows(1), torch.cuda.Stream()
    results = [torch.zeros_like(x) for _ in range(4)]
    context.enqueue({"v0": x, "y": results[0]})
    delay(side)
    for factor, y in enumerate(results):
        context.enqueue({"v0": x * factor, "y": y}, stream=side.cuda_stream)
    context.check()
    for factor, y in enumerate(results):
        assert torch.equal(y, x * factor)
