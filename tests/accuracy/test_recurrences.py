"""An LSTM that is one layer computes in float32, unless less is asked of it."""

import pytest
from harness import random_floats, save_model

import tinforge


def share_in_16_bits(**options):
    text = "g (float[t,2,32] x) => (float[t,1,2,32] y) { [lstm] y = LSTM<hidden_size=32>(x, w, r) }"
    save_model(text, weights={name: random_floats(1, 128, 32) / 8 for name in "wr"})
    options |= {"precision": "fp16", "input_shapes": {"x": (20, 2, 32)}}
    return tinforge.open_engine("model.onnx", **options).info.accuracy.share_in_16_bits


def test_the_report_counts_the_recurrence():
    assert share_in_16_bits() == pytest.approx(0.5)


def test_a_request_for_16_bits_is_obeyed():
    assert share_in_16_bits(layer_precisions={"lstm": "fp16"}, obey_layer_precisions=True) == 1
