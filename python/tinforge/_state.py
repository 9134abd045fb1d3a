import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

import tinforge._core as _core
from tinforge._arrays import to_host, to_numpy
from tinforge._engine import Engine, _each


class State:
    """Runs an engine, and carries outputs back to inputs from run to run, on the device.

    `carried` names, for each such input, the output that replaces it. With an empty name, the
    input keeps what is `set`. An input of fixed shape starts as zeros, and any other must be `set`.
    """

    def __init__(self, engine: Engine, carried: Mapping[str, str]) -> None:
        self._core = _core.State(engine._core, dict(carried))
        self._types = {spec.name: spec.dtype for spec in engine.signature.inputs}
        self._outputs = [one.name for one in engine.signature.outputs]
        self._lock = threading.Lock()

    def _memory(self, name: str, array: Any) -> Any:
        return _core.Memory.from_host(to_host(array, self._types.get(name)))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Takes the other inputs and gives the other outputs, as host arrays, and waits."""
        memories = _each("input", inputs, self._memory)
        with self._lock:
            found = self._core.run(memories)
        return {name: to_numpy(found[name]) for name in self._outputs if name in found}

    def set(self, input: str, value: Any) -> None:
        with self._lock:
            self._core.set(input, self._memory(input, value))

    def get(self, input: str) -> np.ndarray:
        """A copy of a carried input's value."""
        with self._lock:
            return to_numpy(self._core.get(input))

    def reset(self) -> None:
        """Goes back to the start."""
        with self._lock:
            self._core.reset()
