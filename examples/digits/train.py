"""Trains the demo's model, a small CNN that reads 8x8 handwritten digits. Needs PyTorch, onnxscript
and scikit-learn. It writes digits.onnx, and digits.npz with one unseen image of each digit.

The images are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from
the UCI Machine Learning Repository under CC BY 4.0, as scikit-learn ships them.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 300


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.logits(image)
        return logits.argmax(1), logits.softmax(1)


def export(model: Classifier, sample: torch.Tensor, path: Path) -> None:
    names = {"input_names": ["image"], "output_names": ["digit", "probabilities"]}
    torch.onnx.export(
        model, (sample,), path, dynamic_shapes=[{0: "batch"}], external_data=False, **names
    )
    # The exporter notes each node's Python stack, with this machine's paths.
    exported = onnx.load(path)
    for part in [exported.graph, *exported.graph.node, *exported.graph.value_info]:
        part.ClearField("metadata_props")
    onnx.save(exported, path)


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    images = torch.tensor(data.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(data.target)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(10):
        for batch in (HELD_OUT + torch.randperm(len(images) - HELD_OUT)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.logits(images[batch]), labels[batch]).backward()
            optimizer.step()
    is_right = model.eval()(images[:HELD_OUT])[0] == labels[:HELD_OUT]
    print(f"{is_right.sum()} of {HELD_OUT} held-out digits are read correctly")
    last_of = {int(label): index for index, label in enumerate(labels[:HELD_OUT])}
    samples = images[[last_of[digit] for digit in range(10)]]
    export(model, samples, HERE / "digits.onnx")
    np.savez_compressed(HERE / "digits.npz", image=samples.numpy())


if __name__ == "__main__":
    main()
