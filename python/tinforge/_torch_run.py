"""Runs a part of a compiled graph on PyTorch's tensors, with an engine for each set of weights."""

import collections
import functools
import itertools
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import tinforge._torch_weights as watching
from tinforge._engine import Context, Engine
from tinforge._errors import InputError, ModelError, UnsupportedError
from tinforge._torch_onnx import open_with_weights
from tinforge._torch_partition import Part, inverse
from tinforge._torch_weights import address_of, is_marked

# A weight becomes an input once it has outdated this many engines, each within so many calls.
MAX_EARLY_CHANGES = 2
EARLY_CALLS = 100
ALIGNMENT = 16
MAX_ERROR = 0.02  # Of a first call, against PyTorch. It allows for TF32.

_Storages = dict[int, weakref.ref[torch.UntypedStorage]]

_engines: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def live_engines() -> list[Engine]:
    return list(_engines.values())


class FallbackWarning(UserWarning):
    """Something runs in PyTorch, and not in Tinforge."""


@dataclass(frozen=True)
class Settings:
    options: dict[str, Any]
    is_strict: bool

    def fall_back(self, what: str) -> None:
        if self.is_strict:
            raise UnsupportedError(f"strict is set, but this would stay in PyTorch: {what}")
        warnings.warn(f"Tinforge leaves this to PyTorch: {what}", FallbackWarning, stacklevel=2)


@dataclass(frozen=True)
class _Port:
    """An input or an output of an engine."""

    name: str
    order: list[int] | None
    dtype: torch.dtype


def _as_input(value: Any, port: _Port, device: torch.device) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.int64, device=device)
    if value.device != device:  # It is there for its shape alone.
        value = torch.empty_like(value, device=device)
    value = (value.permute(port.order) if port.order else value).contiguous()
    return value.clone() if address_of(value) % ALIGNMENT else value


class _Differs(Exception):
    """An engine's result is not PyTorch's."""


def _error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The relative L2 error, in which a result of zeros allows for rounding."""
    agrees = (found == expected) | (found.isnan() & expected.isnan())
    difference = (found.double() - expected.double()).masked_fill(agrees, 0)
    scale = expected.double().nan_to_num(0, 0, 0).norm() + 1e-3 * expected.numel() ** 0.5
    return 0 if agrees.all() else (difference.norm() / scale).nan_to_num(torch.inf).item()


class _Session:
    """A context, and the shapes of its last run."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.input_shapes: dict[str, torch.Size] | None = None
        self.output_shapes: list[tuple[int, ...] | None] = []


class _Binding:
    """An engine, and the weights that it was built from."""

    def __init__(self, digests: dict[int, bytes], inputs: dict[int, _Port]) -> None:
        self.engine: Engine | None = None  # None if the part could not be compiled.
        self.digests = digests
        self.inputs = inputs
        self.epoch = -1
        self.calls = 0
        self.is_verified = False
        self.idle: list[_Session] = []
        self.storages: _Storages = {}


