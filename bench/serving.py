#!/usr/bin/env python3
"""Times what a service sees: sizes that change, and decoding token by token. Weights are seeded."""

import argparse
import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import real_data
import torch
import workloads
from turns import median_milliseconds

OUTPUT = "last_hidden_state"
REPEATS = 3
PROMPT, TOKENS = 32, 96


def dynamic_export(args: argparse.Namespace, name: str) -> Path:
    example = {key: np.ones((2, 16), np.int64) for key in ("input_ids", "attention_mask")}
    path = args.folder / "dynamic" / f"{name}.onnx"
    return real_data.export(path, lambda: workloads.load(name)[0].model, [OUTPUT], example)


def ranged(least: tuple[int, int], usual: tuple[int, int], most: tuple[int, int]) -> list[Any]:
    import tinforge

    sizes = tinforge.ShapeRange(least, usual, most)
    return [{"input_ids": sizes, "attention_mask": sizes}]


def new_buffers(args: argparse.Namespace, shape: tuple[int, int], width: int) -> dict[str, Any]:
    return {
        "input_ids": torch.randint(1, 30000, shape, device=args.device),
        "attention_mask": torch.ones(shape, dtype=torch.int64, device=args.device),
        OUTPUT: torch.empty((*shape, width), device=args.device),
    }


def seconds_of(context: Any, buffers: dict[str, Any]) -> float:
    start = time.perf_counter()
    context.enqueue(buffers)
    context.check()
    return time.perf_counter() - start


def opened(args: argparse.Namespace, model: Any, **options: Any) -> Any:
    import tinforge

    precision: Any = "fp32" if args.device == "cpu" else "fp16"
    return tinforge.open_engine(model, device=args.device, precision=precision, **options)


def probe(args: argparse.Namespace) -> common.Record:
    """The device's name and measured limits."""
    words = ["bench", common.HERE.parent / "examples/digits/digits.onnx", "--profile", "--json"]
    return json.loads(common.output_of(args.tinforge, *words, "--device", args.device))


def dynamic(args: argparse.Namespace) -> common.Record:
    """BERT-base with any batch and length, at the size that it is tuned for, beside a fixed one."""
    model = dynamic_export(args, "bert_base")
    found = {}
    for batch in args.batches:
        fixed = model.with_name(f"bert_base-{batch}.onnx")
        shapes = [f"{name}:{batch}x128" for name in ("input_ids", "attention_mask")]
        sanitize = ["surgeon", "sanitize", model, "-o", fixed, "--override-input-shapes", *shapes]
        common.output_of(args.tinforge, *sanitize)
        engines = {
            "static": opened(args, fixed),
            "dynamic": opened(args, model, profiles=ranged((1, 8), (batch, 128), (64, 512))),
        }
        buffers = new_buffers(args, (batch, 128), 768)
        runs = {
            key: partial(seconds_of, one.create_context(), buffers) for key, one in engines.items()
        }
        outputs = []
        for run in runs.values():
            run()
            outputs.append(buffers[OUTPUT].cpu().numpy().copy())
        common.checked_error(outputs[1], outputs[0], "bert_base", "fp16")
        times = median_milliseconds(runs)
        found[f"batch {batch}"] = times | {"ratio": times["dynamic"] / times["static"]}
    return found


def requests(args: argparse.Namespace) -> common.Record:
    """MiniLM's 99th percentile under new sizes and addresses, beside the same requests repeated."""
    profiles = ranged((1, 8), (min(16, args.largest_batch), 128), (args.largest_batch, 512))
    context = opened(args, dynamic_export(args, "minilm_l6"), profiles=profiles).create_context()
    random = np.random.default_rng(0)
    seconds_of(context, new_buffers(args, (args.largest_batch, 512), 384))
    # Buffers that stay alive keep the next ones from getting their addresses.
    kept: list[dict[str, Any]] = []
    first, repeated = [], []
    for _ in range(args.requests):
        shape = int(random.integers(1, args.largest_batch + 1)), int(random.integers(8, 513))
        kept = [*kept[-7:], new_buffers(args, shape, 384)]
        if args.device != "cpu":
            torch.cuda.synchronize()
        times = [seconds_of(context, kept[-1]) for _ in range(2 + REPEATS)]
        first.append(times[0])
        repeated.append(statistics.median(times[2:]))
    new, warm = (1000 * float(np.percentile(times, 99)) for times in (first, repeated))
    return {
        "p99_ms": new,
        "repeated_p99_ms": warm,
        "ratio": new / warm,
        "count": args.requests,
        "largest_batch": args.largest_batch,
    }


def decoding(args: argparse.Namespace) -> common.Record:
    """GPT-2 with a key/value cache, and the share of memory bandwidth that its weights take."""
    sys.path.insert(0, str(common.HERE.parent / "examples"))
    import gpt2
    from safetensors.torch import save_file

    from tinforge import tools

    weights = args.folder / "gpt2.safetensors"
    model: Any = workloads.load("gpt2")[0].model
    save_file(model.state_dict(), weights)
    typical = {"ids": (1, 1), "past.k0": (1, PROMPT + TOKENS // 2, 12, 64)}
    engine = opened(
        args, lambda g: gpt2.define_gpt2(g, 12, 12), weights=weights, input_shapes=typical
    )
    prompt = list(range(1000, 1000 + PROMPT))
    with torch.no_grad():
        scores = model(torch.tensor([prompt]))[0][0, -1] @ model.wte.weight.T
    if scores[next(gpt2.generate(engine, prompt, 1))] < scores.max() - 0.05:
        raise common.BenchError("gpt2: the first token is not one of PyTorch's likeliest")
    ends = [time.perf_counter() for _ in gpt2.generate(engine, prompt, TOKENS)]
    seconds = float(np.median(np.diff(ends)))
    past = np.zeros(typical["past.k0"], np.float32)
    inputs = {spec.name: past for spec in engine.signature.inputs}
    inputs |= {"ids": np.array([[1000]]), "positions": np.array([past.shape[1]])}
    step = tools.benchmark(engine, inputs, seconds=1).median
    elements = sum(x.numel() for name, x in model.state_dict().items() if name != "wpe.weight")
    floor = (
        elements * (4 if args.device == "cpu" else 2) / probe(args)["limits"]["bytes_per_second"]
    )
    return {
        name: {"ms": 1000 * time_taken, "share_of_bandwidth": floor / time_taken}
        for name, time_taken in [("loop", seconds), ("step", step)]
    }


def main() -> None:
    checks = {check.__name__: check for check in (dynamic, requests, decoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"], help="in fp32 and fp16")
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--largest-batch", type=int, default=64)
    parser.add_argument("--tinforge", type=Path, default=common.HERE.parent / "build/bin/tinforge")
    parser.add_argument("--folder", type=Path, default=common.HERE.parent / "build/models")
    parser.add_argument("--output", type=Path, help="[bench/results/serving_DEVICE.json]")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, str(args.tinforge.resolve().parent.parent / "python"))
    path = args.output or common.HERE / f"results/serving_{args.device}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    hardware = probe(args)["device_description"]
    if args.device == "cpu":
        hardware += f", {common.CORES} threads"
    if results.get("hardware") != hardware:
        results = {"hardware": hardware}
    for name in args.only:
        results[name] = checks[name](args)
        print(name, json.dumps(results[name]), flush=True)
        path.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
