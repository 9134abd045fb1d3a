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
same nine photographs. *Low precision* is the share of multiply-adds in 8 or 16 bits.
"""

QUANTIZER = """\
Models from ONNX Runtime's quantiser, as relative L2 errors against float32. Its static forms of
MiniLM quantise the attention mask, which ruins them in any runtime.
"""

SPEED = """\
int8 at batch 1, in interleaved rounds with equal threads. ONNX Runtime's time is that of the faster
of two forms from its quantiser. Errors are relative L2 errors against float32. Tinforge keeps
ResNet's first convolution in float32, where it takes about a tenth of the time.
"""

GPU_SPEED = """\
`python bench/gpu_precision.py` times `--int8 --fp16` and `--fp8 --fp16` beside `--fp16`, with the
default calibration and the method of the GPU table above. These models have seeded weights, and are
calibrated on 17 other inputs. Errors are relative L2 errors against PyTorch's fp32.
"""

Table = tuple[list[str], list[list[str]]]


def accuracy_table(result: Record) -> Table:
    rows = []
    for key, title in CHECKS.items():
        one = result[key]
        reduced = one["share_in_8_bits"] + one["share_in_16_bits"]
        rows.append([title, f"{one['mean']:.4f}", str(one["of"]), f"{reduced:.0%}"])
    return ["Measure", "Result", "Over", "Low precision"], rows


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


def gpu_table(result: Record) -> Table:
    rows = []
    for name, modes in result["models"].items():
        rows.append([name])
        for mode, one in modes.items():
            rows[-1].append(f"{one['ms']:.3f}")
            if mode != "fp16":
                rows[-1].append(f"**{modes['fp16']['ms'] / one['ms']:.2f}×**")
            rows[-1].append(f"{one['error']:.3f}")
    reduced = [word for mode in ("int8", "fp8") for word in (f"{mode}, ms", "Speed-up", "Error")]
    return ["Model", "fp16, ms", "Error", *reduced], rows
