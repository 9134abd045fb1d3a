#!/usr/bin/env python3
"""Measures int8 and float16 on pretrained models, on real data that they were not calibrated on."""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import peer_int8
import real_data
from real_data import Feed
from turns import median_milliseconds

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FLAN_T5 = "google/flan-t5-base"
BERT = "google-bert/bert-base-uncased"


class Trial:
    """One model, its calibration data, and other data to judge it on."""

    def __init__(
        self, args: argparse.Namespace, model: Path, data: list[Feed], held_out: list[Feed]
    ):
        self.args, self.model, self.held_out = args, model, held_out
        self.data = model.with_suffix(".data")
        self.data.mkdir(exist_ok=True)
        for index, feed in enumerate(data):
            np.savez(self.data / f"{index:04}.npz", allow_pickle=False, **feed)

    def outputs(
        self, model: Path, *flags: object
    ) -> tuple[list[dict[str, np.ndarray]], common.Record]:
        """The held-out outputs of an engine built with these flags, and its description."""
        import tinforge

        engine = model.with_suffix(".engine")
        command = [self.args.tinforge, "build", model, "--device", self.args.device, *flags]
        built = json.loads(common.output_of(*command, "-o", engine, "--json"))
        opened = tinforge.open_engine(engine, device=self.args.device)
        kept = ("share_in_8_bits", "share_in_16_bits", "errors", "seconds")
        summary = {key: built[key] for key in kept} | {"widened": len(built["widened"])}
        return [opened.run(feed) for feed in self.held_out], summary

    def compare(
        self, score: Callable[[Any, Any, Feed], list[float]], *flags: object
    ) -> common.Record:
        exact, _ = self.outputs(self.model)
        found, summary = self.outputs(self.model, *flags, *self.args.flags.split())
        scores = [
            one for each in zip(found, exact, self.held_out, strict=True) for one in score(*each)
        ]
        return {"mean": float(np.mean(scores)), "of": len(scores)} | summary


def pretrained(kind: str, name: str) -> Callable[[], Any]:
    def load() -> Any:
        import transformers

        return getattr(transformers, kind).from_pretrained(name)

    return load


def image_trial(
    args: argparse.Namespace,
    file: str,
    load: Any,
    outputs: list[str],
    side: int,
    counts: tuple[int, int],
) -> Trial:
    data, held_out = (real_data.crops(count, side, seed) for seed, count in enumerate(counts))
    return Trial(args, real_data.export(args.folder / file, load, outputs, data[0]), data, held_out)


def text_trial(
    args: argparse.Namespace, file: str, kind: str, name: str, counts: tuple[int, int]
) -> Trial:
    texts = real_data.sentences()
    data = real_data.tokens(name, texts[: counts[0]], 8)
    held_out = real_data.tokens(name, texts[counts[0] : sum(counts)], 10)
    path = real_data.export(
        args.folder / file, pretrained(kind, name), ["last_hidden_state"], data[0]
    )
    return Trial(args, path, data, held_out)


def resnet_trial(args: argparse.Namespace) -> Trial:
    load = pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    return image_trial(args, "resnet50.onnx", load, ["logits"], 224, (72, 300))


def resnet(args: argparse.Namespace) -> common.Record:
    """The share of crops with float32's top class."""

    def agrees(found: Any, exact: Any, _: Feed) -> list[float]:
        return list(found["logits"].argmax(1) == exact["logits"].argmax(1))

    trial = resnet_trial(args)
    return trial.compare(agrees, "--int8", "--load-inputs", trial.data)


def minilm(args: argparse.Namespace) -> common.Record:
    """The cosine between sentences' embeddings and float32's."""

    def cosines(found: Any, exact: Any, feed: Feed) -> list[float]:
        mask = feed["attention_mask"][..., None]
        a, b = ((one["last_hidden_state"] * mask).sum(1) for one in (found, exact))
        return list((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))

    trial = text_trial(args, "minilm.onnx", "AutoModel", MINILM, (128, 300))
    return trial.compare(cosines, "--int8", "--load-inputs", trial.data)


def detections(outputs: Any, least_score: float) -> list[tuple[int, np.ndarray]]:
    """Each class, and its box as corners."""
    odds = np.exp(outputs["logits"][0])
    scores = (odds / odds.sum(1, keepdims=True))[:, :-1]
    centres, sizes = np.split(outputs["pred_boxes"][0], 2, axis=1)
    corners = np.stack([centres - sizes / 2, centres + sizes / 2], axis=1)
    return [
        (row.argmax(), box)
        for row, box in zip(scores, corners, strict=True)
        if row.max() > least_score
    ]


def overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = np.prod(np.maximum(np.minimum(a[1], b[1]) - np.maximum(a[0], b[0]), 0))
    return float(shared / (np.prod(a[1] - a[0]) + np.prod(b[1] - b[0]) - shared))


def detr(args: argparse.Namespace) -> common.Record:
    """The share of float32's detections above 0.9 that are found above 0.9 too: the same class, and
    half the union of the boxes shared."""

    def kept(found: Any, exact: Any, _: Feed) -> list[float]:
        ours = detections(found, 0.9)
        return [
            any(kind == other and overlap(box, place) >= 0.5 for other, place in ours)
            for kind, box in detections(exact, 0.9)
        ]

    load = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50")
    trial = image_trial(args, "detr.onnx", load, ["logits", "pred_boxes"], 480, (18, 54))
    return trial.compare(kept, "--int8", "--load-inputs", trial.data)


