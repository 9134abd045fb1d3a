"""Compiles ONNX models, or graphs written in code, into tuned engines for the CPU or a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

import tinforge._core as _core
from tinforge._arrays import DeviceArray, to_host, to_numpy
from tinforge._core import GraphBuilder, GraphValue, GraphWeights
from tinforge._engine import Context, Engine
from tinforge._errors import DeviceError, Error, FileError, InputError, ModelError, UnsupportedError
from tinforge._types import (
    CacheReport,
    EngineInfo,
    OutputComparison,
    PrecisionReport,
    ShapeRange,
    Signature,
    TensorSpec,
)

__all__ = [
    "CacheReport",
    "Context",
    "DeviceArray",
    "DeviceError",
    "Engine",
    "EngineInfo",
    "Error",
    "FileError",
    "GraphBuilder",
    "GraphValue",
    "GraphWeights",
    "InputError",
    "ModelError",
    "OutputComparison",
    "PrecisionReport",
    "ShapeRange",
    "Signature",
    "TensorSpec",
    "UnsupportedError",
    "compare_outputs",
    "open_engine",
]
__version__: str = _core.version()

_Path = str | os.PathLike[str]
# Each follows the order of its C++ enumeration.
_Precision = Literal["fp32", "fp16", "bf16"]
_Quantization = Literal["none", "int8", "fp8"]
_CalibrationMethod = Literal["min_max", "entropy", "percentile"]
_CacheMode = Literal["use", "off", "force_rebuild", "never_build"]
_CachePolicy = Literal["never", "version", "lru", "fifo"]

_Arrays = Mapping[str, Any]
_Metric = Callable[[_Arrays, _Arrays], float]
_TYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def _position(name: str, value: str | None, choices: Any) -> int | None:
    if value not in (None, *get_args(choices)):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")
    return None if value is None else get_args(choices).index(value)


def _paths(given: _Path | Sequence[_Path]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _requests(layer_precisions: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(pattern, _TYPE_NAMES.get(name, name)) for pattern, name in layer_precisions.items()]


def _on_host(samples: Iterable[_Arrays]) -> Iterator[dict[str, Any]]:
    for sample in samples:
        if not isinstance(sample, Mapping):
            raise InputError(f"a sample is a dictionary of arrays, not {type(sample).__name__}")
        yield {name: to_host(x.cpu() if hasattr(x, "cpu") else x) for name, x in sample.items()}


def _on_arrays(metric: _Metric) -> _Metric:
    def measure(outputs: _Arrays, in_float32: _Arrays) -> float:
        found, expected = (
            {name: to_numpy(x).copy() for name, x in one.items()} for one in (outputs, in_float32)
        )
        return float(metric(found, expected))

    return measure


def open_engine(
    model: _Path | bytes | Callable[[GraphBuilder], object],
    *,
    device: str | None = None,
    precision: _Precision | None = None,
    tf32: bool | None = None,
    threads: int = 0,
    optimization_level: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    profiles: Sequence[Mapping[str, ShapeRange]] | None = None,
    workspace_limit: int | None = None,
    signature: Signature | None = None,
    name: str = "",
    graph_version: str | int | None = "",
    weights: _Path | Sequence[_Path] = (),
    cache_dir: _Path | None = None,
    cache_mode: _CacheMode | None = None,
    cache_policy: _CachePolicy | None = None,
    cache_max_bytes: int | None = None,
    cache_cleaning_factor: float | None = None,
    progress: Callable[[str, int, int], object] | None = None,
    quantization: _Quantization | None = None,
    calibration_data: Iterable[_Arrays] | None = None,
    calibration_method: _CalibrationMethod | None = None,
    calibration_percentile: float | None = None,
    calibration_cache: _Path | None = None,
    layer_precisions: Mapping[str, str] | None = None,
    obey_layer_precisions: bool | None = None,
    guard: bool | None = None,
    guard_inputs: Iterable[_Arrays] | None = None,
    max_error: float | None = None,
    error_metric: _Metric | None = None,
    knobs: Mapping[str, str | int] | None = None,
    plugins: _Path | Sequence[_Path] = (),
) -> Engine:
    """Opens, through the cache, an ONNX model or an engine file (by path or content), or the graph
    that a function builds. The options are those of docs/api.md. One that is None has its default
    value, or for an engine file the value that it was built with.
    """
    if isinstance(model, os.PathLike):
        model = os.fspath(model)
    if not (isinstance(model, str | bytes) or callable(model)):
        raise InputError(f"a model is a path, bytes or a function, not {type(model).__name__}")
    if isinstance(profiles, Mapping):
        raise InputError("profiles is a list of dictionaries, one for each profile")
    options = {
        "device": device,
        "precision": _position("precision", precision, _Precision),
        "tf32": tf32,
        "threads": threads,
        "optimization_level": optimization_level,
        "input_shapes": None if input_shapes is None else dict(input_shapes),
        "profiles": None if profiles is None else [dict(profile) for profile in profiles],
        "workspace_limit": workspace_limit,
        "signature": signature,
        "name": name,
        "graph_version": None if graph_version is None else str(graph_version),
        "weights": _paths(weights),
        "cache_dir": cache_dir and os.fspath(cache_dir),
        "cache_mode": _position("cache_mode", cache_mode, _CacheMode),
        "cache_policy": _position("cache_policy", cache_policy, _CachePolicy),
        "cache_max_bytes": cache_max_bytes,
        "cache_cleaning_factor": cache_cleaning_factor,
        "progress": progress,
        "quantization": _position("quantization", quantization, _Quantization),
        "calibration_data": None if calibration_data is None else _on_host(calibration_data),
        "calibration_method": _position(
            "calibration_method", calibration_method, _CalibrationMethod
        ),
        "calibration_percentile": calibration_percentile,
        "calibration_cache": calibration_cache and os.fspath(calibration_cache),
        "layer_precisions": None if layer_precisions is None else _requests(layer_precisions),
        "obey_layer_precisions": obey_layer_precisions,
        "guard": guard,
        "guard_inputs": None if guard_inputs is None else _on_host(guard_inputs),
        "max_error": max_error,
        "error_metric": error_metric and _on_arrays(error_metric),
        "knobs": None if knobs is None else {knob: str(value) for knob, value in knobs.items()},
        "plugins": _paths(plugins),
    }
    return Engine(_core.open(model, {key: one for key, one in options.items() if one is not None}))


def compare_outputs(
    candidate: Any, reference: Any, *, atol: float | None = None, rtol: float | None = None
) -> OutputComparison:
    """Measures how two arrays of one shape and kind differ, with no verdict.

    An element is outside the tolerance if |candidate - reference| > atol + rtol * |reference|.
    """
    if (atol is None) != (rtol is None):
        raise InputError("give both atol and rtol, or neither")
    first, second = (_core.Memory.from_host(to_host(array)) for array in (candidate, reference))
    limits = None if atol is None or rtol is None else (atol, rtol)
    return OutputComparison(*_core.compare(first, second, limits))
