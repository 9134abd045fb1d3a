"""The parts of the performance page that are about deployed models and decoders on a GPU."""

from common import Record
from report_deployed import Table, model_table, speedup

DEPLOYED = """\
`python bench/deployed.py --device cuda` times the ten models of `bench/deployed_models.py` in fp16,
with seeded weights and fixed sizes; {count} have been measured. The peer is the faster of
torch.compile, with frozen weights, and eager PyTorch, each as a CUDA graph unless it waits for the
host. *Build* has an empty cache and includes the guard. *Error* is the relative L2 error against
PyTorch in fp32.
"""
CLIFFS = """\
`python bench/cliffs.py --device cuda` times the cases of [the cliff finder](#cliffs-on-the-cpu)
that have a form in PyTorch, in fp32, beside eager PyTorch without TF32. Of those, {count} have been
measured.
"""
DECODING = """\
`python bench/decoding.py --peer --peer-batches 32 --memory` times the whole loop for a token, from
Python, on seeded float16 weights of Llama-3.2-1B's sizes. A time is the median of 64 tokens. The
floor is one read of the weights and the cache at the rate of a large copy, {rate:,.0f} GB/s. 4-bit
weights have a float32 scale for each 32. The peer is a plain Llama with a static cache, compiled
and replayed as a CUDA graph. This run checks no outputs; the tests of generation do.
"""
MEMORY = """\
Over 10,000 tokens of the first case, the model held {first_mb:,.0f} MB of device memory at the
start and {last_mb:,.0f} MB at the end. Its weights and cache are {needed_mb:,.0f} MB.
"""


def deployed_table(result: Record) -> Table:
    heading, rows = model_table(result, "Peer")
    more = [
        [case["peer"], f"{case['build_s']:.1f}", f"{case['error']:.1e}"]
        for case in sorted(result["cases"], key=speedup)
    ]
    rows = [row + cells for row, cells in zip(rows, [*more, [""] * 3], strict=True)]
    return [*heading, "Faster peer", "Build, s", "Error"], rows


def cell(case: Record, key: str) -> str:
    return f"{case[key]:.3g}" if key in case else ""


def decoding_table(result: Record) -> Table:
    heading = ["Case", "Greedy, ms", "Over floor", "Top-p, ms", "Prompt of 2,048, ms"]
    rows = [
        [
            case["name"],
            cell(case, "ms"),
            f"**{case['ms'] / case['floor_ms']:.2f}×**",
            *(cell(case, key) for key in ("top_p_ms", "prefill_ms", "peer_ms")),
            f"**{case['peer_ms'] / case['ms']:.2f}×**" if "peer_ms" in case else "",
        ]
        for case in result["cases"]
    ]
    return [*heading, "torch.compile, ms", "Speed-up"], rows
