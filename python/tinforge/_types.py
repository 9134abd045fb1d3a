"""The plain records of the API. include/tinforge describes their members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class ShapeRange(NamedTuple):
    """The shapes that one input may have, and the one to tune for. An empty one sets no bound."""

    min: Sequence[int] = ()
    opt: Sequence[int] = ()
    max: Sequence[int] = ()

    @classmethod
    def fixed(cls, shape: Sequence[int]) -> "ShapeRange":
        return cls(shape, shape, shape)


class TensorSpec(NamedTuple):
    """An input or output. A size that runs decide is a name or -1; what is unknown is None."""

    name: str
    dtype: str | None = None
    shape: Sequence[int | str] | None = None


class Signature(NamedTuple):
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]


@dataclass(frozen=True)
class CacheReport:
    """Whether opening was a hit and, if not, why."""

    status: Literal["hit", "miss", "off"]
    reason: str
    path: str


@dataclass(frozen=True)
class PrecisionReport:
    """What became of the precisions that were permitted."""

    quantization: str
    errors: dict[str, float]
    widened: list[str]
    share_in_16_bits: float
    share_in_8_bits: float
    unabsorbed_pairs: int
    max_error: float | None
    only_for_timing: bool


@dataclass(frozen=True)
class EngineInfo:
    device: str
    device_description: str
    precision: str
    tf32: bool
    nodes: int
    layers: int
    timed_layers: int
    weight_bytes: int
    activation_bytes: int
    host_layers: list[str]
    accuracy: PrecisionReport
    streamed_bytes: int
    staging_bytes: int


@dataclass(frozen=True)
class OutputComparison:
    """Measures that do not apply are None, as all those of floats are if any is not finite."""

    candidate_nonfinite_count: int | None
    reference_nonfinite_count: int | None
    max_absolute_error: float | None
    relative_l2_error: float | None
    cosine_similarity: float | None
    outside_tolerance_count: int | None
    outside_tolerance_fraction: float | None
    mismatch_count: int | None
    mismatch_fraction: float | None
