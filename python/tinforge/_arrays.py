"""Arrays on their way between other libraries and the extension."""

import contextlib
import sys
import threading
from typing import Any

import numpy as np

import tinforge._core as _core
from tinforge._errors import InputError

DLPACK_CPU, DLPACK_CUDA = 1, 2
DLPACK_VERSION = (1, 1)
# DLPack's names for CUDA's default stream, whose handle is 0, and for asking for no ordering.
DEFAULT_STREAM, NO_STREAM = 1, -1


def gpu_of(array: Any) -> int | None:
    """The number of the CUDA device that holds the array, if one does."""
    kind, number = getattr(array, "__dlpack_device__", lambda: (DLPACK_CPU, 0))()
    return number if kind == DLPACK_CUDA else None


def without_gradient(array: Any) -> Any:
    return array.detach() if getattr(array, "requires_grad", False) else array


def on_its_gpu(array: Any) -> contextlib.AbstractContextManager[Any]:
    """PyTorch shares only tensors on its current device, and orders that device's stream."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
        return torch.cuda.device(array.device)
    return contextlib.nullcontext()


def from_dlpack(array: Any, use: _core.Use, stream: int = 0) -> Any:
    """The array's Memory. On a GPU, its library makes `stream` wait for the work that writes it."""
    gpu = gpu_of(array)
    options = {} if gpu is None else {"stream": stream or DEFAULT_STREAM}
    try:
        with on_its_gpu(array):
            try:
                capsule = array.__dlpack__(max_version=DLPACK_VERSION, **options)
            except TypeError:  # Its library is older than DLPack 1.0.
                capsule = array.__dlpack__(**options)
    except BufferError as error:
        raise InputError(f"its library cannot share it: {error}") from error
    return _core.Memory.from_dlpack(capsule, -1 if gpu is None else gpu, use)


def to_host(value: Any, dtype: str | None = None) -> Any:
    """What `Memory.from_host` takes, copied only if need be. Python's own numbers get `dtype`."""
    value = without_gradient(value)
    if hasattr(value, "contiguous"):  # PyTorch has types that NumPy lacks.
        return value.contiguous()
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__") and gpu_of(value) is None:
        memory = from_dlpack(value, _core.Use.COPY_IF_STRIDED)
        return memory.to_numpy(), memory.dtype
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
            # PyTorch copies a view on its current stream, which `borrow` makes `stream` follow.
            if hasattr(array, "data_ptr"):
                array = array.contiguous()
                array = array.clone() if array.data_ptr() % 16 else array
            return self.borrow(array, stream)
        memory = _core.Memory.from_host(to_host(array, dtype))
        is_usable = self.gpu is None and memory.address % 16 == 0
        return memory if is_usable else self.copy(memory, to_device=True)

    def borrow(self, array: Any, stream: int, is_output: bool = False) -> Any:
        """The array's own memory, which must be on the engine's device."""
        if gpu_of(array) != self.gpu:
            here, there = (
                f"cuda:{n}" if n is not None else "cpu" for n in (self.gpu, gpu_of(array))
            )
            raise InputError(f"it is on {there}, but the engine is on {here}")
        if isinstance(array, DeviceArray):
            return array._memory
        if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
            use = _core.Use.WRITE if is_output else _core.Use.READ
            return from_dlpack(without_gradient(array), use, stream)
        try:
            array = array if isinstance(array, np.ndarray) else np.asarray(memoryview(array))
        except TypeError:
            raise InputError(f"it is {type(array).__name__}, not an array or an address") from None
        if is_output and not array.flags.writeable:
            raise InputError("it is read-only")
        if not (array.flags.c_contiguous and array.dtype.isnative):
            raise InputError("it must be contiguous, and in the machine's byte order")
        return _core.Memory.from_host(to_host(array))


class Writer:
    """A context, as the arrays that its enqueued runs write know it."""

    def __init__(self, core: Any, lock: "threading.Lock") -> None:
        self._core = core
        self._lock = lock

    def order_before(self, stream: int) -> None:
        with self._lock:
            self._core.order_before(stream)

    def wait(self) -> None:
        with self._lock:
            self._core.check()


class DeviceArray:
    """An output in the memory of an engine's device. DLPack shares it, and `numpy()` copies it.

    Both come after the run that writes it, as does a run that is given it.
    """

    def __init__(self, memory: Any, copier: Copier, owner: Writer, is_pending: bool) -> None:
        self._memory = memory
        self._copier = copier
        # The owner gives the memory to a later run, so it must know each stream that reads it.
        self._owner = owner
        self._writer = owner if is_pending else None  # None once the run is known to have ended.

    def _order_before(self, stream: int, reader: Writer | None = None) -> None:
        # A context orders its own calls, and on the CPU a run has ended when `enqueue` returns.
        if self._copier.gpu is None:
            return
        for context in {self._owner, self._writer}:
            if context is not None and context is not reader:
                context.order_before(stream)

    def _copy(self, to_device: bool) -> Any:
        if (writer := self._writer) is not None:
            writer.wait()
            self._writer = None
        return self._copier.copy(self._memory, to_device)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._memory.shape)

    @property
    def dtype(self) -> str:
        return self._memory.dtype

    def numpy(self) -> np.ndarray:
        return to_numpy(self._copy(to_device=False))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("NumPy can only copy a DeviceArray; from_dlpack shares one")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._copier.gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        target = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        moves = target != own
        if moves and target != (DLPACK_CPU, 0):
            raise BufferError(f"the array is on DLPack device {own}, and cannot go to {target}")
        if moves and copy is False:
            raise BufferError("the array is on a GPU, so only a copy can be on the host")
        if own[0] == DLPACK_CPU and stream not in (None, NO_STREAM):
            raise ValueError("the array is on the CPU, so `stream` must be None")
        copies = bool(copy) or moves
        memory = self._copy(to_device=not moves) if copies else self._memory
        if stream != NO_STREAM:
            self._order_before(0 if stream is None or stream == DEFAULT_STREAM else stream)
        gpu = target[1] if target[0] == DLPACK_CUDA else -1
        return memory.to_dlpack(gpu, max_version or (0, 0), copies)

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}, {self.shape})"
