#!/usr/bin/env python3
"""Writes docs/performance.md and docs/speedup.svg from the result files in bench/results/."""

import json
import statistics
from pathlib import Path

import chart
import report_deployed
import report_gpu
import report_opening
import report_precision
import report_serving
from common import HERE, Record

RESULTS = HERE / "results"
PEERS = {
    "gpu": {"compile": "torch.compile", "graph": "Eager as a CUDA graph"},
    "cpu": {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"},
}
TITLES = {"gpu": "GPU, fp16", "cpu": "CPU, fp32"}

INTRODUCTION = """\
# Performance

`bench/report.py` writes this page from `bench/results/`. A speed-up is the peer's median time over
Tinforge's, so below 1× is a loss. Both sides of a case ran on one machine in one run, and each
output was first checked against PyTorch's fp32 output. **TensorRT itself was not measured.**

The models (`bench/workloads.py`) are real architectures with seeded weights: images of 224 × 224,
128 tokens for BERT and MiniLM, 512 for GPT-2. Their batch size is symbolic, and each engine is
tuned for the batch that it is timed at.

```sh
pip install -r bench/requirements.txt
python bench/side_by_side.py cpu    # or gpu; rewrites the results and this page
python bench/accuracy.py --device cuda --precisions fp32 fp16    # both exporters, batch 1 and 32
```
"""
METHODS = {
    "gpu": """\
Inputs stay on the device. A time is the median of 200 device-event timings after 20 warm-up runs.
torch.compile has frozen weights and fixed shapes, and is replayed as a CUDA graph. PyTorch gets
images in fp16 and channels last; Tinforge takes and returns the model's own fp32. The floor is
computed: the longer of the arithmetic and one pass over the weights, at the rates of a large
matmul and a large copy on this GPU. It ignores activations and the gaps between kernels.
""",
    "cpu": """\
The runners take turns in interleaved rounds of about a quarter of a second, with equal threads. A
time is the median of the rounds' medians; brackets give the least and greatest speed-up of any
round. ONNX Runtime has all optimisations on. OpenVINO is forced to fp32 and tuned for latency.
""",
}
COSTS = """\
*Build* is a whole `tinforge build` process with an empty cache. *Start* is a whole `tinforge run`
process on a cache hit. Peaks are resident host memory; *engine* is the weights and activations on
the device. *Error* is the relative L2 error."""
OTHERS = """\
`python bench/side_by_side.py gpu --others` times nine more models in the same way, to show whether
the speed is general. The U-Net and the four-layer Llama are small ones of our own sizes; Llama and
T5's encoder take 256 tokens. Here torch.compile compiles all nine at once.
"""
PEER_COSTS = {
    "gpu": """torch.compile's build is the time to its first result, with empty caches at batch 1,
while the six models compile at once; Tinforge builds one at a time.""",
    "cpu": "A peer's start is from importing it to its first result, from the ONNX file.",
}


def results_of(name: str) -> Record:
    return json.loads((RESULTS / f"{name}.json").read_text())


def peers_in(device: str, cases: list[Record]) -> dict[str, str]:
    everywhere = set.intersection(*(set(case["runners"]) for case in cases))
    return {peer: name for peer, name in PEERS[device].items() if peer in everywhere}


def speedup(case: Record, peer: str) -> float:
    return case["runners"][peer]["ms"] / case["runners"]["tinforge"]["ms"]


def describe_speedup(case: Record, peer: str) -> str:
    ours, theirs = case["runners"]["tinforge"], case["runners"][peer]
    text = f"**{speedup(case, peer):.2f}×**"
    if "rounds_ms" not in ours:
        return text
    ratios = [b / a for a, b in zip(ours["rounds_ms"], theirs["rounds_ms"], strict=True)]
    return f"{text} ({min(ratios):.2f} to {max(ratios):.2f})"


def table(heading: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def speed_table(device: str, cases: list[Record]) -> str:
    heading = ["Model", "Batch", "Tinforge, ms"]
    peers = peers_in(device, cases)
    for name in peers.values():
        heading += [f"{name}, ms", "Speed-up"]
    rows = []
    for batch in sorted({case["batch"] for case in cases}):
        group = [case for case in cases if case["batch"] == batch]
        for case in group:
            runners = case["runners"]
            rows.append([case["model"], str(batch), f"{runners['tinforge']['ms']:.4g}"])
            for peer in peers:
                rows[-1] += [f"{runners[peer]['ms']:.4g}", describe_speedup(case, peer)]
            if device == "gpu":
                rows[-1].append(f"{1 / speedup(case, 'floor'):.1f}×")
        rows.append(["*Geometric mean*", str(batch), ""])
        for peer in peers:
            mean = statistics.geometric_mean(speedup(case, peer) for case in group)
            rows[-1] += ["", f"**{mean:.2f}×**"]
        rows[-1] += [""] * (device == "gpu")
    return table(heading + ["Time over floor"] * (device == "gpu"), rows)


def cost_table(device: str, cases: list[Record]) -> str:
    columns = [
        ("Build, s", "tinforge", "build_s", ".1f"),
        ("Start, s", "tinforge", "ready_s", ".2f"),
        ("Build peak, MiB", "tinforge", "build_peak_mib", ".0f"),
        ("Run peak, MiB", "tinforge", "run_peak_mib", ".0f"),
        ("Engine, MiB", "tinforge", "engine_mib", ".0f"),
        ("Error", "tinforge", "error", ".1e"),
    ]
    if device == "gpu":
        columns.append(("torch.compile build, s", "compile", "ready_s", ".1f"))
    else:
        columns += [
            (f"{name} start, s", p, "ready_s", ".2f") for p, name in peers_in(device, cases).items()
        ]
    rows = [
        [case["model"], str(case["batch"])]
        + [format(case["runners"][runner][key], form) for _, runner, key, form in columns]
        for case in cases
    ]
    return table(["Model", "Batch", *(column[0] for column in columns)], rows)


def section(device: str, result: Record | None) -> str:
    if result is None:
        return f"## {TITLES[device]}\n\nNot measured.\n"
    setup, cases = result["setup"], result["cases"]
    versions = dict(setup["versions"])
    for peer, name in peers_in(device, cases).items():
        if version := cases[0]["runners"][peer].get("version"):
            versions[name] = version
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    host = f"{setup['threads']} {'threads' if device == 'cpu' else 'host cores'}"
    parts = [
        f"## {TITLES[device]}\n",
        f"{setup['hardware']}, {host}. {software}. {setup['date']}.\n",
        METHODS[device]
        + "".join(
            f"{name} was not measured.\n"
            for peer, name in PEERS[device].items()
            if peer not in peers_in(device, cases)
        ),
        speed_table(device, cases),
        f"{COSTS}\n{PEER_COSTS[device]}\n",
        cost_table(device, cases),
    ]
    return "\n".join(parts)


def others_section() -> str:
    result = results_of("gpu_others")
    setup, cases = result["setup"], result["cases"]
    parts = ["## Other models on a GPU\n", f"{setup['hardware']}. {setup['date']}.\n", OTHERS]
    return "\n".join([*parts, speed_table("gpu", cases), cost_table("gpu", cases)])


def gpu_sections() -> str:
    models, operators, cliffs = (
        results_of(f"{name}_cuda") for name in ("deployed", "single_ops", "cliffs")
    )
    parts = [
        "## Deployed models on a GPU\n",
        f"{models['setup']}.\n",
        report_gpu.DEPLOYED,
        table(*report_gpu.deployed_table(models, has_builds=True)),
        report_gpu.SERVED,
        table(*report_gpu.deployed_table(models, has_builds=False)),
        others_section(),
        "## Single operators on a GPU\n",
        f"{operators['setup']}.\n",
        report_deployed.SINGLE_OPS,
        table(*report_deployed.model_table(operators, "PyTorch", "Case")),
        "## Cliffs on a GPU\n",
        f"{cliffs['setup']}.\n",
        report_gpu.CLIFFS.format(count=len(cliffs["cases"])),
        table(*report_deployed.cliff_table(cliffs)).replace("--:", "---"),
    ]
    return "\n".join(parts)


def portable_section() -> str:
    models, layers = results_of("portable_cuda"), results_of("mma_cuda")
    parts = [
        "## Other GPUs, and files built elsewhere\n",
        f"{models['setup']}.\n",
        report_gpu.PORTABLE,
        table(*report_gpu.portable_table(models)),
        report_gpu.MMA.format(peak=layers["cases"][0]["peak_tflops"]),
        table(*report_gpu.mma_table(layers)),
    ]
    return "\n".join(parts)


def deployed_section() -> str:
    models, quantized, without_vnni, cliffs = (
        results_of(f"{name}_cpu")
        for name in ("deployed", "quantized", "quantized_without_vnni", "cliffs")
    )
    parts = [
        "## More architectures on the CPU\n",
        f"{models['setup']}.\n",
        report_deployed.METHOD,
        table(*report_deployed.model_table(models, "ONNX Runtime")),
        "## 8 bits on the CPU\n",
        report_deployed.QUANTIZED,
        f"With VNNI: {quantized['setup']}.\n",
        table(*report_deployed.quantized_table(quantized)),
        f"Without VNNI: {without_vnni['setup']}.\n",
        table(*report_deployed.quantized_table(without_vnni)),
        "## Cliffs on the CPU\n",
        f"{cliffs['setup']}.\n",
        report_deployed.CLIFFS.format(count=len(cliffs["cases"])),
        table(*report_deployed.cliff_table(cliffs)).replace("--:", "---"),
    ]
    return "\n".join(parts)


def precision_section() -> str:
    result = results_of("precision")
    gpu = results_of("gpu_precision")
    parts = [
        "## Accuracy in lower precision\n",
        f"{result['setup']}\n",
        report_precision.METHOD,
        table(*report_precision.accuracy_table(result)),
        report_precision.QUANTIZER,
        table(*report_precision.quantizer_table(result)),
        report_precision.SPEED,
        table(*report_precision.speed_table(result)),
        "## 8 bits on a GPU\n",
        f"{gpu['hardware']}, batch {gpu['batch']}.\n",
        report_precision.GPU_SPEED,
        table(*report_precision.gpu_table(gpu)),
    ]
    return "\n".join(parts)


def serving_section() -> str:
    paths = sorted(RESULTS.glob("serving_*.json"), reverse=True)
    rows = report_serving.table([json.loads(path.read_text()) for path in paths])
    return "\n".join(["## Changing sizes and decoding\n", report_serving.METHOD, table(*rows)])


def decoding_section() -> str:
    result = results_of("decoding_cpu")
    parts = [f"{result['setup']}.\n", report_serving.DECODING]
    rows = report_serving.decoding_table(result)
    return "\n".join(["## Generating text on the CPU\n", *parts, table(*rows)])


def gpu_decoding_section() -> str:
    result = results_of("decoding_cuda")
    first = result["cases"][0]
    parts = [
        "## Generating text on a GPU\n",
        f"{result['setup']}.\n",
        report_gpu.DECODING.format(rate=first["gigabytes_per_second"]),
        table(*report_gpu.decoding_table(result)),
        report_gpu.MEMORY.format(**first),
    ]
    return "\n".join(parts)


def opening_section() -> str:
    result = results_of("opening")
    tables = [
        table(*report_opening.time_table(result)),
        table(*report_opening.memory_table(result)),
    ]
    return "\n".join(["## Opening\n", f"{result['hardware']}.\n", report_opening.METHOD, *tables])


def panel(device: str, result: Record) -> chart.Panel:
    peer, name = next(iter(peers_in(device, result["cases"]).items()))
    bars = [
        (case["model"], f"batch {case['batch']}", speedup(case, peer)) for case in result["cases"]
    ]
    return chart.Panel(f"{TITLES[device]}: speed-up over {name}", result["setup"]["hardware"], bars)


def render() -> dict[Path, str]:
    paths = {device: RESULTS / f"{device}.json" for device in PEERS}
    results = {device: json.loads(p.read_text()) for device, p in paths.items() if p.exists()}
    sections = [section(device, results.get(device)) for device in PEERS]
    sections[1:1] = [gpu_sections(), portable_section()]
    sections += [deployed_section(), opening_section(), serving_section()]
    sections += [gpu_decoding_section(), decoding_section(), precision_section()]
    page = "\n".join([INTRODUCTION, *sections])
    picture = chart.draw([panel(device, result) for device, result in results.items()])
    docs = HERE.parent / "docs"
    return {docs / "performance.md": page, docs / "speedup.svg": picture}


def main() -> None:
    for path, text in render().items():
        path.write_text(text)


if __name__ == "__main__":
    main()
