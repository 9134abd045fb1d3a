"""Models as ONNX Runtime's quantiser writes them."""

import logging
from pathlib import Path

import numpy as np
from real_data import Feed

SAMPLES = 16


def quantized(model: Path, data: Path, form: str, signed_weights: bool = False) -> Path:
    """The model in the form QDQ, QOperator or dynamic. VNNI is fastest with unsigned activations
    and signed weights; without `signed_weights`, the types are ones that suit any processor."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = (dict(np.load(path)) for path in sorted(data.iterdir())[:SAMPLES])

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    path = model.with_name(f"{model.stem}-{form}{'-signed' * signed_weights}.onnx")
    if path.exists():
        return path
    logging.disable(logging.WARNING)
    codes = quantization.QuantType["QInt8" if form == "QDQ" and not signed_weights else "QUInt8"]
    weights = quantization.QuantType.QInt8 if signed_weights else codes
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=weights)
    else:
        layout = quantization.QuantFormat[form]
        options = {"activation_type": codes, "weight_type": weights, "per_channel": signed_weights}
        quantization.quantize_static(model, path, Reader(), layout, **options)
    return path
