"""Runs in a process of its own, as the simulated GPU takes the place of a library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT, save_model

SCRIPT = """
from c_library import *
import pytest

engine = get("engine_open", "model.onnx", make_options(device="cuda"))
kind, ordinal = c_int32(), c_int32(9)
call("engine_device", engine, byref(kind), byref(ordinal))
assert (kind.value, ordinal.value) == (1, 0)
context = get("context_create", engine, -1)
x = np.float32([1, 2, 3, 4])
bind_dlpack(context, "input", 0, x)
with pytest.raises(Failure, match="'x' is in host memory, but enqueue needs it in .* cuda:0"):
    call("context_enqueue", context, None)
call("context_run", context)
assert output(context).tolist() == [2, 4, 6, 8]

# The simulated device's addresses are the host's, with this bit.
ON_DEVICE = 1 << 62
on_device = Tensor.of(x)
on_device.data |= ON_DEVICE
call("context_bind_input", context, 0, byref(on_device))
call("context_enqueue", context, None)
call("context_bind_input_dlpack", context, 0, get("context_output_dlpack", context, 0))
with pytest.raises(Failure, match="'x' is in .* cuda:0, but run needs it in host memory"):
    call("context_run", context)
call("context_enqueue", context, None)
call("context_order_before", context, None)
call("context_check", context)
y = get("context_output", context, 0, kind=Tensor)
y.data ^= ON_DEVICE
assert y.numpy().tolist() == [4, 8, 12, 16]
"""


def test_tensors_are_on_the_side_that_a_run_needs():
    shutil.copytree(ROOT / "build/lib", "lib")
    shutil.copy(ROOT / "build/tests/libsimulated_gpu.so", "lib/libtinforge_cuda.so")
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    settings = {
        "TINFORGE_BINARY": str(Path("bin/tinforge").resolve()),
        "PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/capi",
    }
    command = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
