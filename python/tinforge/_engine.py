import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import tinforge._core as _core
from tinforge._arrays import Copier, DeviceArray, Writer, gpu_of, to_host, to_numpy
from tinforge._errors import InputError
from tinforge._types import CacheReport, EngineInfo, Signature, TensorSpec

_STATUSES: tuple[Literal["hit", "miss", "off"], ...] = ("hit", "miss", "off")


def _any_on_gpu(arrays: Mapping[str, Any]) -> bool:
    return any(gpu_of(array) is not None for array in arrays.values())


def _each(
    role: str, arrays: Mapping[str, Any], convert: Callable[[str, Any], Any]
) -> dict[str, Any]:
    """Converts each array, and names the one that cannot be."""
    converted = {}
    for name, array in arrays.items():
        try:
            converted[name] = convert(name, array)
        except InputError as error:
            raise InputError(f"{role} '{name}': {error}") from error.__cause__
    return converted


class Context:
    """Runs an engine for one thread at a time. `Engine.create_context` makes one."""

    def __init__(self, engine: "Engine", profile: int | None) -> None:
        self._core = engine._core.create_context(profile)
        self._copier = engine._copier
        self._types = {spec.name: spec.dtype for spec in engine.signature.inputs}
        self._output_types = {spec.name: spec.dtype for spec in engine.signature.outputs}
        self._lock = threading.Lock()
        self._writer = Writer(self._core, self._lock)
        self._enqueue_shapes: dict[str, list[int]] | None = None

    def run(self, inputs: Mapping[str, Any], *, on_device: bool = False) -> dict[str, Any]:
        """Runs on NumPy or DLPack arrays, and waits.

        The outputs are NumPy arrays, or DeviceArrays if `on_device` is set or an input is on a GPU.
        They come in the model's order.
        """
        if not hasattr(inputs, "keys"):
            raise InputError(f"the inputs are a dictionary by name, not {type(inputs).__name__}")
        # Asked first, as `_core.run` would have such an array exported just to learn where it is.
        may_be_on_gpu = self._copier.gpu is not None or DeviceArray in map(type, inputs.values())
        if on_device or (may_be_on_gpu and _any_on_gpu(inputs)):
            return self._run_on_device(inputs)
        with self._lock:
            outputs = self._core.run(dict(inputs))
        if outputs is None:
            if _any_on_gpu(inputs):
                return self._run_on_device(inputs)
            plain = _each("input", inputs, self._made_plain)
            with self._lock:
                outputs = self._core.run(plain)
        return {
            name: to_numpy(output) if type(output := outputs[name]) is _core.Memory else output
            for name in self._output_types
        }

    def _made_plain(self, name: str, array: Any) -> Any:
        plain = to_host(array, self._types.get(name))
        _core.Memory.from_host(plain)
        return plain

    def _order_after_writers(self, arrays: Iterable[Any], stream: int) -> None:
        """This takes the locks of other contexts, so this one's must be free."""
        for array in arrays:
            if isinstance(array, DeviceArray) and array._copier.gpu == self._copier.gpu:
                array._order_before(stream, self._writer)

    def _run_on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        memories = _each(
            "input", inputs, lambda name, x: self._copier.on_device(x, 0, self._types.get(name))
        )
        self._order_after_writers(inputs.values(), 0)
        with self._lock:
            self._core.set_input_shapes({name: memory.shape for name, memory in memories.items()})
            try:
                made = self._enqueue(memories, 0)
                self._core.check()
            finally:
                # The caller has sized the buffers of later enqueues by these.
                if self._enqueue_shapes is not None:
                    self._core.set_input_shapes(self._enqueue_shapes)
        return self._as_arrays(made, is_pending=False)

    def _set_shapes(self, shapes: dict[str, list[int]]) -> None:
        self._core.set_input_shapes(shapes)
        self._enqueue_shapes = shapes

    def set_input_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """Sets the shapes for `enqueue`. Inputs of fixed shape may be left out."""
        with self._lock:
            self._set_shapes({name: list(shape) for name, shape in shapes.items()})

    def output_shape(self, name: str) -> tuple[int, ...] | None:
        """An output's shape at those shapes, or None if it depends on the inputs' values."""
        with self._lock:
            shape = self._core.output_shape(name)
        return None if shape is None else tuple(shape)

    def can_update_in_place(self, input: str, output: str) -> bool:
        """Whether `enqueue` may, at those shapes, be given one buffer for both."""
        with self._lock:
            return self._core.can_update_in_place(input, output)

    def enqueue(self, buffers: Mapping[str, Any], stream: int = 0) -> dict[str, DeviceArray]:
        """Starts a run on a CUDA stream, with no copy or wait; on the CPU it also finishes it.

        A buffer is an array on the engine's device, or an address. If every input is an array,
        their shapes are set first. Outputs with no buffer are allocated and returned.
        """

        def borrow(name: str, buffer: Any) -> Any:
            is_output = name in self._output_types
            return buffer if type(buffer) is int else self._copier.borrow(buffer, stream, is_output)

        memories = _each("buffer", buffers, borrow)
        self._order_after_writers(buffers.values(), stream)
        with self._lock:
            arrays = {name: one for name, one in memories.items() if type(one) is not int}
            if arrays.keys() >= self._types.keys():
                self._set_shapes({name: arrays[name].shape for name in self._types})
            elif arrays.keys() & self._types.keys():
                raise InputError("give every input as an array, or every one as an address")
            made = self._enqueue(memories, stream)
        for name in self._output_types.keys() & buffers.keys():
            if isinstance(buffers[name], DeviceArray):
                buffers[name]._writer = self._writer
        return self._as_arrays(made, is_pending=True)

    def _as_arrays(self, made: dict[str, Any], is_pending: bool) -> dict[str, DeviceArray]:
        return {
            name: DeviceArray(made[name], self._copier, self._writer, is_pending)
            for name in self._output_types
            if name in made
        }

    def _enqueue(self, memories: dict[str, Any], stream: int) -> dict[str, Any]:
        arrays = {name: one for name, one in memories.items() if type(one) is not int}
        for name, memory in arrays.items():
            self._check_buffer(name, memory)
        addresses = {name: getattr(one, "address", one) for name, one in memories.items()}
        return self._core.enqueue(addresses, stream, list(arrays.values()))

    def _check_buffer(self, name: str, memory: Any) -> None:
        dtype = self._types.get(name) or self._output_types.get(name)
        if dtype not in (None, memory.dtype):
            raise InputError(f"'{name}' is {memory.dtype}, but the model needs {dtype}")
        shape = self._core.output_shape(name) if name in self._output_types else None
        if shape not in (None, memory.shape):
            raise InputError(f"the buffer of '{name}' has shape {memory.shape}, not {shape}")

    def check(self) -> None:
        """Waits for enqueued runs. Raises InputError if one has met a value that it cannot take."""
        with self._lock:
            self._core.check()

    def scratch_bytes(self) -> int:
        """The device memory that `enqueue` needs for activations at the current shapes."""
        with self._lock:
            return self._core.scratch_bytes()

    def set_scratch(self, address: int, size: int) -> None:
        """Uses the caller's memory, aligned to 256 bytes, for that; 0 goes back to its own."""
        with self._lock:
            self._core.set_scratch(address, size)


