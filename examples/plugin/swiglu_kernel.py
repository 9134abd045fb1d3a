import triton
import triton.language as tl


@triton.jit
def swiglu(
    gate: tl.tensor,
    up: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    beta: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    x = tl.load(gate + offsets, inside)
    tl.store(result + offsets, x * tl.sigmoid(beta * x) * tl.load(up + offsets, inside), inside)
