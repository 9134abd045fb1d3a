"""What the tests of PyTorch share. Importing it skips a test module where PyTorch is absent."""

import contextlib
import os

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from tinforge.torch import backend  # noqa: E402

nn = torch.nn
ON_GPU = os.environ.get("TINFORGE_DEVICE", "").startswith("cuda")
needs_host_tensors = pytest.mark.skipif(ON_GPU, reason="tensors are on the GPU")


def compiled(model, dynamic=None, **options):
    """Anything that stays in PyTorch is an error, unless `strict` is turned off."""
    options = {"strict": True, "optimization_level": 0} | options
    return torch.compile(model, backend=backend, dynamic=dynamic, options=options)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def perceptron():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).eval()


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad(), torch.device("cuda") if ON_GPU else contextlib.nullcontext():
        yield
