"""What `tinforge run` and `tinforge bench` do: inputs, saved results, comparing and timing.

A setting is one value, or a dictionary by name in which that of "" is for all others.
"""

import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import tinforge._core as _core
from tinforge._arrays import to_host, to_numpy
from tinforge._engine import Engine
from tinforge._errors import InputError

__all__ = [
    "Benchmark",
    "Comparison",
    "LayerTime",
    "Verdict",
    "benchmark",
    "compare",
    "load_inputs",
    "load_outputs",
    "make_inputs",
    "save_inputs",
    "save_outputs",
]

_T = TypeVar("_T")
_Path = str | os.PathLike[str]
_Arrays = Mapping[str, Any]
# Each follows the order of its C++ enumeration.
_Rule = Literal["simple", "indices", "relative_l2", "distance", "quality"]
_Statistic = Literal["elemwise", "max", "mean", "median", "quantile"]
_Top = int | tuple[int, int]


class Verdict(NamedTuple):
    output: str
    reference: str
    passed: bool
    detail: str
    max_absolute_error: float
    relative_l2_error: float


@dataclass(frozen=True)
class Comparison:
    """It is true if every output passed."""

    verdicts: list[Verdict]

    def __bool__(self) -> bool:
        return all(verdict.passed for verdict in self.verdicts)

    def __str__(self) -> str:
        return "\n".join(
            f"{'PASSED' if one.passed else 'FAILED'} | Output: {one.output!r} | {one.detail}"
            for one in self.verdicts
        )


class LayerTime(NamedTuple):
    summary: str
    nodes: list[str]
    tactic: str
    seconds: float


@dataclass(frozen=True)
class Benchmark:
    """Latencies are in seconds, ascending."""

    latencies: list[float]
    runs_per_second: float
    layers: list[LayerTime]

    @property
    def median(self) -> float:
        return statistics.median(self.latencies)


def _by_name(setting: _T | Mapping[str, _T] | None) -> dict[str, _T]:
    if setting is None:
        return {}
    return dict(setting) if isinstance(setting, Mapping) else {"": setting}


def _position(value: str, choices: Any) -> int:
    if value not in get_args(choices):
        raise InputError(f"{value!r} is not one of {', '.join(get_args(choices))}")
    return get_args(choices).index(value)


def _items(arrays: _Arrays) -> list[tuple[str, Any]]:
    if not isinstance(arrays, Mapping):
        raise InputError(f"arrays come in a dictionary by name, not a {type(arrays).__name__}")
    return [(name, _core.Memory.from_host(to_host(array))) for name, array in arrays.items()]


def _arrays(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    # Copies, since a file's arrays may be mapped read-only.
    return {name: to_numpy(memory).copy() for name, memory in items}


def make_inputs(
    model: _Path,
    *,
    files: Sequence[_Path] = (),
    script: str = "",
    shapes: Mapping[str, Sequence[int]] | None = None,
    ranges: tuple[float, float] | Mapping[str, tuple[float, float]] | None = None,
    seed: int = 1,
    iterations: int = 1,
    like_polygraphy: bool = False,
    plugins: Sequence[_Path] = (),
) -> list[dict[str, Any]]:
    """The inputs that `tinforge run` would give a model or an engine file, for each iteration."""
    made = _core.make_inputs(
        os.fspath(model),
        [os.fspath(path) for path in files],
        script,
        dict(shapes or {}),
        _by_name(ranges),
        seed,
        iterations,
        like_polygraphy,
        [os.fspath(path) for path in plugins],
    )
    return [_arrays(one.items()) for one in made]


def load_inputs(path: _Path) -> list[dict[str, Any]]:
    """Reads Polygraphy's JSON, or a .npz, .npy or .safetensors file."""
    return [_arrays(one.items()) for one in _core.load_inputs(os.fspath(path))]


def save_inputs(path: _Path, inputs: Iterable[_Arrays]) -> None:
    _core.save_inputs(os.fspath(path), [dict(_items(one)) for one in inputs])


def load_outputs(path: _Path) -> list[tuple[str, list[dict[str, Any]]]]:
    """Each runner's name, and its outputs in each iteration."""
    results = _core.load_outputs(os.fspath(path))
    return [(runner, [_arrays(one) for one in iterations]) for runner, iterations in results]


def save_outputs(path: _Path, results: Iterable[tuple[str, Iterable[_Arrays]]]) -> None:
    listed = [(runner, [_items(one) for one in iterations]) for runner, iterations in results]
    _core.save_outputs(os.fspath(path), listed)


def compare(
    candidate: _Arrays,
    reference: _Arrays,
    *,
    rule: _Rule = "simple",
    atol: float | Mapping[str, float] | None = None,
    rtol: float | Mapping[str, float] | None = None,
    statistic: _Statistic | Mapping[str, _Statistic] | None = None,
    quantile: float | Mapping[str, float] | None = None,
    index_tolerance: int | Mapping[str, int] | None = None,
    top: _Top | Mapping[str, _Top] | None = None,
    max_error: float = 1e-4,
    check_shapes: bool = True,
    infinities_equal: bool = False,
) -> Comparison:
    """Pairs two dictionaries of outputs and judges each pair, by default as Polygraphy does.

    `top` compares the indices of that many largest values, or of (count, axis).
    """
    tops: dict[str, Any] = _by_name(top)
    named_statistics: dict[str, Any] = _by_name(statistic)
    verdicts = _core.judge(
        _items(candidate),
        _items(reference),
        _position(rule, _Rule),
        _by_name(atol),
        _by_name(rtol),
        {name: _position(one, _Statistic) for name, one in named_statistics.items()},
        _by_name(quantile),
        _by_name(index_tolerance),
        {name: one if isinstance(one, tuple) else (one, -1) for name, one in tops.items()},
        max_error,
        check_shapes,
        infinities_equal,
    )
    return Comparison([Verdict(*one) for one in verdicts])


def benchmark(
    engine: Engine,
    inputs: _Arrays,
    *,
    iterations: int = 10,
    seconds: float = 2.0,
    profile_layers: bool = False,
) -> Benchmark:
    """Times runs on the device, after a warm-up, until both `iterations` and `seconds` pass."""
    latencies, rate, layers = _core.benchmark(
        engine._core, dict(_items(inputs)), iterations, seconds, profile_layers
    )
    return Benchmark(latencies, rate, [LayerTime(*layer) for layer in layers])
