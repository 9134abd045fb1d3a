"""Sharing tensors, streams and graphs with PyTorch. It needs a GPU and PyTorch's CUDA build."""

import numpy as np
import pytest
from harness import dense_model, random_floats, save_model
from test_dlpack import READ_ONLY, Producer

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


def delay(stream):
    """Keeps the stream busy for long enough that unordered work would overtake it."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(400_000_000)


@pytest.fixture
def late_output():
    """Gives y = 2 x from a run that has yet to start, with a new x at each call."""
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    engine = tinforge.open_engine("model.onnx", device="cuda")
    context, side, kept = engine.create_context(), torch.cuda.Stream(), []

    def enqueue():
        x = torch.full((1024,), len(kept) + 1.0, device="cuda")
        torch.cuda.synchronize()
        delay(side)
        y = context.enqueue({"x": x}, stream=side.cuda_stream)["y"]
        kept.append((x, y))
        return y, 2.0 * len(kept)

    enqueue()[0].numpy()
    yield engine, enqueue
    torch.cuda.synchronize()


def test_an_exported_output_follows_the_run_that_writes_it(late_output):
    _, enqueue = late_output
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        y, wanted = enqueue()
        with torch.cuda.stream(stream):
            assert torch.from_dlpack(y).clone().unique().tolist() == [wanted]


def test_a_copied_output_follows_the_run_that_writes_it(late_output):
    _, enqueue = late_output
    for read in (
        lambda y: y.numpy(),
        lambda y: np.from_dlpack(y, device="cpu"),
        lambda y: torch.from_dlpack(y.__dlpack__(copy=True)).cpu().numpy(),
    ):
        y, wanted = enqueue()
        assert set(read(y).tolist()) == {wanted}
    with pytest.raises(BufferError, match="only a copy"):
        y.__dlpack__(dl_device=(1, 0), copy=False)


def test_another_context_follows_the_run_that_writes_its_input(late_output):
    engine, enqueue = late_output
    other, stream = engine.create_context(), torch.cuda.Stream()
    for run in (other.run, lambda inputs: other.enqueue(inputs, stream=stream.cuda_stream)):
        for _ in range(2):  # The first call may wait for the device as it allocates.
            y, wanted = enqueue()
            assert set(run({"x": y})["y"].numpy().tolist()) == {2 * wanted}


def test_a_run_follows_an_enqueue_on_another_stream(dense):
    engine, check = dense
    context, side = engine.create_context(), torch.cuda.Stream()
    first, second = (torch.from_numpy(random_floats(512, 64, seed=n)).cuda() for n in (1, 2))
    for _ in range(3):
        delay(side)
        early = context.enqueue({"x": first}, stream=side.cuda_stream)["y"]
        late = context.run({"x": second})["y"]
        check(first, torch.from_dlpack(early))
        check(second, torch.from_dlpack(late))


@pytest.mark.parametrize("gpu", [0, 1])
def test_views_are_copied_in_order_whatever_the_current_device(gpu):
    if gpu >= torch.cuda.device_count():
        pytest.skip("there is one GPU")
    save_model("g (float[n,m] x) => (float[n,m] y) { y = Add(x, x) }")
    engine = tinforge.open_engine("model.onnx", device=f"cuda:{gpu}")
    base, side = torch.zeros(65, 65, device=f"cuda:{gpu}"), torch.cuda.Stream(gpu)
    torch.cuda.synchronize(gpu)
    current = torch.cuda.device_count() - 1 - gpu
    for view in (base, base.T, base[1:], base, base.T, base[1:]):
        delay(side)
        with torch.cuda.stream(side), torch.cuda.device(current):
            base += 1
            y = torch.from_dlpack(engine.run({"x": view})["y"])
            assert torch.cuda.current_device() == current
            assert torch.equal(y, 2 * view)
    with torch.cuda.device(current):
        y = torch.empty_like(base)
        context = engine.create_context()
        context.enqueue({"x": base, "y": y}, stream=side.cuda_stream)
        context.check()
        assert y.unique().tolist() == [12]


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "bfloat16"])
def test_narrow_floats_keep_their_values(name):
    kind = name.replace("_", "")
    save_model(
        f"g ({kind}[n] x) => ({kind}[n] y) "
        "{ f = Cast<to = 1>(x) twice = Add(f, f) y = CastLike(twice, x) }"
    )
    engine = tinforge.open_engine("model.onnx", device="cuda")
    x = torch.tensor([0.0625, -3]).to(getattr(torch, name))
    for given in (x, x.cuda()):
        y = torch.from_dlpack(engine.run({"x": given}, on_device=True)["y"])
        assert (y.dtype, y.float().tolist()) == (x.dtype, [0.125, -6])


def test_a_read_only_device_buffer_is_refused_as_an_output(dense):
    engine, check = dense
    x, y = torch.ones(2, 64, device="cuda"), torch.zeros(2, 64, device="cuda")
    side, context = torch.cuda.Stream(), engine.create_context()

    def read_only(tensor):
        return Producer(np.zeros((2, 64), "f"), READ_ONLY, (2, 0), data=tensor.data_ptr() - 32)

    with pytest.raises(tinforge.InputError, match="buffer 'y': it is read-only"):
        context.enqueue({"x": x, "y": read_only(y)})
    torch.cuda.synchronize()
    given = read_only(x)
    for stream in (0, side.cuda_stream):
        context.enqueue({"x": given, "y": y}, stream=stream)
    context.check()
    assert [request["stream"] for request in given.requests] == [1, side.cuda_stream]
    check(x, y)
