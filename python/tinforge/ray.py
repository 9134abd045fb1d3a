"""Runs a model on a Ray cluster: over a Ray Data dataset, or behind Ray Serve."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tinforge import InputError, open_engine

try:
    import ray
except ImportError as error:
    raise ImportError("tinforge.ray needs Ray: pip install 'tinforge[ray]'") from error

__all__ = ["Predictor", "deployment"]

_Columns = dict[str, Any]
_MOST_REQUEST_BYTES = 64 << 20


def _share_of_worker() -> dict[str, Any]:
    """Workers with like resources then have like options, and so one cache key."""
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        return {}
    resources = ray.get_runtime_context().get_assigned_resources()
    device = "cuda" if resources.get("GPU", 0) > 0 else "cpu"
    return {"device": device, "threads": max(1, int(resources.get("CPU", 1)))}


def _as_input(name: str, column: Any, dtype: str | None) -> Any:
    """Python's and JSON's numbers have 64 bits, whatever the model takes."""
    array = np.asarray(column)
    if array.dtype == object:
        try:
            array = np.array(array.tolist())
        except ValueError:
            raise InputError(f"the rows of '{name}' have unlike shapes; pad them") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"'{name}' must hold numbers")
    if dtype not in np.sctypeDict or array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    is_float = cast.dtype.kind == "f"
    if (np.isfinite(cast) != np.isfinite(array) if is_float else cast != array).any():
        raise InputError(f"'{name}' has values that are not {dtype}")
    return cast


def _rows_in(columns: Mapping[str, Any], what: str) -> int:
    lengths = {name: np.shape(column)[:1] for name, column in columns.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        shapes = {name: np.shape(column) for name, column in columns.items()}
        raise InputError(f"{what} must have one number of rows, but the shapes are {shapes}")
    return next(iter(lengths.values()))[0]


class Predictor:
    """A class for `Dataset.map_batches`. It adds the model's outputs to each batch's columns.

    `preprocess(batch)` gives the model's inputs, which otherwise are the columns of their names.
    `postprocess(inputs, outputs)` gives the columns to add. Other options go to `open_engine`.
    """

    def __init__(
        self,
        model: Any,
        *,
        preprocess: Callable[[_Columns], _Columns] | None = None,
        postprocess: Callable[[_Columns, _Columns], _Columns] | None = None,
        **options: Any,
    ) -> None:
        self.engine = open_engine(model, **(_share_of_worker() | options))
        self._preprocess = preprocess
        self._postprocess = postprocess

    def __call__(self, batch: _Columns) -> _Columns:
        return {**batch, **self._predict(batch)}

    def _predict(self, batch: _Columns) -> _Columns:
        given = self._preprocess(batch) if self._preprocess else batch
        inputs = {}
        for name, dtype, _ in self.engine.signature.inputs:
            if name not in given:
                raise InputError(f"the model needs '{name}', but the columns are {list(given)}")
            inputs[name] = _as_input(name, given[name], dtype)
        outputs = self.engine.run(inputs)
        columns = self._postprocess(inputs, outputs) if self._postprocess else outputs
        rows = len(next(iter(batch.values())))
        if _rows_in(columns, "the outputs") != rows:
            raise InputError(f"the outputs must have a row for each of the batch's {rows}")
        return columns


def _as_request(given: Any) -> _Columns:
    if not isinstance(given, Mapping):
        raise InputError("a request maps names to lists of rows")
    try:
        request = {name: np.asarray(column) for name, column in given.items()}
    except ValueError as error:
        raise InputError(f"a request's column is not an array: {error}") from None
    _rows_in(request, "a request's columns")
    return request


def _answer_together(predictor: Predictor, requests: list[_Columns]) -> list[_Columns | Exception]:
    try:
        columns = predictor._predict(
            {name: np.concatenate([one[name] for one in requests]) for name in requests[0]}
        )
    except Exception as error:
        # A bad request must not fail those that happen to share its batch.
        if len(requests) == 1:
            return [error]
        return [_answer_together(predictor, [one])[0] for one in requests]
    ends = np.cumsum([len(next(iter(one.values()))) for one in requests])
    return [
        {name: column[start:end] for name, column in columns.items()}
        for start, end in zip([0, *ends[:-1]], ends, strict=True)
    ]


def _answer(predictor: Predictor, requests: list[_Columns]) -> list[_Columns | Exception]:
    """Runs once for each set of requests whose rows are alike."""
    alike: dict[frozenset[Any], list[int]] = {}
    for position, request in enumerate(requests):
        form = frozenset((name, x.dtype.kind, x.shape[1:]) for name, x in request.items())
        alike.setdefault(form, []).append(position)
    answers: dict[int, _Columns | Exception] = {}
    for positions in alike.values():
        together = _answer_together(predictor, [requests[position] for position in positions])
        answers.update(zip(positions, together, strict=True))
    return [answers[position] for position in range(len(requests))]


async def _read_json(request: Any) -> Any:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _MOST_REQUEST_BYTES:
            raise InputError(f"a request may have at most {_MOST_REQUEST_BYTES} bytes")
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not valid JSON: {error}") from None


def deployment(*, max_batch_size: int = 32, batch_wait_timeout_s: float = 0.01) -> Any:
    """A Ray Serve deployment that answers up to `max_batch_size` requests with one run.

    `bind` it to the arguments of a Predictor. A request maps names to arrays of rows, and so does
    its answer: as dictionaries through a handle, and as JSON over HTTP.
    """
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import JSONResponse, Response

    # One batch gathers while another runs.
    @serve.deployment(name="tinforge", max_ongoing_requests=2 * max_batch_size)
    class Server:
        def __init__(self, model: Any, **options: Any) -> None:
            self._predictor = Predictor(model, **options)

        @serve.batch(max_batch_size=max_batch_size, batch_wait_timeout_s=batch_wait_timeout_s)
        async def _batched(self, requests: list[_Columns]) -> list[_Columns | Exception]:
            return await asyncio.to_thread(_answer, self._predictor, requests)

        async def _predict(self, given: Any) -> _Columns:
            answer = await self._batched(_as_request(given))
            if isinstance(answer, Exception):
                raise answer
            return answer

        async def __call__(self, request: Any) -> Any:
            if not isinstance(request, Request):
                return await self._predict(request)
            try:
                answer = await self._predict(await _read_json(request))
            except InputError as error:
                return JSONResponse({"error": str(error)}, status_code=400)
            lists = {name: np.asarray(column).tolist() for name, column in answer.items()}
            return Response(json.dumps(lists), media_type="application/json")

    return Server
