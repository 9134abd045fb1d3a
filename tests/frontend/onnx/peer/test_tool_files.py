"""Files as ONNX Runtime's tools leave them: what is refused and why, and which kernels they get."""

import bz2
import gzip
import json
import lzma
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from case_writer import CaseWriter, Fixed, one_node
from decoder_cases import GQA, HEADS, grouped_inputs
from expert_cases import EXPERTS, SWIGLU, quantized_inputs
from low_bit_cases import random_bytes
from microsoft_cases import DOMAIN
from onnxruntime.capi._pybind_state import get_all_operator_schema

import tinforge

ROOT = Path(__file__).parents[4]


@pytest.fixture
def w():
    return CaseWriter("unused", 0)


def saved(name, *inputs, **node):
    """Writes model.onnx, and returns its inputs."""
    model, feed = one_node(name, *inputs, **node)
    onnx.save(model, "model.onnx")
    return {port.name: x for port, x in zip(model.graph.input, feed, strict=True)}


def run(name, *inputs, **node):
    feed = saved(name, *inputs, **node)
    return tinforge.open_engine("model.onnx").run(feed)


def layer_inputs(feed):
    """The types that each matmul or convolution of model.onnx reads."""
    np.savez("inputs.npz", **feed)
    flags = [
        "--load-inputs",
        "inputs.npz",
        "--profile",
        "--iterations",
        "1",
        "--warm-up",
        "1",
        "--json",
    ]
    result = subprocess.run(
        ["tinforge", "bench", "model.onnx", *flags], capture_output=True, check=True
    )
    return [
        [re.match(r"\w+", port)[0] for port in layer["inputs"]]
        for layer in json.loads(result.stdout)["profile"]
        if layer["summary"].startswith(("matmul", "conv"))
    ]


def test_every_attribute_of_onnx_runtime_is_known_and_may_have_its_default():
    rows = re.findall(
        r"^\| (com\.microsoft\.\w+) \| (.*?) \|", (ROOT / "docs/operators.md").read_text(), re.M
    )
    schemas = {f"{x.domain}.{x.name}": x for x in get_all_operator_schema()}
    assert len(rows) > 50
    for name, words in rows:
        known = {key: value for key, _, value in (x.partition("=") for x in words.split(", "))}
        for key, attribute in schemas[name].attributes.items():
            assert key in known, f"{name} lacks {key}"
            default = onnx.AttributeProto.FromString(attribute._default_value)
            if known[key] and default.type:
                assert known[key] == (default.s.decode() or f"{default.i or default.f:g}"), name


def test_an_attribute_is_refused_only_away_from_its_default(w):
    inputs = [
        w.floats(1, 2, 8),
        np.array([0]),
        Fixed(np.ones((4, 4), "f")),
        Fixed(np.zeros((4, 4), "f")),
    ]
    name = DOMAIN + "RotaryEmbedding"
    assert np.array_equal(run(name, *inputs, scale=1.0, is_packed_batching=0)["y0"], inputs[0])
    with pytest.raises(
        tinforge.UnsupportedError, match=r"'scale' is supported only as 1, not 0\.5"
    ):
        run(name, *inputs, scale=0.5)
    with pytest.raises(
        tinforge.UnsupportedError, match="'quant_type' is supported only as int, not fp4"
    ):
        run(DOMAIN + "QMoE", *quantized_inputs(w, 4, 32)[0], quant_type="fp4")


def test_a_model_that_onnx_runtime_has_optimised(w):
    source = ROOT / "examples/digits/digits.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "extended.onnx"
    session = onnxruntime.InferenceSession(source, options)
    assert "FusedConv" in {x.op_type for x in onnx.load("extended.onnx").graph.node}
    (port,) = session.get_inputs()
    feed = {port.name: w.floats(3, *port.shape[1:], low=0)}
    found = tinforge.open_engine("extended.onnx").run(feed)
    for ours, theirs in zip(found.values(), session.run(None, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_file_for_one_processor_gets_advice(w):
    with pytest.raises(tinforge.UnsupportedError, match=r"one processor.*ORT_ENABLE_EXTENDED"):
        run(DOMAIN + "nchwc.ReorderInput", w.floats(1, 8, 2, 2))


@pytest.mark.parametrize(
    ("module", "advice"),
    [(gzip, "gunzip"), (bz2, "bunzip2"), (lzma, "unxz"), (zipfile, "zip archive")],
)
def test_a_compressed_model_is_named_as_such(w, module, advice):
    saved("Relu", w.floats(2))
    if module is zipfile:
        with zipfile.ZipFile("model.onnx.gz", "w") as archive:
            archive.write("model.onnx")
    else:
        Path("model.onnx.gz").write_bytes(module.compress(Path("model.onnx").read_bytes()))
    with pytest.raises(tinforge.FileError, match=advice):
        tinforge.open_engine("model.onnx.gz")


def test_a_sliding_cache_must_hold_its_window(w):
    with pytest.raises(tinforge.Error, match="must have room for local_window_size"):
        run(
            GQA, *grouped_inputs(w, [3], 1, 2), local_window_size=4, sliding_window_cache=1, **HEADS
        )


def test_a_length_beyond_the_total_fails_the_run(w):
    with pytest.raises(tinforge.InputError, match="GroupQueryAttention"):
        run(GQA, *grouped_inputs(w, [9], 1, 4, total=5), **HEADS)


def test_experts_keep_their_4_bits_and_only_the_chosen_run(w):
    inputs, _ = quantized_inputs(w, 4, 32)
    inputs[1][:, 0] = -100
    layers = layer_inputs(saved(DOMAIN + "QMoE", *inputs, k=EXPERTS - 1, block_size=32, **SWIGLU))
    assert [types[1] for types in layers] == ["uint4"] * 2 * (EXPERTS - 1)


def test_prepacked_weights_keep_their_4_bits(w):
    weights = [Fixed(random_bytes(w, 8, 2, 32)), Fixed(w.floats(8, 2))]
    feed = saved(
        DOMAIN + "MatMulNBits",
        w.floats(3, 128),
        *weights,
        K=128,
        N=8,
        block_size=64,
        weight_prepacked=1,
    )
    assert [types[1] for types in layer_inputs(feed)] == ["uint4"]


def test_a_channels_last_quantized_convolution_runs_in_8_bits(w):
    ranges = [Fixed(0.1, "f"), Fixed(120, np.uint8)]
    weights = [
        Fixed(w.integers(-60, 60, 16, 16, 3, 3, dtype=np.int8)),
        ranges[0],
        Fixed(0, np.int8),
    ]
    feed = saved(
        DOMAIN + "QLinearConv",
        random_bytes(w, 1, 6, 6, 16),
        *ranges,
        *weights,
        *ranges,
        channels_last=1,
    )
    assert [types[:2] for types in layer_inputs(feed)] == [["uint8", "int8"]]
