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


def _range(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    return dict(zip(("min", "opt", "max"), given, strict=True))


def _profiles(given: Any) -> Any:
    if isinstance(given, Mapping):
        raise InputError("profiles is a list of dictionaries, one for each profile")
    return [{name: _range(shapes) for name, shapes in dict(one).items()} for one in given]


def _requests(given: Any) -> Any:
    pairs = dict(given).items()
    return [{"pattern": key, "type": _TYPE_NAMES.get(name, name)} for key, name in pairs]


def _budget(given: Any) -> str:
    if isinstance(given, bool | float):
        raise InputError(f'weight_streaming_budget is bytes or text such as "50%", not {given!r}')
    return str(given)


# The options whose form in Python is not the table's.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "target": _paths,
    "input_shapes": dict,
    "profiles": _profiles,
    "graph_version": str,
    "weights": _paths,
    "layer_precisions": _requests,
    "knobs": lambda given: {knob: str(value) for knob, value in dict(given).items()},
    "plugins": _paths,
    "weight_streaming_budget": _budget,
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
