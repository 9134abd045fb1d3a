"""Compiles ONNX models, or graphs written in code, into tuned engines for the CPU or a GPU."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import tinforge._core as _core
from tinforge import onnxruntime as onnxruntime
from tinforge._arrays import DeviceArray, to_host, to_numpy
from tinforge._core import GraphBuilder, GraphValue, GraphWeights
from tinforge._engine import Context, Engine
from tinforge._errors import DeviceError, Error, FileError, InputError, ModelError, UnsupportedError
from tinforge._frameworks import is_framework_model, open_framework_model
from tinforge._generation import Generation, Generator, open_generator
from tinforge._options import plain_options
from tinforge._state import State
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
    "Generation",
    "Generator",
    "GraphBuilder",
    "GraphValue",
    "GraphWeights",
    "InputError",
    "ModelError",
    "OutputComparison",
    "PrecisionReport",
    "ShapeRange",
    "Signature",
    "State",
    "TensorSpec",
    "UnsupportedError",
    "compare_outputs",
    "open_engine",
    "open_generator",
]
__version__: str = _core.version()

_Path = str | os.PathLike[str]
_Precision = Literal["fp32", "fp16", "bf16"]
_Quantization = Literal["none", "int8", "fp8"]
_CalibrationMethod = Literal["min_max", "entropy", "percentile"]
_CacheMode = Literal["use", "off", "force_rebuild", "never_build"]
_CachePolicy = Literal["never", "version", "lru", "fifo"]

_Arrays = Mapping[str, Any]
_Metric = Callable[[_Arrays, _Arrays], float]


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
    model: _Path | bytes | Callable[[GraphBuilder], object] | Any,
    example_inputs: Any = None,
    *,
    device: str | None = None,
    target: str | Sequence[str] = (),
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
    load_timing_cache: _Path | None = None,
    save_timing_cache: _Path | None = None,
    error_on_timing_cache_miss: bool = False,
    load_tactics: _Path | None = None,
    save_tactics: _Path | None = None,
    ignore_tuned_knobs: bool = False,
    retune: bool = False,
    weight_streaming_budget: int | str | None = None,
    skip_padding: bool | None = None,
    weight_bits: int | None = None,
) -> Engine:
    """Opens, through the cache, an ONNX model or an engine file (by path or content), or the graph
    that a function builds, or a model of docs/pytorch.md. The options are those of docs/api.md. One
    that is None has its default value, or for an engine file the value that it was built with.
    """
    if is_framework_model(model, example_inputs):  # See docs/pytorch.md.
        return open_framework_model(**locals())
    plain = plain_options(locals())
    if isinstance(model, os.PathLike):
        model = os.fspath(model)
    if not (isinstance(model, str | bytes) or callable(model)):
        raise InputError(f"a model is a path, bytes or a function, not {type(model).__name__}")
    others = {
        "signature": signature,
        "progress": progress,
        "calibration_data": None if calibration_data is None else _on_host(calibration_data),
        "guard_inputs": None if guard_inputs is None else _on_host(guard_inputs),
        "error_metric": error_metric and _on_arrays(error_metric),
    }
    given = {key: one for key, one in others.items() if one is not None}
    return Engine(_core.open(model, plain, given))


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
