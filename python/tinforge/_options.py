"""Hands the options that are plain data to the library's table of options, in JSON."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tinforge._core as _core
from tinforge._errors import InputError

_TYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def _paths(given: Any) -> Any:
    return [given] if isinstance(given, str | os.PathLike) else given


def _profiles(given: Any) -> Any:
    if isinstance(given, Mapping):
        raise InputError("profiles is a list of dictionaries, one for each profile")
    names = ("min", "opt", "max")
    return [
        {name: dict(zip(names, shapes, strict=True)) for name, shapes in dict(profile).items()}
        for profile in given
    ]


def _requests(given: Any) -> Any:
    return [{"pattern": key, "type": _TYPE_NAMES.get(name, name)} for key, name in given.items()]


# The options whose form in Python is not the table's.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "profiles": _profiles,
    "graph_version": str,
    "weights": _paths,
    "layer_precisions": _requests,
    "knobs": lambda given: {knob: str(value) for knob, value in given.items()},
    "plugins": _paths,
    "weight_streaming_budget": str,
}


def _simplified(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


def plain_options(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Those of `open_engine`'s arguments that the table has and that are not None."""
    options = {}
    for name in _core.option_names():
        if (value := arguments[name]) is None:
            continue
        try:
            converted = _CONVERSIONS[name](value) if name in _CONVERSIONS else value
            options[name] = json.dumps(converted, default=_simplified)
        except InputError:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be {value!r}") from error
    return options
