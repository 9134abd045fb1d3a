"""The part of the performance page that is about lower precision."""

from common import Record

CHECKS = {
    "resnet": "ResNet-50, `--int8`: crops of photographs with float32's top class",
    "minilm": "MiniLM, `--int8`: mean cosine with float32's sentence embeddings",
    "detr": "DETR, `--int8`: float32's detections above 0.9 that are kept",
    "flan_t5": "Flan-T5-base's encoder, `--fp16 --max-error 0.01`: relative L2 error",
}

METHOD = """\
`python bench/reduced_precision.py` measures pretrained models on the CPU, with the default
calibration, on inputs that they were not calibrated on: other sentences, and other crops of the
same nine photographs. *Narrow* is the share of multiply-adds in 8 or 16 bits.
"""

QUANTIZER = """\
Models from ONNX Runtime's quantiser, as relative L2 errors against float32. Its static forms of
MiniLM quantise the attention mask, which ruins them in any runtime.
"""

SPEED = """\
int8 at batch 1, in interleaved rounds with equal threads. ONNX Runtime's time is that of the faster
of two forms from its quantiser. Errors are relative L2 errors against float32. Tinforge keeps
ResNet's first convolution in float32, where it takes about an eighth of the time.
"""

Table = tuple[list[str], list[list[str]]]


def accuracy_table(result: Record) -> Table:
    rows = []
    for key, title in CHECKS.items():
        one = result[key]
        narrow = one["share_in_8_bits"] + one["share_in_16_bits"]
        rows.append([title, f"{one['mean']:.4f}", str(one["of"]), f"{narrow:.0%}"])
    return ["Measure", "Result", "Over", "Narrow"], rows


def quantizer_table(result: Record) -> Table:
    rows = [
        [name, f"{one['error']:.3f}", f"{one['error'] / one['ratio']:.3f}", f"{one['ratio']:.2f}"]
        for name, one in result["quantizer"].items()
    ]
    return ["Model and form", "Tinforge", "ONNX Runtime", "Ratio"], rows


def speed_table(result: Record) -> Table:
    rows = []
    for name, one in result["speed"].items():
        wide, ours, peer = one["float32"], one["int8"], one["peer"]
        rows.append(
            [
                name,
                f"{wide['ms']:.1f}",
                f"{ours['ms']:.1f}",
                f"**{wide['ms'] / ours['ms']:.2f}×**",
                f"{ours['error']:.3f}",
                f"{peer['ms']:.1f}",
                f"**{peer['ms'] / ours['ms']:.2f}×**",
                f"{peer['error']:.3f}",
            ]
        )
    peer_columns = ["ONNX Runtime's int8, ms", "Speed-up", "Its error"]
    return ["Model", "float32, ms", "int8, ms", "Speed-up", "Error", *peer_columns], rows
