import operator
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import tinforge._core as _core
from tinforge._arrays import to_numpy
from tinforge._engine import Engine
from tinforge._errors import FileError, InputError
from tinforge._hub import find_folder
from tinforge._options import plain_options


def _whole(name: str, value: Any, least: int = -(2**63), bound: int = 2**63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} is a whole number, not {value!r:.50}") from None
    if not least <= number < bound:
        raise InputError(f"{name} cannot be {number}")
    return number


def _real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise InputError(f"{name} is a number, not {value!r:.50}")
    return float(value)


def _listed(ids: Any) -> list[Any]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputError(f"tokens are a list of ids, not {type(ids).__name__}")
    return [one.tolist() if hasattr(one, "tolist") else one for one in ids]


def _tokens(ids: Any) -> list[int]:
    return [_whole("a token", one) for one in _listed(ids)]


def _members(
    max_tokens: int = 256,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    seed: int | None = None,
    stop_tokens: Iterable[int] | None = None,
    keep_logits: bool = False,
) -> Any:
    return (
        _whole("max_tokens", max_tokens),
        _real("temperature", temperature),
        _whole("top_k", top_k),
        _real("top_p", top_p),
        None if seed is None else _whole("seed", seed, 0, 2**64),
        None if stop_tokens is None else _tokens(stop_tokens),
        bool(keep_logits),
    )


class Generation:
    """Yields tokens; for a batch, lists with None for each sequence that has ended.

    For a batch, each property has an entry for each sequence.
    """

    def __init__(self, core: Any, is_batch: bool) -> None:
        self._core = core
        self._is_batch = is_batch
        self._lock = threading.RLock()

    def _by_sequence(self, values: Any) -> Any:
        return values if self._is_batch else values[0]

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Any:
        with self._lock:
            tokens = self._core.next()
        if tokens is None:
            raise StopIteration
        return self._by_sequence([None if token < 0 else token for token in tokens])

    def cancel(self) -> None:
        """Ends all sequences. Any thread may call it."""
        self._core.cancel()

    def extend(self, ids: Any = (), **options: Any) -> "Generation":
        """Continues with more ids after the tokens so far, which are not read again.

        The options are those of `generate`, and have their defaults again. Returns itself.
        """
        with self._lock:
            listed = _listed(ids)
            if self._is_batch and not listed:
                listed = [()] * len(self._core.endings())
            more = [_tokens(one) for one in (listed if self._is_batch else [listed])]
            self._core.extend(more, _members(**options))
        return self

    @property
    def sequence(self) -> Any:
        """All the tokens so far, prompts included."""
        with self._lock:
            return self._by_sequence(self._core.sequences())

    @property
    def ending(self) -> Any:
        """None, "stop_token", "max_tokens", "context_full", "cancelled" or "failed"."""
        with self._lock:
            names = self._core.endings()
        return self._by_sequence([None if name == "none" else name for name in names])

    @property
    def logits(self) -> np.ndarray:
        """Those from which the last token was chosen."""
        with self._lock:
            logits = to_numpy(self._core.logits())
        if not logits.size:
            raise InputError("there are logits only after a token, and with keep_logits=True")
        return self._by_sequence(logits)

    @property
    def cache_bytes(self) -> int:
        """The device memory that the whole cache takes."""
        with self._lock:
            return self._core.cache_bytes()


class Generator:
    """A model that generates tokens, which any number of threads may use. See `open_generator`."""

    family: str
    vocabulary: int
    context_length: int
    stop_tokens: list[int]

    def __init__(self, core: Any, folder: str) -> None:
        self._core = core
        self.folder = folder
        self.family, self.vocabulary, self.context_length, self.stop_tokens = core.info()
        self.engine = Engine(core.engine())

    def generate(
        self,
        ids: Any,
        *,
        features: Any = None,
        max_tokens: int = 256,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        keep_logits: bool = False,
    ) -> Generation:
        """Starts on a list of ids, or on a batch of such lists. See docs/generation.md."""
        listed = _listed(ids)
        is_batch = bool(listed) and isinstance(listed[0], Iterable)
        prompts = [_tokens(one) for one in (listed if is_batch else [listed])]
        arrays = [] if features is None else list(features) if is_batch else [features]
        if features is not None and len(arrays) != len(prompts):
            raise InputError(f"there are {len(prompts)} prompts, but features for {len(arrays)}")
        memories = [_core.Memory.from_host(np.ascontiguousarray(x, np.float32)) for x in arrays]
        members = _members(max_tokens, temperature, top_k, top_p, seed, stop_tokens, keep_logits)
        return Generation(self._core.generate(prompts, memories, members), is_batch)


def open_generator(
    model: str | os.PathLike[str],
    *,
    batch_size: int = 1,
    progress: Callable[[str, int, int], object] | None = None,
    **options: Any,
) -> Generator:
    """Opens, through the cache, a model's folder or its name on Hugging Face.

    Decoding is tuned for `batch_size`. The other options are those of `open_engine`.
    """
    names = _core.option_names()
    if unknown := sorted(options.keys() - set(names)):
        raise InputError(f"a generator does not take the option {unknown[0]}")
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"a model is a folder or a name, not {type(model).__name__}")
    plain = plain_options(dict.fromkeys(names) | options)
    batch_size = _whole("batch_size", batch_size, 1, 2**31)
    try:
        folder = find_folder(model) if isinstance(model, str) else os.fspath(model)
    except OSError as error:
        raise FileError(str(error)) from error.__cause__
    given = {} if progress is None else {"progress": progress}
    return Generator(_core.open_generator(os.fsencode(folder), plain, given, batch_size), folder)
