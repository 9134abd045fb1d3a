"""The Python end of PythonProcess, and what the carried scripts share.

A message is the length of a JSON header as 8 bytes, the header, and each array's elements.
"""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

_DESCRIPTOR = 3
_PLAIN_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NARROW_TYPES = {"bfloat16", "float4_e2m1fn", "int4", "uint4", "int2", "uint2"} | {
    f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}
_files_read: list[str] = []


class Failure(Exception):
    """Its text is the whole message for the user."""


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Imports a module, or says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Failure(
            f"{purpose} needs the Python package {package or module}, which {sys.executable} "
            f"cannot import ({error}); install it, or name another Python in TINFORGE_PYTHON"
        ) from error


@functools.cache
def _stream(mode: str) -> BinaryIO:
    os.set_inheritable(_DESCRIPTOR, False)
    return open(_DESCRIPTOR, mode, closefd=False)  # type: ignore[return-value]


def _to_array(name: str, value: Any) -> Any:
    numpy = require("numpy", "passing arrays")
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    array = numpy.asarray(value)
    if array.dtype.name not in _PLAIN_TYPES | _NARROW_TYPES:
        raise Failure(f"'{name}' is not an array of numbers: its element type is {array.dtype}")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return numpy.asarray(array, native, order="C")


def _write(header: Mapping[str, object], arrays: list[Any]) -> None:
    sys.stdout.flush()
    read = [_files_read.pop() for _ in range(len(_files_read))]
    text = json.dumps({**header, "read": read}, ensure_ascii=False).encode(errors="replace")
    stream = _stream("wb")
    stream.write(len(text).to_bytes(8, "little") + text)
    for array in arrays:
        stream.write(array.reshape(-1).view("uint8").data)
    stream.flush()


def send(text: str = "", arrays: Mapping[str, Any] | None = None) -> None:
    dense = {str(name): _to_array(name, value) for name, value in (arrays or {}).items()}
    listed = [[name, array.dtype.name, array.shape] for name, array in dense.items()]
    _write({"text": text, "arrays": listed}, list(dense.values()))


def messages() -> Iterator[tuple[str, dict[str, Any]]]:
    """The text and the arrays of each message, until the other end closes."""
    stream: Any = _stream("rb")
    while length := stream.read(8):
        header = json.loads(stream.read(int.from_bytes(length, "little")))
        arrays = {}
        for name, dtype, shape in header["arrays"]:
            if dtype in _NARROW_TYPES:
                require("ml_dtypes", f"the type {dtype}")
            arrays[name] = require("numpy", "passing arrays").empty(shape, dtype)
            stream.readinto(arrays[name].reshape(-1).view("uint8"))
        yield header["text"], arrays


def _note_read(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    if arguments[2] & os.O_ACCMODE == os.O_RDONLY and os.path.isfile(arguments[0]):
        _files_read.append(os.path.abspath(os.fsdecode(arguments[0])))


@functools.cache
def _report_reads() -> None:
    """From now on, messages list the files that were read, so that no output replaces one."""
    sys.addaudithook(_note_read)


def load_function(path: str, name: str) -> Callable[..., Any]:
    """A function of a user's script, which may import the modules beside it."""
    _report_reads()
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    sys.argv = [path]
    loader = importlib.machinery.SourceFileLoader("user_script", path)
    spec: Any = importlib.util.spec_from_loader(loader.name, loader)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        raise Failure(f"it has no function '{name}'; name another as {path}:FUNCTION")
    return function


def _describe(error: BaseException, script: str | None) -> str:
    if isinstance(error, Failure) or script is None:
        return str(error).strip() or type(error).__name__
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [f"line {frame.lineno}: " for frame in frames if frame.filename == script]
    return f"{own[-1] if own else ''}{type(error).__name__}: {error}"


@contextlib.contextmanager
def reporting(subject: str, script: str | None = None) -> Iterator[None]:
    """Sends an exception as an error about `subject`, with its line in the user's `script`."""
    try:
        yield
    except (BrokenPipeError, ConnectionResetError, KeyboardInterrupt):
        sys.exit(1)
    except (Exception, SystemExit) as error:
        _write({"error": f"{subject}: {_describe(error, script)}"}, [])
