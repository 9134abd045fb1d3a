"""NVIDIA's ModelOpt, whose base package does not need TensorRT.

It needs nvidia-modelopt, and a torch that still has torch.jit.script. ONNX Runtime lacks its
operators, so the answers are those of its own simulation in PyTorch.
"""

import copy
import functools

import modelopt.torch.quantization as mtq
import torch
from write_tool_exports import Made


def export(config, kernels, scratch):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(128, 128), torch.nn.GELU(), torch.nn.Linear(128, 32)
    )
    samples = [torch.randn(rows, 128) for rows in (4, 1, 19)]
    model = mtq.quantize(model.eval(), copy.deepcopy(config), lambda m: [m(x) for x in samples])
    answers = {len(x): [model(x).detach().numpy()] for x in samples}
    path, axes = scratch / "model.onnx", {"x": {0: "batch"}}
    torch.onnx.export(model, samples[0], path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    feeds = [{"x": x.numpy()} for x in samples]
    yield Made("default", path, feeds, lambda feed: answers[len(feed["x"])], 1e-2, kernels)


MAKERS = {
    "int8": functools.partial(export, mtq.INT8_DEFAULT_CFG, "8_bit"),
    "fp8": functools.partial(export, mtq.FP8_DEFAULT_CFG, None),
    "int4": functools.partial(export, mtq.INT4_BLOCKWISE_WEIGHT_ONLY_CFG, "weight_only"),
}
