"""The DLPack protocol in both directions, with capsules that are made and read by hand."""

import contextlib
import ctypes
import gc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import save_model

import tinforge

READ_ONLY, IS_COPY, IS_PADDED = 1, 2, 4
# By NumPy's name: DLPack's code and bits.
TYPES = {
    "bool": (6, 8),
    "int16": (0, 16),
    "uint8": (1, 8),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float4_e2m1fn": (17, 4),
    "int4": (0, 4),
    "uint4": (1, 4),
    "int2": (0, 2),
    "uint2": (1, 2),
}
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


NAME = b"dltensor_versioned"
new_capsule = python_api(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
pointer_in = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def content_of(capsule):
    content = Versioned.from_address(pointer_in(capsule, NAME))
    content.capsule = capsule
    return content


class Producer:
    """Another library's array, which notes what it is asked and when it is released."""

    everything = ()  # A consumer may release a tensor at any later time.

    def __init__(self, array, flags=0, device=(1, 0), **fields):
        self.array, self.device, self.requests, self.releases = array, device, [], []
        code, bits = TYPES.get(array.dtype.name, (2, 32))
        sizes = ctypes.c_int64 * array.ndim
        described = {
            "major": 1,
            "minor": 1,
            "deleter": Deleter(self.releases.append),
            "flags": flags,
            "data": array.ctypes.data - 32,
            "byte_offset": 32,
            "device": device,
            "rank": array.ndim,
            "code": code,
            "bits": bits,
            "lanes": 1,
            "shape": sizes(*array.shape),
            "strides": sizes(*(stride // array.itemsize for stride in array.strides)),
        }
        self.content = Versioned(**described | fields)
        Producer.everything += (self,)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        self.requests.append(options)
        if "max_version" not in options:
            raise BufferError("it needs DLPack 1.0")
        return new_capsule(ctypes.addressof(self.content), NAME, None)


def numbers(name, values):
    return np.array(values, np.float32).astype(getattr(ml_dtypes, name, name))


def casting(source, target):
    codes = [onnx.helper.np_dtype_to_tensor_dtype(numbers(x, []).dtype) for x in (source, target)]
    names = [onnx.TensorProto.DataType.Name(code).lower() for code in codes]
    save_model(f"g ({names[0]}[n] x) => ({names[1]}[n] y) {{ y = Cast<to = {codes[1]}>(x) }}")
    return tinforge.open_engine("model.onnx", device="cpu")


def samples(name):
    return [0.5, 4, 1] if "float" in name else [-2, 1, 0] if name.startswith("int") else [1, 0, 1]


@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_exported_with_its_own_code(name):
    y = casting("float32", name).run({"x": np.float32(samples(name))}, on_device=True)["y"]
    found = content_of(y.__dlpack__(max_version=(1, 1)))
    assert (found.code, found.bits, found.lanes) == (*TYPES[name], 1)
    assert found.flags == (IS_PADDED if found.bits < 8 else 0)
    assert (found.rank, found.shape[0], found.strides[0], *found.device) == (1, 3, 1, 1, 0)
    wanted = numbers(name, samples(name)).tobytes()
    assert ctypes.string_at(found.data + found.byte_offset, len(wanted)) == wanted


@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_imported_by_its_own_code(name):
    engine = casting(name, "float32")
    flags = IS_PADDED if TYPES[name][1] < 8 else 0
    x = numbers(name, samples(name))
    assert engine.run({"x": Producer(x, flags)})["y"].tolist() == samples(name)
    assert engine.run({"x": Producer(x[::-1], flags)})["y"].tolist() == samples(name)[::-1]
    y = engine.create_context().enqueue({"x": Producer(x, flags)})["y"]
    assert y.numpy().tolist() == samples(name)


def test_a_type_is_never_passed_as_other_numbers():
    y = casting("float32", "int4").run({"x": np.float32([-2, 1])}, on_device=True)["y"]
    for version in (None, (0, 8), (1, 0)):
        with pytest.raises(BufferError, match="cannot describe int4"):
            y.__dlpack__(max_version=version)
    with pytest.raises(tinforge.InputError, match=r"input 'x'.*packed"):
        casting("int4", "float32").run({"x": Producer(numbers("int4", [1, 2]))})
    y = casting("float32", "float8_e4m3fn").run({"x": np.float32([0.125])}, on_device=True)["y"]
    with contextlib.suppress(BufferError, RuntimeError):  # Only recent NumPy takes float8.
        assert np.from_dlpack(y).astype(np.float32) == [0.125]
    with pytest.raises(tinforge.InputError, match="is float8_e4m3fn"):
        casting("uint8", "float32").run({"x": y})
    assert casting("float8_e4m3fn", "float32").run({"x": y})["y"].tolist() == [0.125]


@pytest.fixture
def doubling():
    save_model("g (float[n] x) => (float[n] y) { y = Add(x, x) }")
    return tinforge.open_engine("model.onnx", device="cpu").create_context()


def test_an_output_that_cannot_be_written_is_refused(doubling):
    x, y = np.float32([1, 2, 3, 4]), np.zeros(4, np.float32)
    for buffer, cause in [
        (Producer(y, READ_ONLY), "read-only"),
        (memoryview(y).toreadonly(), "read-only"),
        (Producer(y, IS_COPY), "only a copy"),
        (Producer(y[::-1]), "contiguous"),
        (Producer(y, major=2), "DLPack 2"),
        (Producer(y, code=5), "DLPack code 5"),
        (Producer(y, device=(10, 0)), "not on the engine's device"),
        ("y", "not an array"),
    ]:
        with pytest.raises(tinforge.InputError, match=f"buffer 'y': .*{cause}"):
            doubling.enqueue({"x": x, "y": buffer})
    assert not y.any()
    doubling.enqueue({"x": Producer(x, READ_ONLY), "y": Producer(y)})
    assert y.tolist() == [2, 4, 6, 8]


def test_a_borrowed_array_is_released_once(doubling):
    x = Producer(np.float32([1, 2]))
    doubling.enqueue({"x": x})
    doubling.enqueue({"x": np.float32([1, 2])})
    gc.collect()
    assert x.releases == [ctypes.addressof(x.content)]


def test_a_library_older_than_dlpack_1_is_served(doubling):
    x, y = np.float32([1, 2]), np.zeros(2, np.float32)
    old = SimpleNamespace(
        __dlpack__=lambda stream=None: y.__dlpack__(), __dlpack_device__=y.__dlpack_device__
    )
    doubling.enqueue({"x": x, "y": old})
    assert y.tolist() == [2, 4]


def test_export_honours_its_options(doubling):
    y = doubling.enqueue({"x": np.float32([1, 2])})["y"]
    assert '"dltensor"' in repr(y.__dlpack__())
    assert '"dltensor"' in repr(y.__dlpack__(max_version=(0, 8)))
    shared = content_of(y.__dlpack__(max_version=(2, 0), dl_device=(1, 0), copy=False))
    copied = content_of(y.__dlpack__(max_version=(1, 0), copy=True))
    assert (shared.major, shared.flags, copied.flags) == (1, 0, IS_COPY)
    assert shared.data == np.from_dlpack(y).ctypes.data != copied.data
    assert np.from_dlpack(y, copy=True).tolist() == [2, 4]
    with pytest.raises(BufferError, match="cannot go to"):
        y.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="must be None"):
        y.__dlpack__(stream=1)
    with pytest.raises(ValueError, match="only copy"):
        np.asarray(y, copy=False)


def test_reading_an_output_reports_the_failure_of_its_run():
    save_model("g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    context = tinforge.open_engine("model.onnx", device="cpu").create_context()
    y = context.enqueue({"x": np.float32([1, 2]), "i": np.int64([5])})["y"]
    with pytest.raises(tinforge.InputError, match="out of range"):
        y.numpy()