def relative_errors(found: Any, exact: Any, _: Feed) -> list[float]:
    return [float(np.linalg.norm(found[key] - x) / np.linalg.norm(x)) for key, x in exact.items()]


def flan_t5(args: argparse.Namespace) -> common.Record:
    """The encoder's relative L2 error in float16."""
    trial = text_trial(args, "flan_t5.onnx", "T5EncoderModel", FLAN_T5, (8, 40))
    return trial.compare(
        relative_errors, "--fp16", "--max-error", 0.01, "--guard-inputs", trial.data
    )


def quantizer(args: argparse.Namespace) -> common.Record:
    """On models that ONNX Runtime has quantised, our error against float32 over its own."""
    import onnxruntime

    ratios: common.Record = {}
    for trial in (
        resnet_trial(args),
        text_trial(args, "minilm.onnx", "AutoModel", MINILM, (128, 60)),
    ):
        trial.held_out = trial.held_out[:18]
        exact, _ = trial.outputs(trial.model)
        for form in ("QDQ", "QOperator", "dynamic"):
            path = peer_int8.quantized(trial.model, trial.data, form)
            session = onnxruntime.InferenceSession(path)
            theirs = [
                dict(zip(exact[0], session.run(None, feed), strict=True)) for feed in trial.held_out
            ]
            ours, summary = trial.outputs(path)
            own, peer = (
                float(
                    np.mean([relative_errors(*each, {}) for each in zip(found, exact, strict=True)])
                )
                for found in (ours, theirs)
            )
            ratios[path.stem] = {
                "ratio": own / peer,
                "error": own,
                "in_8_bits": summary["share_in_8_bits"],
            }
    return ratios


def bert_trial(args: argparse.Namespace) -> Trial:
    texts = real_data.sentences()
    passages = [" ".join(texts[first : first + 12]) for first in range(0, 288, 12)]
    feeds = [
        {name: np.ascontiguousarray(x[:, :128]) for name, x in feed.items()}
        for feed in real_data.tokens(BERT, passages, 1)
    ]
    load = pretrained("AutoModel", BERT)
    path = real_data.export(args.folder / "bert_base.onnx", load, ["last_hidden_state"], feeds[0])
    return Trial(args, path, feeds[:16], feeds[16:])


def time_int8(trial: Trial, forms: list[str]) -> common.Record:
    import onnxruntime

    import tinforge

    feeds = trial.held_out[:8]
    shapes = {name: x.shape for name, x in feeds[0].items()}
    opened = partial(tinforge.open_engine, trial.model, device="cpu", input_shapes=shapes)
    data = (dict(np.load(path)) for path in sorted(trial.data.iterdir()))
    engines = {
        "float32": opened(cache_mode="off"),
        "int8": opened(cache_mode="off", quantization="int8", calibration_data=data),
    }
    output = engines["float32"].signature.outputs[0].name
    runners: dict[str, Callable[[Feed], Any]] = {name: one.run for name, one in engines.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = common.CORES
    for form in forms:
        path = peer_int8.quantized(trial.model, trial.data, form, signed_weights=True)
        session = onnxruntime.InferenceSession(path, options)
        runners[form] = partial(lambda one, feed: {output: one.run(None, feed)[0]}, session)
    exact = [runners["float32"](feed) for feed in feeds]
    found = {}
    times = median_milliseconds({key: partial(run, feeds[0]) for key, run in runners.items()})
    for name, run in runners.items():
        errors = [relative_errors(run(x), y, x) for x, y in zip(feeds, exact, strict=True)]
        found[name] = {"ms": times[name], "error": float(np.mean(errors))}
    return found | {"peer": found[min(forms, key=lambda form: times[form])]}


def speed(args: argparse.Namespace) -> common.Record:
    """Run it on an idle machine."""
    return {
        "resnet50": time_int8(resnet_trial(args), ["QDQ", "QOperator"]),
        "bert_base": time_int8(bert_trial(args), ["QDQ", "dynamic"]),
    }


def record(name: str, found: common.Record) -> None:
    import onnxruntime

    path = common.HERE / "results/precision.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    processor = Path("/proc/cpuinfo").read_text()
    model = processor.split("model name")[1].split("\n")[0].strip("\t :")
    vnni = "with" if "vnni" in processor else "without"
    peer = f"ONNX Runtime {onnxruntime.__version__}"
    results |= {"setup": f"{model}, {vnni} VNNI, {common.CORES} threads. {peer}.", name: found}
    path.write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    checks = {check.__name__: check for check in (resnet, minilm, detr, flan_t5, quantizer, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--tinforge", type=Path, default=common.HERE.parent / "build/bin/tinforge")
    parser.add_argument("--folder", type=Path, default=common.HERE.parent / "build/pretrained")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--flags", default="", help="more flags for the reduced builds")
    args = parser.parse_args()
    sys.path.insert(0, str(args.tinforge.resolve().parent.parent / "python"))
    for name in args.only:
        found = checks[name](args)
        print(name, json.dumps(found), flush=True)
        if args.device == "cpu" and not args.flags:
            record(name, found)


if __name__ == "__main__":
    main()
