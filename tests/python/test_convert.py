import importlib.util
import sys

import pytest
from harness import failure, tinforge

THIS_PYTHON = {"TINFORGE_PYTHON": sys.executable}
CONVERT = ["convert", "model.pth", "-o", "model.safetensors"]


def test_missing_python_is_named():
    assert "TINFORGE_PYTHON" in failure(*CONVERT, env={"TINFORGE_PYTHON": "absent-python"})


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="PyTorch is installed")
def test_missing_pytorch_is_named():
    assert "needs PyTorch" in failure(*CONVERT, env=THIS_PYTHON)


def test_nested_shared_and_strided_tensors_are_kept():
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    base = torch.arange(6.0).reshape(2, 3)
    inner = {"t": base.T, "half": base.bfloat16(), "one": torch.tensor(True), "none": base[:0]}
    torch.save({"base": base, "inner": inner}, "model.pth")
    tinforge(*CONVERT, env=THIS_PYTHON)
    expected = {"base": base} | {f"inner.{name}": tensor for name, tensor in inner.items()}
    torch.testing.assert_close(load_file("model.safetensors"), expected, rtol=0, atol=0)

    for content, cause in [
        ({"epoch": 3}, "'epoch' has type int"),
        (torch.nn.ReLU(), "weights-only"),
    ]:
        torch.save(content, "model.pth")
        assert cause in failure(*CONVERT, env=THIS_PYTHON)
    assert load_file("model.safetensors").keys() == expected.keys()
