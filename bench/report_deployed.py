"""The parts of the performance page that are about many architectures and single operators."""

import statistics

from common import Record

Table = tuple[list[str], list[list[str]]]

METHOD = """\
`python bench/deployed.py` times whole calls from Python in fp32, in processor time. The runners
take turns, and a time is the least of the rounds' medians. The models (`bench/deployed_models.py`)
have seeded weights, but for RapidOCR's, and those named *small* are cut to a few layers. The padded
sentences are a batch of 64, of which about a quarter of the tokens are real. The machine is shared,
so a ratio may move by a tenth between runs, and now and then by more.
"""
QUANTIZED = """\
`python bench/quantized.py` times seeded models in the same way, at batch 1. `--int8` is compared
with Tinforge's own float32. The other columns are the files that ONNX Runtime's quantiser writes,
compared with ONNX Runtime. Each cell has Tinforge's time and the speed-up. An empty cell is a model
on which that quantiser fails.
"""
SINGLE_OPS = """\
`python bench/single_ops.py` times operators alone, beside eager PyTorch, after checking their
outputs.
"""
CLIFFS = """\
`python bench/cliffs.py` times {count} cases from every family of operators in the same way, each at
an ordinary size and at ten times that, with fixed and with symbolic sizes. A speed-up here is the
least of those four. Convolutions and pools that stand alone pay for two transposes that a network
does not.
"""


def speedup(run: Record) -> float:
    return run["peer_ms"] / run["ms"]


def model_table(result: Record, peer: str, subject: str = "Model") -> Table:
    rows = []
    for case in sorted(result["cases"], key=speedup):
        rows.append(
            [case["name"], f"{case['ms']:g}", f"{case['peer_ms']:g}", f"**{speedup(case):.2f}×**"]
        )
        if "unpadded_ms" in case:
            rows[-1][1] += f" ({case['unpadded_ms']:g} with no padding)"
    mean = statistics.geometric_mean(map(speedup, result["cases"]))
    return [subject, "Tinforge, ms", f"{peer}, ms", "Speed-up"], [
        *rows,
        ["*Geometric mean*", "", "", f"**{mean:.2f}×**"],
    ]


def quantized_table(result: Record) -> Table:
    cells = {
        tuple(case["name"].split()): f"{case['ms']:g} ms, **{speedup(case):.2f}×**"
        for case in result["cases"]
    }
    models, forms = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [[model, *(cells.get((model, form), "") for form in forms)] for model in models]
    return ["Model", *(f"`{form}`" for form in forms)], rows


def cliff_table(result: Record) -> Table:
    least = {case["name"]: min(map(speedup, case["runs"].values())) for case in result["cases"]}
    bands = {
        "Below 0.5×": (0, 0.5),
        "0.5× to 0.8×": (0.5, 0.8),
        "0.8× to 1.5×": (0.8, 1.5),
        "1.5× and more": (1.5, float("inf")),
    }
    rows = [
        [
            band,
            "; ".join(
                f"{name} {least[name]:.2f}×"
                for name in sorted(least, key=least.__getitem__)
                if low <= least[name] < high
            )
            or "None",
        ]
        for band, (low, high) in bands.items()
    ]
    growing = [
        f"{case['name']}: {cliff}"
        for case in result["cases"]
        for cliff in case["cliffs"]
        if "grows" in cliff
    ]
    return ["Speed-up", "Cases"], [
        *rows,
        ["Grows faster than the job", "; ".join(growing) or "None"],
    ]