class Engine:
    """A model compiled for one device, which any number of threads may use. See `open_engine`."""

    signature: Signature
    cache_report: CacheReport

    def __init__(self, core: Any) -> None:
        self._core = core
        inputs, outputs = (
            [
                TensorSpec(name, dtype, shape if shape is None else tuple(shape))
                for name, dtype, shape in specs
            ]
            for specs in core.signature()
        )
        self.signature = Signature(inputs, outputs)
        status, reason, path = core.cache_report()
        self.cache_report = CacheReport(_STATUSES[status], reason, path)
        self._copier = Copier(core, self.info.device)
        self._idle: list[Context] = []

    @property
    def info(self) -> EngineInfo:
        return self._core.info()

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX model's `metadata_props`."""
        return {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in self._core.metadata()
        }

    def create_context(self, profile: int | None = None) -> Context:
        """With no `profile`, each run takes the one that fits its shapes best."""
        return Context(self, profile)

    def run(self, inputs: Mapping[str, Any], *, on_device: bool = False) -> dict[str, Any]:
        """`Context.run`, on a context that no other thread is using."""
        try:
            context = self._idle.pop()
        except IndexError:
            context = self.create_context()
        try:
            return context.run(inputs, on_device=on_device)
        finally:
            self._idle.append(context)

    def save(self, path: str | os.PathLike[str], *, strip_weights: bool = False) -> None:
        """Writes an engine file, which appears whole or not at all. It holds the weights too,
        unless they are stripped: then it opens only with `weights` to refit it from.
        """
        self._core.save(os.fspath(path), strip_weights)

    def to_bytes(self, *, strip_weights: bool = False) -> bytes:
        """The content of that file, which `open_engine` also takes."""
        return self._core.to_bytes(strip_weights)
