#!/usr/bin/env python3
"""Times operators that real models spend time in, alone on a GPU, beside eager PyTorch."""

import argparse
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import common
import duel
import torch
import torch_peer
import torchvision
from deployed_models import Call, plain
from torch import nn
from torch.nn import functional

import tinforge
from tinforge import tools

# Each gives a module or a function, and then its inputs.
Cases = dict[str, Callable[[], tuple[Any, ...]]]

normal = torch.randn
attention = functional.scaled_dot_product_attention


def boxes(count: int) -> torch.Tensor:
    corner = torch.rand(count, 2) * 600
    return torch.cat([corner, corner + 20 + 60 * torch.rand(count, 2)], 1)


def stft(x: torch.Tensor) -> torch.Tensor:
    window = torch.ones(512, device=x.device)
    return torch.stft(x, 512, 160, window=window, center=False, return_complex=False)


FP32: Cases = {
    "nms 8400": lambda: (
        partial(torchvision.ops.nms, iou_threshold=0.5),
        boxes(8400),
        torch.rand(8400),
    ),
    "topk 300 of 672k": lambda: (lambda x: x.topk(300)[0], normal(1, 672000)),
    "topk 50 of 32x128k": lambda: (lambda x: x.topk(50)[0], normal(32, 128256)),
    "sort 1M": lambda: (lambda x: x.sort(descending=True)[0], normal(1 << 20)),
    "cumsum 4M": lambda: (lambda x: x.cumsum(0), torch.rand(1 << 22)),
    "nonzero 4M": lambda: (lambda x: (x > 1).nonzero(), normal(2048, 2048)),
    "grid_sample": lambda: (
        partial(functional.grid_sample, align_corners=False),
        normal(8, 64, 128, 128),
        torch.rand(8, 128, 128, 2) * 2 - 1,
    ),
    "bilinear x4": lambda: (
        partial(functional.interpolate, scale_factor=4, mode="bilinear"),
        normal(4, 64, 128, 128),
    ),
    "bicubic": lambda: (
        partial(functional.interpolate, size=(224, 224), mode="bicubic"),
        normal(16, 3, 720, 1280),
    ),
    "roi_align": lambda: (
        lambda x, b: torchvision.ops.roi_align(x, b, 7, 0.25, 2),
        normal(1, 256, 200, 200),
        functional.pad(boxes(1000), (1, 0)),
    ),
    "stft": lambda: (stft, normal(8, 480000)),
    "attention 64 fp32": lambda: (attention, *normal(3, 8, 12, 512, 64)),
}
FP16: Cases = {
    "conv_transpose1d": lambda: (nn.ConvTranspose1d(512, 256, 16, 8, 4), normal(1, 512, 800)),
    "conv_transpose2d": lambda: (nn.ConvTranspose2d(256, 128, 4, 2, 1), normal(8, 256, 64, 64)),
    "conv1d dilated": lambda: (
        nn.Conv1d(64, 64, 11, dilation=5, padding=25),
        normal(1, 64, 100000),
    ),
    "gru": lambda: (nn.GRU(256, 256), normal(500, 1, 256)),
    "attention 256": lambda: (attention, *normal(3, 1, 8, 2048, 256)),
    "attention 128 causal": lambda: (
        partial(attention, is_causal=True),
        *normal(3, 1, 32, 8192, 128),
    ),
    "attention 64": lambda: (attention, *normal(3, 2, 16, 4096, 64)),
    "matmul 8192": lambda: (nn.Linear(8192, 8192), normal(8192, 8192)),
}


def measure(profile: bool, name: str) -> common.Record:
    torch.manual_seed(0)
    operator, *inputs = (FP32 | FP16)[name]()
    model = (
        Call(operator, plain)
        if isinstance(operator, nn.Module)
        else Call(None, lambda _, *x: operator(*x))
    )
    kind = torch.float32 if name in FP32 else torch.float16
    model, inputs = model.to("cuda", kind).eval(), [x.to("cuda", kind) for x in inputs]
    feed = {f"x{i}": x.cpu().numpy() for i, x in enumerate(inputs)}
    file = io.BytesIO()
    torch.onnx.export(
        model, tuple(inputs), file, input_names=list(feed), dynamo=False, opset_version=18
    )
    engine = tinforge.open_engine(file.getvalue(), device="cuda", cache_mode="off")
    duel.checked_error(list(engine.run(feed).values()), [model(*inputs).cpu()], 1e-2)
    ms = 1000 * tools.benchmark(engine, feed, seconds=0.2).median
    peer_ms = torch_peer.median_ms(lambda: model(*inputs), 20)
    if profile:
        print(duel.slowest_layers(engine, feed))
    return {"name": name} | duel.rounded({"ms": ms, "peer_ms": peer_ms})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*FP32, *FP16])
    parser.add_argument("--profile", action="store_true", help="print the slowest layers")
    parser.add_argument("--save", action="store_true", help="keep the figures in bench/results/")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    results = []
    for case in duel.measured_cases(partial(measure, options.profile), options.names, 1):
        print(f"{case['peer_ms'] / case['ms']:6.3f}×", case, flush=True)
        results.append(case)
    if options.save:
        duel.save_results("single_ops", "cuda", results)


if __name__ == "__main__":
    main()
