"""Pretrained models as ONNX files, and real photographs and sentences to feed them."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

Feed = dict[str, np.ndarray]

# scikit-image and scikit-learn ship these, and name their photographers and licences.
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket", "stereo_motorcycle", "camera", "coins"]
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def photographs() -> list[Any]:
    import skimage.data
    from PIL import Image
    from sklearn.datasets import load_sample_images

    arrays = [getattr(skimage.data, name)() for name in PHOTOGRAPHS] + load_sample_images().images
    return [
        Image.fromarray(one[0] if isinstance(one, tuple) else one).convert("RGB") for one in arrays
    ]


def crops(count: int, side: int, seed: int) -> list[Feed]:
    """Random squares over half to all of a photograph's height, each flipped or not."""
    random = np.random.default_rng(seed)
    photos = photographs()
    feeds = []
    for index in range(count):
        photo = photos[index % len(photos)]
        size = int(min(photo.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(extent - size + 1)) for extent in photo.size)
        pixels = np.asarray(photo.crop((left, top, left + size, top + size)).resize((side, side)))
        pixels = (pixels[:, :: random.choice([-1, 1])] / 255 - MEAN) / DEVIATION
        feeds.append({"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)})
    return feeds


def sentences() -> list[str]:
    """Those of Python's language reference, in a fixed random order."""
    prose = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,'\-]{30,240}\.", prose)))
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def tokens(name: str, texts: list[str], batch: int) -> list[Feed]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    options = {"padding": True, "return_tensors": "np", "return_token_type_ids": False}
    return [dict(tokenizer(texts[i : i + batch], **options)) for i in range(0, len(texts), batch)]


def export(path: Path, load: Callable[[], Any], outputs: list[str], example: Feed) -> Path:
    """Exports what `load` gives, unless the file exists. Batch and length may change."""
    if path.exists():
        return path
    import torch

    class Selected(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = load()

        def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            found = self.model(*inputs)
            return tuple(found[name] for name in outputs)

    axes = {
        name: {0: "batch"} | ({1: "length"} if x.ndim == 2 else {}) for name, x in example.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Selected().eval(),
            tuple(torch.from_numpy(x) for x in example.values()),
            path,
            input_names=list(example),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )
    return path
