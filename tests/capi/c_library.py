"""libtinforge_c through ctypes, as another language would bind it."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_void_p

import numpy as np
from harness import TINFORGE
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

library = ctypes.CDLL(TINFORGE.parent.parent / "lib/libtinforge_c.so")
for function in ["last_error", "version", "option_name"]:
    getattr(library, f"tinforge_{function}").restype = c_char_p

STATUSES = ["ok", "error", "file", "model", "unsupported", "input", "device"]


class Failure(Exception):
    pass


class Tensor(ctypes.Structure):
    _fields_ = (
        ("element", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )

    @staticmethod
    def of(array):
        shape = (c_int64 * array.ndim)(*array.shape)
        return Tensor(np_dtype_to_tensor_dtype(array.dtype), array.ndim, shape, array.ctypes.data)

    def numpy(self):
        array = np.empty(self.shape[: self.rank], tensor_dtype_to_np_dtype(self.element))
        ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("element", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("size_names", POINTER(c_char_p)),
    )


class UnsupportedNode(ctypes.Structure):
    _fields_ = (("index", c_int64), ("name", c_char_p), ("op", c_char_p), ("reason", c_char_p))


def call(name, *arguments):
    encoded = (one.encode() if isinstance(one, str) else one for one in arguments)
    if status := getattr(library, f"tinforge_{name}")(*encoded):
        raise Failure(f"{STATUSES[status]}: {library.tinforge_last_error().decode()}")


def get(name, *arguments, kind=c_void_p):
    """Calls a function whose last parameter takes its result."""
    result = kind()
    call(name, *arguments, byref(result))
    return result


def get_list(name, *arguments, kind):
    items, count = POINTER(kind)(), c_int32()
    call(name, *arguments, byref(items), byref(count))
    return None if count.value < 0 else items[: count.value]


def make_options(**values):
    options = get("options_create")
    for name, value in values.items():
        call("options_set", options, name, value)
    return options


def open_context(path="model.onnx", **values):
    options = make_options(**values)
    engine = get("engine_open", path, options)
    context = get("context_create", engine, -1)
    library.tinforge_options_destroy(options)
    library.tinforge_engine_destroy(engine)
    return context


def bind(context, role, index, array):
    call(f"context_bind_{role}", context, index, byref(Tensor.of(array)))


def output(context, index=0):
    return get("context_output", context, index, kind=Tensor).numpy()


CAPSULE = b"dltensor_versioned"
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def bind_dlpack(context, role, index, array):
    capsule = array.__dlpack__(max_version=(1, 0))
    call(f"context_bind_{role}_dlpack", context, index, c_void_p(_pointer_in(capsule, CAPSULE)))


def output_dlpack(context, index=0):
    class Producer:
        def __dlpack__(self, **_):
            return _capsule_of(get("context_output_dlpack", context, index), CAPSULE, None)

    return np.from_dlpack(Producer())
