"""Runs in a process of its own, as the simulated GPU takes the place of a library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT, save_model

# The simulated device's addresses are the host's, with one more bit.
SIMULATED = """
def to_device(x): return x.ctypes.data | 1 << 62
def to_host(address): return address ^ 1 << 62
"""
REAL = """
from ctypes import CDLL, c_size_t, c_uint64, addressof, c_float

cuda, results = CDLL("libcuda.so.1"), (c_float * 4)()

def to_device(x):
    primary, address = c_void_p(), c_uint64()
    assert not cuda.cuDevicePrimaryCtxRetain(byref(primary), 0)
    assert not cuda.cuCtxSetCurrent(primary)
    assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(x.nbytes))
    assert not cuda.cuMemcpy(address, c_uint64(x.ctypes.data), c_size_t(x.nbytes))
    return address.value

def to_host(address):
    assert not cuda.cuMemcpy(results, c_uint64(address), c_size_t(16))
    return addressof(results)
"""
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

on_device = Tensor.of(x)
on_device.data = to_device(x)
call("context_bind_input", context, 0, byref(on_device))
call("context_enqueue", context, None)
call("context_bind_input_dlpack", context, 0, get("context_output_dlpack", context, 0))
with pytest.raises(Failure, match="'x' is in .* cuda:0, but run needs it in host memory"):
    call("context_run", context)
call("context_enqueue", context, None)
call("context_order_before", context, None)
call("context_check", context)
y = get("context_output", context, 0, kind=Tensor)
y.data = to_host(y.data)
assert y.numpy().tolist() == [4, 8, 12, 16]
"""


def test_tensors_are_on_the_side_that_a_run_needs():
    shutil.copytree(ROOT / "build/lib", "lib")
    is_real = os.environ["TINFORGE_DEVICE"].startswith("cuda")
    if not is_real:
        shutil.copy(ROOT / "build/tests/libsimulated_gpu.so", "lib/libtinforge_cuda.so")
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    settings = {
        "TINFORGE_BINARY": str(Path("bin/tinforge").resolve()),
        "PYTHONPATH": f"{ROOT}/tests:{ROOT}/tests/capi",
    }
    command = [sys.executable, "-c", (REAL if is_real else SIMULATED) + SCRIPT]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
