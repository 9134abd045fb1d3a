"""Operators whose ONNX converters alone would not give PyTorch's answer."""

import pytest
from torch_models import assert_same, compiled, inference, nn, torch  # noqa: F401

from tinforge import UnsupportedError, _torch_operators, open_engine
from tinforge.torch import FallbackWarning

F = torch.nn.functional


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def fill_from_a_row(x):
    y = x.clone()
    y[:, :, 1:3] = x[0, 0, 0]
    return y


def attend_to_nothing(x):
    mask = torch.arange(6)[:, None] > torch.arange(6)
    additive = torch.zeros(6, 6).masked_fill(~mask, -torch.inf)
    return sum(F.scaled_dot_product_attention(x, x, x, one) for one in (mask, additive))


MENDED = {
    "broadcast_copy": fill_from_a_row,
    "unread_addend": lambda x: torch.baddbmm(x[0] * torch.nan, x[0], x[1], beta=0, alpha=2),
    "norm_of_all": lambda x: torch.linalg.vector_norm(x, keepdim=True) + x.amax(),
    "squeeze_nothing": lambda x: x.squeeze(1) + 1,
    "groups_of_one": lambda x: F.scaled_dot_product_attention(x, x, x, enable_gqa=True),
    "causal_with_more_keys": lambda x: F.scaled_dot_product_attention(
        x[:, :, :2], x, x, is_causal=True
    ),
    "floor_division": lambda x: x.round() // 0.1 + x.round() % -0.1 + x.long() % 1.5,
    "large_exponents": lambda x: torch.logaddexp(x * 200, x),
    "restrided_pool": lambda x: F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1) + 1,
    "masked_rows": attend_to_nothing,
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, 3) + F.adaptive_avg_pool2d(x, 4).sum(),
    "resize": lambda x: (
        F.interpolate(x, scale_factor=1.7, mode="bilinear") + F.interpolate(x, scale_factor=1.7)
    ),
}
LEFT = {
    "divisor": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    "antialias": lambda x: F.interpolate(x, 4, mode="bilinear", antialias=True, align_corners=True),
    "mean": lambda x: x.scatter_reduce(0, torch.zeros_like(x, dtype=torch.int64), x * 2, "mean"),
    "mean of nothing": lambda x: x[:0].mean(0).isnan(),
}


@pytest.mark.parametrize("case", MENDED)
def test_mended(case):
    function, x = MENDED[case], torch.randn(2, 3, 6, 6)
    assert_same(compiled(function)(x), function(x))
    found = open_engine(Calling(function), x, optimization_level=0).run({"x": x})["output"]
    assert_same(torch.from_numpy(found), function(x))


@pytest.mark.parametrize("case", LEFT)
def test_left_to_pytorch(case):
    function, x = LEFT[case], torch.randn(2, 3, 6, 6)
    with pytest.warns(FallbackWarning, match="converter differs"):
        assert_same(compiled(function, strict=False)(x), function(x))
    with pytest.raises(UnsupportedError, match="converter differs"):
        open_engine(Calling(function), x)


def test_the_first_call_finds_a_converter_that_is_not_known_to_be_wrong(monkeypatch):
    monkeypatch.setattr(_torch_operators, "_WRONG_IF", {})
    function, (first, second) = LEFT["divisor"], torch.randn(2, 2, 3, 6, 6)
    fast = compiled(function, strict=False)
    with pytest.warns(FallbackWarning, match="differed from PyTorch"):
        assert_same(fast(first), function(first))
    assert_same(fast(second), function(second))


def test_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(model)(x), model(x), atol=0.05, rtol=0.05)