class PartRunner:
    """`torch.compile` gives every instance of a class the same graph, with its weights as
    arguments. So the weights' addresses choose the engine, and a write to one outdates it.
    """

    def __init__(self, part: Part, structure: bytes, weights: list[int], settings: Settings):
        def port(name: str, node: torch.fx.Node) -> _Port:
            return _Port(name, part.order_of(node), getattr(node.meta["val"], "dtype", torch.int64))

        self._structure = structure
        self._settings = settings
        self._device = part.device
        self._inputs = [port(node.name, node) for node in part.inputs]
        self._outputs = [port(f"output/{i}", node) for i, node in enumerate(part.outputs)]
        self._weights = [i for i in weights if torch.is_tensor(part.inputs[i].meta["val"])]
        self._in_torch = part.module(in_memory_order=False).forward
        self._label = f"the nodes from {part.nodes[0].name} to {part.nodes[-1].name}"
        # In 16 or 8 bits, rounding alone can be as large as a fault.
        self._compares_values = (
            settings.options.get("precision") in (None, "fp32")
            and settings.options.get("quantization") in (None, "none")
            and not settings.options.get("layer_precisions")
            and not any(
                getattr(node.meta.get("val"), "dtype", None) in (torch.float16, torch.bfloat16)
                for node in part.nodes
            )
        )
        self._bindings: dict[tuple[int, ...], _Binding] = {}
        self._early_changes: collections.Counter[int] = collections.Counter()
        self._freed: list[_Storages] = []

    def __call__(self, arguments: Sequence[Any]) -> Sequence[torch.Tensor]:
        binding = self._bindings.get(self._key(arguments))
        if (
            binding is None
            or not all(map(is_marked, map(arguments.__getitem__, binding.digests)))
            or binding.epoch != watching.epoch
        ):
            with watching.lock:
                binding = self._bind(arguments)
        binding.calls += 1
        if (engine := binding.engine) is None:
            return self._in_torch(*arguments)
        try:
            session = binding.idle.pop()
        except IndexError:
            session = _Session(engine.create_context())
        try:
            results = self._run(session, binding, arguments)
            return results if binding.is_verified else self._verified(results, binding, arguments)
        except _Differs as error:
            self._settings.fall_back(f"{self._label}, as on its first call {error}")
            binding.engine = None
            return self._in_torch(*arguments)
        except (InputError, ModelError) as error:
            reason = str(error)
        finally:
            binding.idle.append(session)
        # For a bad index or a zero divisor, this raises the error that PyTorch's callers expect.
        results = self._in_torch(*arguments)
        self._settings.fall_back(f"a call of {self._label}, as {reason}")
        return results

    def _verified(
        self, results: list[torch.Tensor], binding: _Binding, arguments: Sequence[Any]
    ) -> list[torch.Tensor]:
        """The converters of `torch.onnx` are not ours, and some ignore an argument."""
        for found, expected in zip(results, self._in_torch(*arguments), strict=True):
            if found.shape != expected.shape:
                raise _Differs(f"it gave shape {list(found.shape)}, not {list(expected.shape)}")
            if self._compares_values and (error := _error(found, expected)) > MAX_ERROR:
                raise _Differs(f"it differed from PyTorch by {error:.2g}")
        binding.is_verified = True
        return results

    def _key(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        return tuple(map(address_of, map(arguments.__getitem__, self._weights)))

    def _run(
        self, session: _Session, binding: _Binding, arguments: Sequence[Any]
    ) -> list[torch.Tensor]:
        device, context = self._device, session.context
        inputs = {
            port.name: _as_input(arguments[index], port, device)
            for index, port in binding.inputs.items()
        }
        shapes = {name: tensor.shape for name, tensor in inputs.items()}
        if shapes != session.input_shapes:
            session.input_shapes = None
            context.set_input_shapes(shapes)
            session.output_shapes = [context.output_shape(port.name) for port in self._outputs]
            session.input_shapes = shapes
        outputs = {
            port.name: torch.empty(shape, dtype=port.dtype, device=device)
            for port, shape in zip(self._outputs, session.output_shapes, strict=True)
            if shape is not None
        }
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
        buffers = {name: address_of(tensor) for name, tensor in (inputs | outputs).items()}
        made = context.enqueue(buffers, stream)
        context.check()
        outputs |= {name: torch.from_dlpack(array) for name, array in made.items()}
        return [
            outputs[port.name].permute(inverse(port.order)) if port.order else outputs[port.name]
            for port in self._outputs
        ]

    def _bind(self, arguments: Sequence[Any]) -> _Binding:
        old = self._bindings.get(self._key(arguments))
        if old is not None:
            found = watching.watch([arguments[index] for index in old.digests])
            pairs = zip(old.digests.items(), found, strict=True)
            changed = [index for (index, digest), now in pairs if digest != now]
            if not changed:
                old.epoch = watching.epoch
                return old
            self._bindings.pop(self._key(arguments), None)
            self._early_changes.update(changed if old.calls < EARLY_CALLS else ())
        while self._freed:
            self._early_changes.update(i for i, one in self._freed.pop().items() if one() is None)
        steady = [i for i in self._weights if self._early_changes[i] < MAX_EARLY_CHANGES]
        if steady != self._weights:
            self._bindings, self._weights = {}, steady
        found = watching.watch([arguments[index] for index in steady])
        digests = {index: one for index, one in zip(steady, found, strict=True) if one is not None}
        inputs = {index: port for index, port in enumerate(self._inputs) if index not in digests}
        binding, key = _Binding(digests, inputs), self._key(arguments)
        binding.epoch = watching.epoch
        twin = next((one for one in [*self._bindings.values()] if one.digests == digests), None)
        binding.engine = twin.engine if twin else self._open(binding, arguments)
        on_free = functools.partial(_on_free, weakref.ref(self), key)
        binding.storages = {
            index: weakref.ref(arguments[index].untyped_storage(), on_free) for index in steady
        }
        self._bindings[key] = binding
        return binding

    def _forget(self, key: tuple[int, ...]) -> None:
        """Frees the engine of a weight that is gone."""
        binding = self._bindings.pop(key, None)
        if binding is not None and binding.calls < EARLY_CALLS:
            self._freed.append(binding.storages)

    def _open(self, binding: _Binding, arguments: Sequence[Any]) -> Engine | None:
        weights = {}
        for index in binding.digests:
            port, weight = self._inputs[index], arguments[index]
            weights[port.name] = weight.permute(port.order) if port.order else weight
        shapes = {
            port.name: _as_input(arguments[index], port, self._device).shape
            for index, port in binding.inputs.items()
        }
        options = {"device": str(self._device), "input_shapes": shapes}
        if self._device.type == "cpu":
            options["threads"] = torch.get_num_threads()
        try:
            engine = open_with_weights(self._structure, weights, options | self._settings.options)
            for port, spec in zip(self._outputs, engine.signature.outputs, strict=True):
                if f"torch.{spec.dtype}" != str(port.dtype):
                    raise ModelError(f"its ONNX form gives {spec.dtype} for {port.dtype}")
        except ModelError as error:
            self._settings.fall_back(f"{self._label}, as {error}")
            return None
        _engines[next(_numbers)] = engine
        return engine


def _on_free(runner: "weakref.ref[PartRunner]", key: tuple[int, ...], _: Any) -> None:
    if (alive := runner()) is not None:
        alive._forget(key)
