"""`torch.compile` gives what eager PyTorch gives."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch_models import (
    ON_GPU,
    assert_same,
    compiled,
    inference,  # noqa: F401
    needs_host_tensors,
    nn,
    perceptron,
    torch,
)

import tinforge
from tinforge.torch import FallbackWarning, backend, engines

ROOT = Path(__file__).parents[2]
F = torch.nn.functional


def test_outputs_that_are_views_share_their_memory():
    def views(x):
        y = x.exp()
        return y, y[1:, ::2], y.t(), x[0], x.sin().split(2)[1]

    x = torch.randn(4, 6)
    twin = x.clone()
    found, expected = compiled(views)(x), views(twin)
    for results in (found, expected):
        results[1].zero_()
        results[3].fill_(5)
    assert_same((found, x), (expected, twin))
    assert [one.stride() for one in found] == [one.stride() for one in expected]


def test_outputs_have_pytorchs_strides_and_their_own_memory():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).to(memory_format=torch.channels_last)
    first, second = (x.to(memory_format=torch.channels_last) for x in torch.randn(2, 2, 3, 6, 7))
    fast = compiled(model)
    found = fast(first), fast(second)
    assert_same(found, (model(first), model(second)))
    assert found[0].stride() == model(first).stride()


def test_an_input_that_is_written_to():
    def update(cache, x):
        cache[:, 1:3] = x * 2
        return cache.sum(1)

    cache, twin, x = torch.ones(3, 5), torch.ones(3, 5), torch.randn(3, 2)
    assert_same((compiled(update)(cache, x), cache), (update(twin, x), twin))


@pytest.mark.parametrize(
    "view",
    [lambda x: x.t(), lambda x: x[::2], lambda x: x[0].expand(3, 8), lambda x: x[:0]],
    ids=["transposed", "strided", "expanded", "empty"],
)
def test_inputs_that_are_not_contiguous(view):
    model, x = perceptron(), view(torch.randn(8, 8))
    assert_same(compiled(model)(x), model(x))


def test_inputs_are_not_copied_unless_they_are_unaligned(monkeypatch):
    seen, enqueue = [], tinforge.Context.enqueue
    monkeypatch.setattr(
        tinforge.Context, "enqueue", lambda *args: seen.append(args[1]) or enqueue(*args)
    )
    fast, memory = compiled(lambda x: x * 2), torch.randn(9)
    aligned, unaligned = memory[:8], memory[1:]
    y = fast(aligned)
    assert set(seen[0].values()) == {aligned.data_ptr(), y.data_ptr()}
    assert_same(fast(unaligned), unaligned * 2)


def test_a_call_that_needs_gradients_stays_in_pytorch():
    model, x = perceptron(), torch.randn(3, 8)
    fast = compiled(model, strict=False)
    assert_same(fast(x), model(x))
    with torch.enable_grad():
        with pytest.warns(FallbackWarning, match="needs gradients"):
            found = torch.autograd.grad(fast(x).square().sum(), list(model.parameters()))
        assert_same(found, torch.autograd.grad(model(x).square().sum(), list(model.parameters())))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.mix(self.norm(x)).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).reshape(batch * length, 8) / length, length + 1


@pytest.mark.parametrize("dynamic", [None, True])
def test_one_engine_serves_all_sizes(dynamic):
    model, before = Block(), engines()
    fast = compiled(model, dynamic)
    for shape in [(2, 3, 8), (4, 5, 8), (3, 17, 8), (6, 6, 8)]:
        x = torch.randn(shape)
        assert_same(fast(x), model(x))
    assert len(set(engines()) - set(before)) == (1 if dynamic else 2)


def test_numbers_that_change_between_calls():
    def scaled(x, count, factor):
        return x.repeat(count, 1) * factor + count

    fast, x = compiled(scaled, strict=False), torch.randn(2, 3)
    for count, factor in [(2, 0.5), (3, 1.5), (5, -2.0), (4, 3.0)]:
        assert_same(fast(x, count, factor), scaled(x, count, factor))


@torch.library.custom_op("tinforge_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def test_what_cannot_be_compiled_stays_in_pytorch_and_is_named():
    def mixed(x):
        y = x.exp()
        return (twice(y.t()).view(x.shape[1], -1) + y.t()).tanh(), torch.fft.fft(y).abs()

    fast, before = compiled(mixed, dynamic=True, strict=False), engines()
    with pytest.warns(FallbackWarning, match=r"tinforge_tests\.twice.*_fft_r2c"):
        for x in (torch.randn(3, 4), torch.randn(5, 7)):
            assert_same(fast(x), mixed(x))
    assert len(set(engines()) - set(before)) == 2
    with pytest.raises(Exception, match=r"strict is set.*tinforge_tests\.twice"):
        compiled(mixed)(torch.randn(3, 4))


@pytest.mark.filterwarnings("ignore::tinforge.torch.FallbackWarning")
def test_random_numbers_follow_pytorchs_seed():
    def noisy(x):
        return F.dropout(x.exp(), 0.5) + torch.randn(4, 4, device=x.device) * torch.rand_like(x)

    x, results = torch.randn(4, 4), []
    for function in (compiled(noisy, strict=False), noisy):
        torch.manual_seed(1)
        results.append(function(x))
    assert_same(*results)


@pytest.mark.filterwarnings("ignore::tinforge.torch.FallbackWarning")
def test_sizes_that_depend_on_data():
    def positives(x):
        return (x * 2)[x > 0].exp().sum() + x.cos()

    fast = torch.compile(positives, backend=backend, fullgraph=True)
    for x in torch.randn(2, 9):
        assert_same(fast(x), positives(x))


# On a GPU, PyTorch's error is an assertion that ends the use of the device.
@needs_host_tensors
def test_a_bad_index_raises_pytorchs_error_and_fails_one_call():
    model = nn.Sequential(nn.Embedding(5, 4))
    fast, good = compiled(model), torch.tensor([0, 4])
    for bad in (5, -1):
        assert_same(fast(good), model(good))
        with pytest.raises(IndexError):
            fast(torch.tensor([0, bad]))
    assert_same(fast(good), model(good))


def test_threads_share_a_compiled_model():
    model, inputs = perceptron(), list(torch.randn(64, 3, 8))
    fast = compiled(model)
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(torch.no_grad()(fast), inputs)), list(map(model, inputs)))


def test_options_reach_the_engine():
    compiled(model := perceptron(), precision="bf16", cache_mode="off")(torch.randn(3, 8))
    assert engines()[-1].info.precision == "bf16"
    assert not Path("cache").exists()
    with pytest.raises(Exception, match="no option 'precison'"):
        compiled(model, precison="bf16")(torch.randn(3, 8))


def test_a_damaged_export_is_made_again():
    model, x = perceptron(), torch.randn(3, 8)
    compiled(model)(x)
    [entry] = Path("cache/torch").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    torch.compiler.reset()
    with pytest.warns(UserWarning, match="cannot read"):
        assert_same(compiled(model)(x), model(x))
    assert entry.stat().st_size > 100


def test_graphs_that_differ_in_a_constant_do_not_share_an_export():
    x = torch.arange(4)
    for function in (lambda x: x * 2, lambda x: x * 3, lambda x: x * 3.0):
        assert_same(compiled(function)(x), function(x))


LATER_PROCESS = """
import sys, torch
torch.manual_seed(0)
torch.set_grad_enabled(False)
model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Tanh())
assert "tinforge" not in sys.modules
fast = torch.compile(model, backend="tinforge", dynamic=True, options={"strict": True})
import tinforge.torch, tinforge._torch_export
if sys.argv[1] == "later":
    tinforge.torch.translate = tinforge._torch_export.translate = None
x = torch.randn(3, 8)
torch.testing.assert_close(fast(x), model(x))
engines = [*tinforge.torch.engines(), tinforge.open_engine(model, x)]
print(*(engine.cache_report.status for engine in engines))
"""


def test_the_entry_point_is_found_and_a_later_process_does_not_export():
    from make_wheel import write_metadata

    write_metadata(Path("site/tinforge-0.dist-info"), "0", "py3-none-any", "")
    path = os.pathsep.join(["site", str(Path(tinforge.__file__).parents[1])])
    for turn, expected in [("first", "miss miss"), ("later", "hit hit")]:
        command = [sys.executable, "-c", LATER_PROCESS, turn]
        found = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
        assert found.strip() == expected


@pytest.mark.skipif(not ON_GPU, reason="there are no streams")
def test_a_call_runs_on_the_current_stream():
    model, x = perceptron(), torch.randn(3, 8)
    fast, expected = compiled(model), model(x + 1)
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert_same(fast(x + 1), expected)
