#!/usr/bin/env python3
"""Checks pretrained models from huggingface.co on real input, and exits 1 if one differs.

minilm and resnet: the command, against ONNX Runtime. The two examples: against transformers.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

SENTENCES = [
    "Hi.",
    "An inference compiler fuses layers and picks the quickest kernel for each.",
    "The committee met on Tuesday, argued for three hours about the harbour's unaffordable new "
    "lighthouse, and went home without voting on anything.",
]


def against_onnxruntime(
    program: Path, model: str, inputs: dict[str, np.ndarray]
) -> tuple[float, np.ndarray]:
    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/in.npz", allow_pickle=False, **inputs)
        files = ["--load-inputs", f"{scratch}/in.npz", "--save-outputs", f"{scratch}/out.npy"]
        common.output_of(program, "run", model, *files)
        found = np.load(f"{scratch}/out.npy")
    return common.checked_error(found, expected, model, "fp32"), found


def minilm(args: argparse.Namespace) -> str:
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = hf_hub_download(name, "onnx/model.onnx")
    errors = []
    for batch in [*([sentence] for sentence in SENTENCES), SENTENCES]:
        inputs = tokenizer(batch, padding=True, return_token_type_ids=True, return_tensors="np")
        errors.append(against_onnxruntime(args.tinforge, model, dict(inputs))[0])
    return f"largest relative L2 error {max(errors):.1e}"


def resnet(args: argparse.Namespace) -> str:
    from PIL import Image
    from sklearn.datasets import load_sample_image

    name = "microsoft/resnet-50"
    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    photo = Image.open(args.photo).convert("RGB") if args.photo else load_sample_image("china.jpg")
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(
        photo, return_tensors="pt"
    ).pixel_values
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/resnet.onnx"
        torch.onnx.export(model, (pixels,), path, input_names=["image"], verbose=False)
        error, logits = against_onnxruntime(args.tinforge, path, {"image": pixels.numpy()})
    return f"relative L2 error {error:.1e}, '{model.config.id2label[int(logits.argmax())]}'"


def minilm_example(args: argparse.Namespace) -> str:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    hf_hub_download(name, "vocab.txt")
    folder = Path(hf_hub_download(name, "model.safetensors")).parent
    lines = common.output_of(args.tinforge.with_name("minilm"), folder, *SENTENCES).splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0] for text in SENTENCES]
    expected = torch.nn.functional.normalize(torch.cat([state.mean(1) for state in states]))
    error = common.checked_error(np.loadtxt(lines)[:, 1:], expected.numpy(), name, "fp32")
    return f"relative L2 error {error:.1e}"


def gpt2_example(args: argparse.Namespace) -> str:
    name, prompt = "openai-community/gpt2", "The meaning of life is"
    package = {"PYTHONPATH": str(args.tinforge.resolve().parent.parent / "python")}
    found = common.output_of(
        sys.executable, common.HERE.parent / "examples/gpt2.py", prompt, env=package
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = model.generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=32, do_sample=False
    )
    if found != tokenizer.decode(tokens[0]) + "\n":
        raise common.BenchError(f"{found!r} is not {tokenizer.decode(tokens[0])!r}")
    return "32 greedy tokens are equal"


def main() -> int:
    checks = {check.__name__: check for check in (minilm, resnet, minilm_example, gpt2_example)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--tinforge", type=Path, default=common.HERE.parent / "build/bin/tinforge")
    parser.add_argument("--photo", type=Path, help="[one that scikit-learn ships]")
    args = parser.parse_args()
    failures = 0
    for name in args.only:
        try:
            print(f"passed {name}: {checks[name](args)}", flush=True)
        except common.BenchError as error:
            print(f"FAILED {name}: {error}", flush=True)
            failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
