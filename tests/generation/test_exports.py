"""Folders in the forms of optimum and onnxruntime-genai, with a model of one attention."""

import json
from pathlib import Path

import onnx
import pytest
from harness import random_floats
from language_models import VOCABULARY, attend, error_of, prompt

import tinforge

HEADER = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
OPTIMUM = """g (int64[b,n] input_ids, int64[b,t] attention_mask, int64[b,n] position_ids,
        float[b,2,p,16] "past_key_values.0.key", float[b,2,p,16] "past_key_values.0.value")
    => (float[b,n,301] logits, float[b,2,t,16] "present.0.key", float[b,2,t,16] "present.0.value") {
    x = Gather(table, input_ids)
    y, "present.0.key", "present.0.value" = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(
        x, x, x, , "past_key_values.0.key", "past_key_values.0.value")
    logits = MatMul(y, head)
}"""
GENAI = """g (int64[b,n] ids, int64[b,t] attention_mask, float[b,2,p,d] k0, float[b,2,p,d] v0)
    => (float[b,n,301] logits, float[b,2,t,d] new_k0, float[b,2,t,d] new_v0) <int64[1] one = {1}> {
    x = Gather(table, ids)
    lengths = ReduceSum<keepdims=0>(attention_mask, one)
    last = Sub(lengths, one)
    short = Cast<to=6>(last)
    size = Shape<start=1>(attention_mask)
    total = Cast<to=6>(size)
    y, new_k0, new_v0 = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(
        x, x, x, k0, v0, short, total)
    logits = MatMul(y, head)
}"""
DECODER = {
    "filename": "model.onnx",
    "num_key_value_heads": 2,
    "head_size": 16,
    "inputs": {"input_ids": "ids", "past_key_names": "k%d", "past_value_names": "v%d"},
    "outputs": {"present_key_names": "new_k%d", "present_value_names": "new_v%d"},
}


class Export:
    def __init__(self, text):
        self.table, self.head = random_floats(VOCABULARY, 32) / 2, random_floats(32, VOCABULARY)
        model = onnx.parser.parse_model(HEADER + text)
        for name in ("table", "head"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(getattr(self, name), name))
        onnx.save(model, "model.onnx")

    def logits(self, ids):
        x = self.table[ids].reshape(-1, 2, 16).astype(float)
        return attend(x, x, x, 0.25) @ self.head


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_an_export_generates(form):
    model = Export(OPTIMUM if form == "optimum" else GENAI)
    config = {"vocab_size": VOCABULARY, "eos_token_id": VOCABULARY}
    if form == "optimum":
        Path("config.json").write_text(json.dumps(config | {"max_position_embeddings": 400}))
    else:
        config |= {"context_length": 400, "decoder": DECODER}
        Path("genai_config.json").write_text(json.dumps({"model": config}))
    generator = tinforge.open_generator(".")
    assert (generator.context_length, generator.stop_tokens) == (400, [VOCABULARY])
    for length in (1, 300):
        assert error_of(generator, model, prompt(length)) < 1e-4
    context = generator.engine.create_context()
    if form == "genai":
        shapes = {"ids": (1, 1), "attention_mask": (1, 9), "k0": (1, 2, 9, 16), "v0": (1, 2, 9, 16)}
        context.set_input_shapes(shapes)
        assert context.can_update_in_place("k0", "new_k0")
    batch = generator.generate([prompt(2), prompt(9, 1)], max_tokens=4)
    list(batch)
    list(batch.extend([[3, 4], []], max_tokens=5))
    for sequence in batch.sequence:
        assert sequence[-5:] == model.logits(sequence[:-1])[-5:].argmax(-1).tolist()
