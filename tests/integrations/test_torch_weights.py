"""`torch.compile` follows the weights, though engines have them compiled in."""

import copy
import ctypes
import gc

import numpy as np
import pytest
from torch_models import assert_same, compiled, inference, needs_host_tensors, nn, perceptron, torch  # noqa: F401

import tinforge.torch
from tinforge import _torch_onnx, _torch_run, _torch_weights


@pytest.fixture
def opened(monkeypatch):
    """For each engine that was opened, how many weights it has compiled in."""
    counts = []

    def counting(structure, weights, options):
        counts.append(len(weights))
        return _torch_onnx.open_with_weights(structure, weights, options)

    monkeypatch.setattr(_torch_run, "open_with_weights", counting)
    return counts


def test_two_instances_of_one_class_keep_their_own_engines(opened):
    models, x = [perceptron(), perceptron()], torch.randn(3, 8)
    fast = [compiled(model) for model in models]
    for index in [0, 1, 0, 1]:
        assert_same(fast[index](x), models[index](x))
    assert opened == [4, 4]


@needs_host_tensors
def test_a_list_operator_that_writes_through_a_read_only_pointer_is_noticed():
    def clear(tensors):
        for tensor in tensors:
            ctypes.memset(_torch_weights.address_of(tensor), 0, tensor.nbytes)

    library = torch.library.Library("like_cuda", "DEF")
    library.define("_foreach_clear_(Tensor(a!)[] self) -> ()")
    library.impl("_foreach_clear_", clear, "CPU")
    _torch_weights.watch_list_operators("like_cuda")
    model, x = perceptron(), torch.randn(3, 8)
    fast = compiled(model)
    fast(x)
    torch.ops.like_cuda._foreach_clear_([model[0].weight.data])
    assert_same(fast(x), model(x))


@pytest.mark.parametrize("how", ["foreach", "fused"])
def test_optimizers_work_while_list_operators_are_watched(how):
    model, x = perceptron(), torch.randn(3, 8)
    twin, fast = copy.deepcopy(model), compiled(model)
    fast(x)
    _torch_weights.watch_list_operators()
    for one, options in ((model, {how: True}), (twin, {"foreach": False})):
        for parameter in one.parameters():
            parameter.grad = torch.ones_like(parameter)
        torch.optim.Adam(one.parameters(), lr=0.5, **options).step()
    assert_same(fast(x), twin(x))


def swap_data(model):
    model[0].weight.data = torch.randn(16, 8)


def write_through_numpy(model):
    model[0].weight.detach().numpy()[5, 2] = 9


def step_optimizer(model):
    model[2].bias.grad = torch.ones(4)
    torch.optim.SGD(model.parameters(), lr=1).step()


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(perceptron().state_dict()),
    "assign": lambda model: model.load_state_dict(perceptron().state_dict(), assign=True),
    "in_place": lambda model: model[0].weight.mul_(2),
    "through_data": lambda model: model[2].weight.data[1].add_(1),
    "new_parameter": lambda model: setattr(model[2], "bias", nn.Parameter(torch.ones(4))),
    "new_data": swap_data,
    "optimizer": step_optimizer,
}


@pytest.mark.parametrize("change", [*CHANGES, pytest.param("numpy", marks=needs_host_tensors)])
def test_a_changed_weight_is_seen(change, opened):
    model, x = perceptron(), torch.randn(30, 8)
    fast = compiled(model)
    before = fast(x)
    CHANGES.get(change, write_through_numpy)(model)
    assert not torch.allclose(model(x), before)
    assert_same(fast(x), model(x))
    assert opened == [4, 4]


def test_a_changed_inference_tensor_is_seen():
    with torch.inference_mode():
        model, x = perceptron(), torch.randn(3, 8)
        fast = compiled(model)
        fast(x)
        model[0].weight.mul_(2)
        assert_same(fast(x), model(x))


def test_every_graph_that_shares_a_weight_sees_it_change():
    model, x = perceptron(), torch.randn(3, 8)
    first, second = compiled(lambda x: model(x)), compiled(lambda x: model(x) + 1)
    first(x), second(x)
    model[0].weight.data.neg_()
    assert_same(first(x), model(x))
    assert_same(second(x), model(x) + 1)


def test_a_write_of_the_same_values_builds_nothing(opened):
    model, x = perceptron(), torch.randn(3, 8)
    fast = compiled(model)
    fast(x)
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert_same(fast(x), model(x))
    assert opened == [4]


@pytest.mark.parametrize("change", ["in_place", "new_data"])
def test_a_weight_that_keeps_changing_becomes_an_input(change, opened):
    model, x = perceptron(), torch.randn(3, 8)
    fast = compiled(model)
    for _ in range(6):
        assert_same(fast(x), model(x))
        CHANGES[change](model)
    assert opened == [4, 4, 3]


@needs_host_tensors
def test_a_weight_in_numpys_memory_is_an_input(opened):
    model, x, array = perceptron(), torch.randn(3, 8), np.ones(4, np.float32)
    model[2].bias = nn.Parameter(torch.from_numpy(array))
    fast = compiled(model)
    fast(x)
    array[:] = 7
    assert_same(fast(x), model(x))
    assert opened == [3]


@pytest.mark.skipif(not _torch_weights.CAN_MOVE, reason="this PyTorch cannot move storage")
def test_weights_mapped_from_a_checkpoint_are_compiled_in_and_watched(opened):
    model, x = perceptron(), torch.randn(3, 8)
    torch.save(perceptron().state_dict(), "weights.pt")
    state = torch.load("weights.pt", mmap=True)
    model.load_state_dict(state, assign=True)
    fast, expected = compiled(model), model(x)
    assert_same(fast(x), expected)
    state["2.bias"].data.add_(1)
    assert_same(fast(x), expected + 1)
    assert opened == [4, 4]


def test_an_engine_goes_with_its_model():
    gc.collect()
    model, before = perceptron(), set(tinforge.torch.engines())
    compiled(model)(torch.randn(3, 8))
    assert len(set(tinforge.torch.engines()) - before) == 1
    del model
    gc.collect()
    assert set(tinforge.torch.engines()) <= before


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total.add_(self.layer(x).mean(0))
        return x * self.total


@pytest.mark.parametrize("make", [Accumulator, lambda: nn.Sequential(nn.BatchNorm1d(8))])
def test_a_buffer_that_forward_updates(make, opened):
    model = make()
    twin, fast = copy.deepcopy(model), compiled(model)
    for x in torch.randn(4, 3, 8):
        assert_same(fast(x), twin(x))
        assert_same(model.state_dict(), twin.state_dict())
    assert opened == [2]


def test_large_weights_go_through_a_file(monkeypatch):
    monkeypatch.setattr(_torch_onnx, "MAX_INLINE_BYTES", 0)
    model, x = nn.Sequential(nn.Linear(301, 299)), torch.randn(3, 301)
    engine = tinforge.open_engine(model, x)
    saved = tinforge.open_engine(engine.to_bytes())
    assert_same(torch.from_dlpack(saved.run({"input": x})["output"]), model(x))
    assert_same(compiled(model)(x), model(x))
