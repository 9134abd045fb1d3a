"""ONNX Runtime's optimisers and quantisers, on PyTorch's exports.

It needs torch, torchvision, transformers, diffusers, onnxscript, sympy, and a NumPy before 2.4.
"""

import torch
import torchvision
import transformers
from architectures import ARCHITECTURES, SMALL, Calling, Export, image_export, padded_mask, tokens
from onnxruntime_tools import fused, optimized, quantized, weight_only
from write_exports import export


def exported(model, scratch, legacy):
    path = scratch / f"original_{legacy}.onnx"
    export(model, path, legacy)
    return path, [{name: x.numpy() for name, x in model.inputs(size).items()} for size in range(3)]


def cnn(scratch):
    torch.manual_seed(0)
    blocks = [[1, 16, 1, 1], [2, 24, 2, 2]]
    model = torch.nn.Sequential(
        torchvision.models.mobilenet_v2(inverted_residual_setting=blocks).features[:-1],
        torchvision.ops.SqueezeExcitation(24, 8, scale_activation=torch.nn.Hardsigmoid),
        torch.nn.Conv2d(24, 32, 3),
        torch.nn.LeakyReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(32, 32),
        torch.nn.ReLU(),
        torch.nn.Linear(32, 10),
    )
    # The exporter would merge equal biases, which the quantiser cannot follow.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.normal_(module.bias, std=0.1)
    shapes = (2, 3, 32, 40), (1, 3, 33, 21), (3, 3, 64, 64)
    for legacy in (False, True):
        path, feeds = exported(image_export(model, lambda m, x: m(x), *shapes), scratch, legacy)
        yield optimized("legacy_extended" if legacy else "extended", path, feeds)
    yield from quantized(path, feeds)


def bert(scratch):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=256, intermediate_size=96, initializer_range=0.1, **SMALL
    )

    def inputs(size):
        shape = ((2, 9), (1, 1), (3, 20))[size]
        return {
            "input_ids": tokens(*shape),
            "attention_mask": padded_mask(*shape),
            "token_type_ids": tokens(*shape) % 2,
        }

    axes = {name: {0: "batch", 1: "length"} for name in inputs(0)}
    model = Export(Calling(transformers.BertModel(config), lambda m, *x: m(*x)[:2]), inputs, axes)
    path, feeds = exported(model, scratch, False)
    yield optimized("extended", path, feeds)
    yield from fused(path, feeds, "bert", num_heads=4, hidden_size=64)
    yield from quantized(path, feeds, forms=["dynamic"])
    yield from weight_only(path, feeds)


def unet(scratch):
    torch.manual_seed(0)
    path, feeds = exported(ARCHITECTURES["unet"](True), scratch, True)
    yield optimized("extended", path, feeds)
    yield from fused(path, feeds, "unet")


def vae(scratch):
    import diffusers

    torch.manual_seed(0)
    model = diffusers.AutoencoderKL(block_out_channels=(64,))
    shapes = (2, 4, 8, 8), (1, 4, 5, 12), (1, 4, 16, 16)
    path, feeds = exported(
        image_export(model, lambda m, x: m.decode(x).sample, *shapes), scratch, True
    )
    yield from fused(path, feeds, "vae")


def lstm(scratch):
    torch.manual_seed(0)
    path, feeds = exported(ARCHITECTURES["lstm"](True), scratch, True)
    yield from quantized(path, feeds, forms=["dynamic"], kernels=None)


MAKERS = {f.__name__: f for f in (cnn, bert, unet, vae, lstm)}
