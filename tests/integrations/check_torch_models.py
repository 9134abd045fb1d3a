"""Ten small architectures through `torch.compile`, against eager PyTorch, and against the engine of
their ONNX export. It needs the `torch` extra, timm and transformers, and downloads nothing.
"""

import argparse
import statistics
import sys
import time

import timm
import torch
import transformers

import tinforge.torch

WIDTH = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
TEXT = WIDTH | {"num_hidden_layers": 2, "vocab_size": 1000}


class Text(torch.nn.Module):
    def __init__(self, kind, **config):
        super().__init__()
        config = transformers.AutoConfig.for_model(kind, use_cache=False, **config)
        self.model = transformers.AutoModel.from_config(config)

    def forward(self, x):
        return self.model(input_ids=x).last_hidden_state


def image(name, **config):
    return lambda: (timm.create_model(name, **config), torch.randn(4, 3, 224, 224))


def text(kind, **config):
    return lambda: (Text(kind, **config), torch.randint(3, 1000, (8, 128)))


MODELS = {
    "resnet": image("resnet10t"),
    "mobilenetv3": image("mobilenetv3_small_100"),
    "convnext": image("convnext_atto", depths=(1, 1, 2, 1)),
    "vit": image("vit_tiny_patch16_224", depth=3),
    "swin": image("swin_tiny_patch4_window7_224", embed_dim=48, depths=(2, 2), num_heads=(3, 6)),
    "mixer": image("mixer_s32_224"),
    "bert": text("bert", **TEXT),
    "distilbert": text("distilbert", dim=256, hidden_dim=1024, n_heads=4, n_layers=2),
    "gpt2": text("gpt2", n_embd=256, n_head=4, n_layer=2),
    "llama": text("llama", num_key_value_heads=2, **TEXT),
}


def seconds(call):
    clock = time.perf_counter if torch.cuda.is_initialized() else time.thread_time
    start = clock()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return clock() - start


def check(name, args):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, x = MODELS[name]()
    # Some architectures start with weights of zero, which would hide whole branches.
    for weight in model.eval().parameters():
        weight.add_(torch.randn_like(weight), alpha=0.1 * (weight.dim() == 1 or not weight.any()))
    model, x = model.to(args.device), x.to(args.device)
    options = {"threads": 1, "optimization_level": args.level}
    fast = torch.compile(model, backend=tinforge.torch.backend, options=options | {"strict": True})
    expected = model(x)
    error = ((fast(x) - expected).norm() / expected.norm()).item()
    exported = torch.onnx.export(model, (x,), opset_version=23, input_names=["x"], verbose=False)
    engine = tinforge.open_engine(exported.model_proto, device=args.device, **options)
    inputs = {"x": x if x.is_cuda else x.numpy()}
    calls = [lambda: fast(x), lambda: engine.run(inputs)]
    pairs = [[seconds(call) for call in calls] for _ in range(args.runs)]
    ours, theirs = (statistics.median(times) * 1e3 for times in zip(*pairs, strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    eager = min(seconds(lambda: model(x)) for _ in range(3)) * 1e3
    layers = f"{tinforge.torch.engines()[-1].info.layers} / {engine.info.layers}"
    times = f"{eager:.3g} | {ours:.3g} | {theirs:.3g} | {ratio:.3f}"
    print(f"| {name} | {error:.0e} | {times} | {layers} |", flush=True)
    return error < 1e-4 and ratio <= 1.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--level", type=int, default=0, help="the optimisation level")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print("| Model | Relative error | Eager ms | Compiled ms | From ONNX ms | Ratio | Layers |")
    return not all([check(name, args) for name in args.names])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
