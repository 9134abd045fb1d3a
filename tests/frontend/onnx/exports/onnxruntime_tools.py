"""Applies ONNX Runtime's optimisers and quantisers to a model, with their default options."""

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from write_tool_exports import Made

# A value that is rounded the other way in one layer moves all that follow.
QUANTIZED_ERROR = 3e-2


def optimized(name, path, feeds, **demands):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.parent / f"{name}.onnx")
    onnxruntime.InferenceSession(path, options)
    return Made(name, path.parent / f"{name}.onnx", feeds, **demands)


def fused(path, feeds, kind, **sizes):
    """Some fusions have only GPU kernels, so the answers are the original's."""
    model, result = (
        optimize_model(str(path), kind, opt_level=0, **sizes),
        path.parent / "fused.onnx",
    )
    model.save_model_to_file(str(result))
    # The fusions put their own constants in masks, and GELU's approximation may change.
    yield Made("fused", result, feeds, path, 1e-3)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path.parent / "half.onnx"))
    yield Made("fused_fp16", path.parent / "half.onnx", feeds, path, 2e-2)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def quantized(path, feeds, prefix="", forms=("dynamic", "QDQ", "QOperator"), kernels="8_bit"):
    for form in forms:
        name = prefix + form.lower()
        result = path.parent / f"{name}.onnx"
        # With all 8 bits, ONNX Runtime's own sums saturate on a processor without VNNI.
        options = {
            "reduce_range": True,
            "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT},
        }
        if form == "dynamic":
            quantization.quantize_dynamic(path, result, **options)
        else:
            layout = quantization.QuantFormat[form]
            quantization.quantize_static(path, result, Samples(feeds), layout, **options)
        yield Made(name, result, feeds, tolerance=QUANTIZED_ERROR, kernels=kernels)
        yield optimized(
            f"{name}_extended", result, feeds, tolerance=QUANTIZED_ERROR, kernels=kernels
        )


def weight_only(path, feeds):
    both = {"op_types_to_quantize": ("MatMul", "Gather"), "block_size": 32}
    for name, quantizer, kernels in [
        ("nbits", MatMulNBitsQuantizer(onnx.load(path)), "weight_only"),
        ("nbits_gather", MatMulNBitsQuantizer(onnx.load(path), **both), "weight_only"),
        ("bnb4", MatMulBnb4Quantizer(onnx.load(path), 1, 64), "weight_only"),
    ]:
        quantizer.process()
        quantizer.model.save_model_to_file(str(path.parent / f"{name}.onnx"))
        yield Made(name, path.parent / f"{name}.onnx", feeds, kernels=kernels)
