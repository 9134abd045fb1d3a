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
    => (float[b,n,301] logits, float[b,2,t,16] "present.0.key", float[b,2,t,16] "present.0.value",
        float[b,n,32] x) {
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
# Attention written out over caches that a Concat joins, and for a merged export, with no mask.
ATTEND = """
    flat = Gather(table, input_ids) rows = Reshape(flat, split) x = Transpose<perm=[0,2,1,3]>(rows)
    old = Concat<axis=-2>("past_key_values.0.{1}key") k{0} = Concat<axis=-2>(old, x)
    v{0} = Concat<axis=2>("past_key_values.0.{1}value", x)"""
MIX = """
    kt = Transpose<perm=[0,1,3,2]>(k{0}) raw = MatMul(x, kt) scores = Mul(raw, quarter) {1}
    weights = Softmax(masked) mixed = MatMul(weights, v{0})
    back = Transpose<perm=[0,2,1,3]>(mixed) y = Reshape(back, joined)"""
CAUSAL = """
    sizes = Shape(scores) square = Shape<start=2>(scores) n = Shape<start=2,end=3>(scores)
    t = Shape<start=3>(scores) past = Sub(t, n) ones = Expand(yes, square) offset = Squeeze(past)
    seen = Trilu<upper=0>(ones, offset) masked = Where(seen, scores, lowest)"""
UNMASKED = "masked = Identity(scores)"
NUMBERS = """<int64[4] split = {0,0,2,16}, int64[3] joined = {0,0,32}, float quarter = {0.25},
    bool yes = {1}, float lowest = {-1e30}>"""
CACHES = 'float[b,2,p,16] "past_key_values.0.{0}key", float[b,2,p,16] "past_key_values.0.{0}value"'
PRESENT = 'float[b,2,t,16] "present.0.{0}key", float[b,2,t,16] "present.0.{0}value"'


def named(text, suffix, stack=""):
    for short, long in (("k", "key"), ("v", "value")):
        text = text.replace(short + suffix, f'"present.0.{stack}{long}"')
    return text


CONCAT = named(
    f"""g (int64[b,n] input_ids, {CACHES.format("")})
    => (float[b,n,301] logits, {PRESENT.format("")}) {NUMBERS} {{
    {ATTEND.format("_new", "")} {MIX.format("_new", CAUSAL)} logits = MatMul(y, head) }}""",
    "_new",
)
MERGED = named(
    f"""g (int64[b,n] input_ids, bool[1] use_cache_branch, {CACHES.format("")})
    => (float[b,n,301] logits, {PRESENT.format("")}) {NUMBERS} {{
    logits, "present.0.key", "present.0.value" = If(use_cache_branch) <
        then_branch = a () => (za, k_new, v_new) {{
            {ATTEND.format("_new", "")} {MIX.format("_new", UNMASKED)} za = MatMul(y, head) }},
        else_branch = b () => (zb, kb, vb) {{
            {ATTEND.format("b", "")} {MIX.format("b", CAUSAL)} zb = MatMul(y, head) }}> }}""",
    "_new",
)
# The decoder adds the sum of the source's embeddings to its result.
ENCODER = """g (int64[b,s] input_ids, int64[b,s] attention_mask) => (float[b,s,32] hidden) {
    hidden = Gather(table, input_ids) }"""
TRANSLATOR = f"""g (int64[b,n] input_ids, bool[1] use_cache_branch, {CACHES.format("decoder.")},
        float[b,s,32] encoder_hidden_states, float[b,s,32] "past_key_values.0.encoder.key")
    => (float[b,n,301] logits, {PRESENT.format("decoder.")}, float[b,s,32] "present.0.encoder.key")
    {NUMBERS} {{
    logits, "present.0.decoder.key", "present.0.decoder.value", "present.0.encoder.key" =
    If(use_cache_branch) <
        then_branch = a () => (logits, k_new, v_new, none) <int64[1] axis = {{1}}> {{
            {ATTEND.format("_new", "decoder.")} {MIX.format("_new", UNMASKED)}
            source = ReduceSum("past_key_values.0.encoder.key", axis) both = Sub(y, source)
            logits = MatMul(both, head) none = Constant<value_floats=[0.0]>() }},
        else_branch = b () => (zb, kb, vb, projected) {{
            {ATTEND.format("b", "decoder.")} {MIX.format("b", CAUSAL)} zb = MatMul(y, head)
            projected = Neg(encoder_hidden_states) }}> }}"""
FORMS = {"optimum": OPTIMUM, "genai": GENAI, "concat": CONCAT, "merged": MERGED}
DECODER = {
    "filename": "model.onnx",
    "num_key_value_heads": 2,
    "head_size": 16,
    "inputs": {"input_ids": "ids", "past_key_names": "k%d", "past_value_names": "v%d"},
    "outputs": {"present_key_names": "new_k%d", "present_value_names": "new_v%d"},
}


class Export:
    def __init__(self, text, path="model.onnx"):
        self.table, self.head = random_floats(VOCABULARY, 32) / 2, random_floats(32, VOCABULARY)
        model = onnx.parser.parse_model(HEADER + text)
        for name in ("table", "head"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(getattr(self, name), name))
        onnx.save(model, path)

    def logits(self, ids):
        x = self.table[ids].reshape(-1, 2, 16).astype(float)
        return attend(x, x, x, 0.25) @ self.head


@pytest.mark.parametrize("form", FORMS)
def test_an_export_generates(form):
    model = Export(FORMS[form])
    config = {"vocab_size": VOCABULARY, "eos_token_id": VOCABULARY}
    if form != "genai":
        Path("config.json").write_text(json.dumps(config | {"max_position_embeddings": 400}))
    else:
        config |= {"context_length": 400, "decoder": DECODER}
        Path("genai_config.json").write_text(json.dumps({"model": config}))
    generator = tinforge.open_generator(".")
    assert (generator.context_length, generator.stop_tokens) == (400, [VOCABULARY])
    assert "x" not in [output.name for output in generator.engine.signature.outputs]
    for length in (1, 300):
        assert error_of(generator, model, prompt(length)) < 1e-4
    context = generator.engine.create_context()
    if form == "genai":
        shapes = {"ids": (1, 1), "attention_mask": (1, 9), "k0": (1, 2, 9, 16), "v0": (1, 2, 9, 16)}
        context.set_input_shapes(shapes)
        assert context.can_update_in_place("k0", "new_k0")
    if form in ("concat", "merged"):
        caches = {f"past_key_values.0.{part}": (1, 2, 9, 16) for part in ("key", "value")}
        context.set_input_shapes({"input_ids": (1, 3), "tinforge/past": (4,)} | caches)
        assert context.can_update_in_place("past_key_values.0.key", "present.0.key")
        assert context.output_shape("logits") == (1, 1, VOCABULARY)
    batch = generator.generate([prompt(2), prompt(9, 1)], max_tokens=4)
    list(batch)
    list(batch.extend([[3, 4], []], max_tokens=5))
    for sequence in batch.sequence:
        assert sequence[-5:] == model.logits(sequence[:-1])[-5:].argmax(-1).tolist()


def test_a_merged_export_holds_its_weights_once():
    Path("config.json").write_text(json.dumps({"vocab_size": VOCABULARY}))
    held = []
    for text in (CONCAT, MERGED):
        Export(text)
        held.append(tinforge.open_generator(".").engine.info.weight_bytes)
    assert held[1] < 1.1 * held[0]


def test_a_merged_export_may_trim_its_cache():
    # The logits are the sum of the last five embeddings, or of a whole prompt's.
    branch = """() => (z{0}, kept{0}) {{
        rows{0} = Gather(table, input_ids) new{0} = Unsqueeze(rows{0}, one)
        all{0} = Concat<axis=2>({1} new{0}) kept{0} = Slice(all{0}, start, end, two)
        sum{0} = ReduceSum<keepdims=0>(all{0}, two) z{0} = MatMul(sum{0}, head) }}"""
    past = '"past_key_values.0.key"'
    model = Export(f"""g (int64[1,n] input_ids, bool[1] use_cache_branch, float[1,1,p,32] {past})
        => (float[1,1,301] logits, float[1,1,t,32] "present.0.key")
        <int64[1] one = {{1}}, int64[1] two = {{2}},
         int64[1] start = {{-4}}, int64[1] end = {{99}}> {{
        logits, "present.0.key" = If(use_cache_branch) <
            then_branch = a {branch.format("a", past + ",")},
            else_branch = b {branch.format("b", "")}> }}""")
    Path("config.json").write_text(json.dumps({"vocab_size": VOCABULARY}))
    ids = list(prompt(9))
    found = list(tinforge.open_generator(".").generate(ids, max_tokens=6))
    for step in range(6):
        ids.append((model.table[ids[-5:] if step else ids].sum(0) @ model.head).argmax())
    assert found == ids[9:]


def test_an_encoder_decoder_export_generates():
    model = Export(named(TRANSLATOR, "_new", "decoder."), "decoder_model_merged.onnx")
    config = {"vocab_size": VOCABULARY, "is_encoder_decoder": True, "decoder_start_token_id": 7}
    Path("config.json").write_text(json.dumps(config))
    with pytest.raises(tinforge.UnsupportedError, match=r"needs encoder_model\.onnx"):
        tinforge.open_generator(".")
    Export(ENCODER, "encoder_model.onnx")
    prompts = [prompt(2), prompt(9, 1)]
    batch = tinforge.open_generator(".").generate(prompts, max_tokens=6)
    list(batch)
    for source, sequence in zip(prompts, batch.sequence, strict=True):
        logits = model.logits(sequence[:-1]) + model.table[source].sum(0) @ model.head
        assert sequence == [7, *logits.argmax(-1)]
