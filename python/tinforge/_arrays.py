"""Arrays on their way between other libraries and the extension."""

import threading
from typing import Any

import numpy as np

import tinforge._core as _core
from tinforge._errors import InputError

DLPACK_CPU, DLPACK_CUDA = 1, 2


def gpu_of(array: Any) -> int | None:
    """The number of the CUDA device that holds the array, if one does."""
    kind, number = getattr(array, "__dlpack_device__", lambda: (DLPACK_CPU, 0))()
    return number if kind == DLPACK_CUDA else None


def without_gradient(array: Any) -> Any:
    return array.detach() if getattr(array, "requires_grad", False) else array


def to_host(value: Any, dtype: str | None = None) -> Any:
    """What `Memory.from_host` takes, copied only if need be. Python's own numbers get `dtype`."""
    value = without_gradient(value)
    if hasattr(value, "contiguous"):  # PyTorch has types that NumPy lacks.
        return value.contiguous()
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") and gpu_of(value) is None:
        value = np.from_dlpack(value)
    array = np.asarray(value)
    is_untyped = dtype in np.sctypeDict and not hasattr(value, "dtype")
    if dtype and is_untyped and (array.size == 0 or np.can_cast(array.dtype, dtype, "same_kind")):
        array = np.asarray(value, dtype)
    if array.dtype.isbuiltin == 2:  # A type that a package such as ml_dtypes has added.
        return np.asarray(array, order="C").view(f"u{array.itemsize}"), array.dtype.name
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def to_numpy(memory: Any) -> np.ndarray:
    array = memory.to_numpy()
    if array.dtype.name == memory.dtype:
        return array
    try:
        import ml_dtypes
    except ImportError as error:
        raise InputError(f"NumPy has no {memory.dtype} without the package ml_dtypes") from error
    return array.view(getattr(ml_dtypes, memory.dtype))


class Copier:
    """Moves arrays to and from an engine's device, for any thread."""

    def __init__(self, engine: Any, device: str) -> None:
        self.gpu = int(device.removeprefix("cuda:")) if device.startswith("cuda:") else None
        self._context = engine.create_context(None)
        self._lock = threading.Lock()

    def copy(self, memory: Any, to_device: bool) -> Any:
        with self._lock:
            return self._context.copy(memory, to_device)

    def on_device(self, array: Any, stream: int, dtype: str | None = None) -> Any:
        """A Memory that work on `stream` may read. An array that is there already is not copied."""
        if isinstance(array, DeviceArray) or gpu_of(array) is not None:
            array = without_gradient(array)
            # A view that PyTorch has sliced or transposed is copied by it, on its own stream.
            if hasattr(array, "data_ptr") and (array.data_ptr() % 16 or not array.is_contiguous()):
                array = array.contiguous().clone()
            return self.borrow(array, stream)
        memory = _core.Memory.from_host(to_host(array, dtype))
        is_usable = self.gpu is None and memory.address % 16 == 0
        return memory if is_usable else self.copy(memory, to_device=True)

    def borrow(self, array: Any, stream: int) -> Any:
        """The array's own memory, which must be on the engine's device."""
        if gpu_of(array) != self.gpu:
            here, there = (
                f"cuda:{n}" if n is not None else "cpu" for n in (self.gpu, gpu_of(array))
            )
            raise InputError(f"an array is on {there}, but the engine is on {here}")
        if isinstance(array, DeviceArray):
            return array._memory
        if isinstance(array, np.ndarray):
            if not (array.flags.c_contiguous and array.dtype.isnative):
                raise InputError("a buffer must be contiguous, and in the machine's byte order")
            return _core.Memory.from_host(to_host(array))
        if self.gpu is None:
            return _core.Memory.from_host(without_gradient(array))
        # In DLPack, 1 names the default stream. The producer makes that stream wait for the array.
        return _core.Memory.from_dlpack(without_gradient(array).__dlpack__(stream=stream or 1))


class DeviceArray:
    """An output in the memory of an engine's device. DLPack shares it, and `numpy()` copies it."""

    def __init__(self, memory: Any, copier: Copier) -> None:
        self._memory = memory
        self._copier = copier

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._memory.shape)

    @property
    def dtype(self) -> str:
        return self._memory.dtype

    def numpy(self) -> np.ndarray:
        return to_numpy(self._copier.copy(self._memory, to_device=False))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._copier.gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        gpu = self._copier.gpu
        return self._memory.to_dlpack(-1 if gpu is None else gpu).__dlpack__(**options)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}, {self.shape})"
