"""Runs programs that use ONNX Runtime, unchanged, on its CPU provider and then on Tinforge's.

Needs fastembed, optimum-onnx, rapidocr and ultralytics, and downloads small models.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

os.environ |= {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_VERBOSE": "0",
}

import numpy as np

import tinforge

TEXTS = ["Engines are built once.", "The quick brown fox jumps over the lazy dog, and then sleeps."]


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)

    def load():
        model = TextEmbedding(name)
        return lambda: [np.stack(list(model.embed(texts))) for texts in (TEXTS, TEXTS[:1])]

    return load


def optimum():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained("gpt2")
    prompt = AutoTokenizer.from_pretrained(name)(TEXTS[1], return_tensors="pt")

    def load():
        model = ORTModelForCausalLM.from_pretrained("gpt2")
        options = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": 0}
        return lambda: [model.generate(**prompt, **options).numpy()]

    return load


def rapidocr():
    import rapidocr
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (900, 200), "white")
    for line, text in enumerate(TEXTS):
        ImageDraw.Draw(page).text((20, 40 + 70 * line), text, "black", ImageFont.load_default(28))
    # The models in its wheel, so that it downloads none.
    folder = Path(rapidocr.__file__).parent / "models"
    paths = {
        f"{stage}.model_path": str(next(folder.glob(f"*_{stage.lower()}_*.onnx")))
        for stage in ["Det", "Cls", "Rec"]
    }

    def load():
        reader = rapidocr.RapidOCR(params=paths | {"Global.log_level": "error"})

        def read():
            result = reader(np.asarray(page))
            assert result.txts[0] == TEXTS[0]
            return [np.array(result.txts), result.boxes, np.array(result.scores)]

        return read

    return load


def ultralytics():
    import torch
    from PIL import Image
    from ultralytics import ASSETS, YOLO

    # Seeded weights, whose norms are fitted to the image so that the scores differ.
    torch.manual_seed(0)
    seeded = YOLO("yolo11n.yaml")
    for module in seeded.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    image = Image.open(ASSETS / "bus.jpg").resize((640, 640))
    with torch.no_grad():
        seeded.model.train()(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)
    path = seeded.export(format="onnx", simplify=False)

    def load():
        model = YOLO(path, task="detect")

        def detect():
            [result] = model.predict(image, conf=1e-4, max_det=10)
            assert len(result.boxes) > 0
            return [result.boxes.data.numpy()]

        return detect

    return load


def measure(load):
    run = load()
    results, times = run(), []
    for _ in range(3):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return results, min(times)


def record_sessions(sessions):
    """Makes every later session refuse to fall back, and say who runs its nodes."""
    import onnxruntime

    construct = onnxruntime.InferenceSession.__init__

    def recording(self, model, sess_options=None, *more, **keywords):
        settings = sess_options or onnxruntime.SessionOptions()
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        construct(self, model, settings, *more, **keywords | {"enable_fallback": 0})
        sessions.append(self)

    onnxruntime.InferenceSession.__init__ = recording


def main():
    programs = {one.__name__: one for one in (fastembed, optimum, rapidocr, ultralytics)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(programs), help=", ".join(programs))
    loaders = {name: programs[name]() for name in parser.parse_args().programs}
    usual = {name: measure(load) for name, load in loaders.items()}
    sessions = []
    record_sessions(sessions)
    tinforge.onnxruntime.make_default()
    for name, load in loaders.items():
        sessions.clear()
        results, seconds = measure(load)
        parts = [part for one in sessions for part in one.get_provider_graph_assignment_info()]
        assert {part.ep_name for part in parts} == {tinforge.onnxruntime.NAME}
        for found, expected in zip(results, usual[name][0], strict=True):
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
            else:
                np.testing.assert_array_equal(found, expected)
        print(
            f"{name}: the same results, with all {sum(len(one.get_nodes()) for one in parts)} nodes"
            f" in {len(parts)} engines: {seconds * 1e3:.1f} ms, against {usual[name][1] * 1e3:.1f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["YOLO_CONFIG_DIR"] = scratch
        main()
