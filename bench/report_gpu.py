"""The parts of the performance page that are about deployed models and decoders on a GPU."""

import statistics

from common import Record
from report_deployed import Table, model_table, speedup

DEPLOYED = """\
`python bench/deployed.py --device cuda` times the ten models of `bench/deployed_models.py` in fp16,
with seeded weights and fixed sizes. The peer is the faster of torch.compile, with frozen weights,
and eager PyTorch, each as a CUDA graph unless it waits for the host. *Build* has an empty cache and
includes the guard. *Error* is the relative L2 error against PyTorch in fp32.
"""
SERVED = """\
The same run times the architectures of `bench/served_models.py` (`_x16` is a batch of 16); those
whose layers are all alike are cut to a few. EfficientViT-B1 and Inception-v3 are not timed: with
seeded weights their errors, 0.045 and 0.041, are above the script's limit of 0.03.
"""
PORTABLE = """\
`python bench/portable.py` times the six models at batch 1, with the method of the first table.
*As sm_86* is [a stand-in](gpus.md): that GPU's instructions and shared memory, but this one's
speed. The last two are files built with `--target h100` and no GPU, run with no NVRTC, beside the
tuned engine.
"""
MMA = """\
`python bench/mma_peak.py` measures `mma.sync` from registers at {peak:.0f} TFLOP/s, and large fp16
layers as sm_86:
"""
CLIFFS = """\
`python bench/cliffs.py --device cuda` times the {count} cases of
[the cliff finder](#cliffs-on-the-cpu) that have a form in PyTorch, in fp32, beside eager PyTorch
without TF32.
"""
DECODING = """\
`python bench/decoding.py --peer --peer-batches 32 --memory` times the whole loop for a token, from
Python, on seeded float16 weights of Llama-3.2-1B's sizes. A time is the median of 64 tokens. The
floor is one read of the weights and the cache at the rate of a large copy, {rate:,.0f} GB/s. 4-bit
weights have a float32 scale for each 32. The peer is a plain Llama with a static cache, compiled
and replayed as a CUDA graph. This run checks no outputs; the tests of generation do. The last row
is from `decoding.py qwen3-8b --cases 16:1:128`.
"""
MEMORY = """\
Over 10,000 tokens of the first case, the model held {first_mb:,.0f} MB of device memory at the
start and {last_mb:,.0f} MB at the end. Its weights and cache are {needed_mb:,.0f} MB.
"""


def deployed_table(result: Record, has_builds: bool) -> Table:
    cases = [case for case in result["cases"] if ("build_s" in case) == has_builds]
    heading, rows = model_table({"cases": cases}, "Peer")
    columns = {"peer": ("Faster peer", ""), "error": ("Error", ".1e")}
    columns |= {"build_s": ("Build, s", ".1f")} if has_builds else {}
    more = [
        [format(case[key], form) for key, (_, form) in columns.items()]
        for case in sorted(cases, key=speedup)
    ]
    rows = [row + cells for row, cells in zip(rows, [*more, [""] * len(columns)], strict=True)]
    return [*heading, *(title for title, _ in columns.values())], rows


def portable_table(result: Record) -> Table:
    ratios = {
        "As sm_86: speed-up": ("peer_ms", "sm_86_ms"),
        "Cost model: time over tuned": ("untimed_ms", "tuned_ms"),
        "Timing cache: time over tuned": ("from_timings_ms", "tuned_ms"),
    }
    cases = result["cases"]
    columns = [[case[top] / case[bottom] for case in cases] for top, bottom in ratios.values()]
    rows = [
        [case["name"], cell(case, "tuned_ms"), cell(case, "peer_ms")]
        + [f"**{column[i]:.2f}×**" for column in columns]
        for i, case in enumerate(cases)
    ]
    means = [f"**{statistics.geometric_mean(column):.2f}×**" for column in columns]
    heading = ["Case", "Tuned, ms", "torch.compile, ms", *ratios]
    return heading, [*rows, ["*Geometric mean*", "", "", *means]]


def mma_table(result: Record) -> Table:
    rows = [
        [case["name"], cell(case, "tflops"), f"**{case['tflops'] / case['peak_tflops']:.0%}**"]
        for case in result["cases"]
    ]
    return ["Layer", "TFLOP/s", "Share"], rows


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
