"""Answers "load" and "run" with ONNX Runtime. The arguments are its threads and providers."""

import os
import sys
import time
from typing import Any

from tinforge_channel import Failure, messages, reporting, require, send

_LOG_ONLY_FATAL = 4


def _provider(wanted: str, available: list[str]) -> str:
    for name in available:
        if wanted.lower() in name.lower():
            return name
    raise Failure(f"it has no provider '{wanted}', only {', '.join(available)}")


def _load(path: str, threads: int, providers: list[str]) -> Any:
    onnxruntime = require("onnxruntime", "this")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_ONLY_FATAL
    options.intra_op_num_threads = threads
    # Its idle threads would take the cores from the runner that comes next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    chosen = [_provider(name, onnxruntime.get_available_providers()) for name in providers]
    try:
        return onnxruntime.InferenceSession(path, options, providers=chosen, enable_fallback=False)
    except Exception as error:
        # The path is often that of a scratch file.
        raise Failure(str(error).replace(f"Load model from {path} failed:", "")) from error


def _run(session: Any, arrays: dict[str, Any]) -> None:
    taken = {port.name for port in session.get_inputs() + session.get_overridable_initializers()}
    start = time.perf_counter()
    outputs = session.run(None, {name: array for name, array in arrays.items() if name in taken})
    seconds = time.perf_counter() - start
    names = [port.name for port in session.get_outputs()]
    send(repr(seconds), dict(zip(names, outputs, strict=True)))


def main(threads: int, providers: list[str]) -> None:
    session = None
    for request, arrays in messages():
        with reporting("ONNX Runtime"):
            if request == "load":
                session = None
                session = _load(
                    os.fsdecode(arrays["path"].tobytes()), threads, providers or ["cpu"]
                )
                send()
            else:
                _run(session, arrays)


if __name__ == "__main__":
    with reporting("ONNX Runtime"):
        main(int(sys.argv[1]), sys.argv[2:])
