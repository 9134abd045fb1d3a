import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from attention_models import BODIES, CAUSAL, SIZES, attend, inputs_of, save_attention, shard
from harness import failure, random_floats, report, save_model, tinforge
from ranks import MPIRUN, run_models

from tinforge import open_engine

needs_mpi = pytest.mark.skipif(MPIRUN is None, reason="no mpirun")
PLAIN = """g (float[2,8,4] q, float[2,4,8] k, float[2,8,4] v) => (float[2,8,4] y) {
    [scores] s = MatMul(q, k) [softmax] p = Softmax(s) [result] y = MatMul(p, v) }"""


def hints_of(path, *flags):
    tinforge("template", "shard-hints", path, "-o", "hints.json", *flags)
    return json.loads(Path("hints.json").read_text())


def refusal(path, hints):
    Path("hints.json").write_text(hints if isinstance(hints, str) else json.dumps(hints))
    message = failure("multi-device", "shard", path, "-s", "hints.json", "-o", "out.onnx")
    assert not Path("out.onnx").exists()
    return message


def collectives_of(path):
    nodes = [node for node in onnx.load(path).graph.node if node.op_type == "DistCollective"]
    return {
        node.name: {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        for node in nodes
    }


def expected(path, inputs):
    return onnxruntime.InferenceSession(path).run(["y"], inputs)[0]


def assert_on_all_ranks(results, wanted, name=""):
    for outputs in results:
        assert isinstance(outputs, dict), f"{name}: {outputs}"
        np.testing.assert_allclose(outputs["y"], wanted, rtol=1e-4, atol=1e-4, err_msg=name)


@needs_mpi
def test_sharded_models_match_the_unsharded_on_one_two_and_four_ranks():
    cases = []
    for name, (_, splits_fully) in BODIES.items():
        path, printed = shard(save_attention(name))
        assert ("whole sequence" not in printed) == splits_fully, f"{name}: {printed}"
        # At four positions, each of four ranks has a part that looks like a broadcast.
        for inputs in map(inputs_of, [8] if name == "fixed" else [4, 12]):
            cases.append((path, inputs, expected(f"{name}.onnx", inputs)))
    for path, inputs, wanted in cases:
        assert_on_all_ranks([open_engine(path, optimization_level=0).run(inputs)], wanted, path)
    for count in (2, 4):
        found = run_models(count, [(path, [inputs] * count) for path, inputs, _ in cases])
        for (path, _, wanted), results in zip(cases, found, strict=True):
            assert_on_all_ranks(results, wanted, f"{path} on {count} ranks")


@needs_mpi
def test_any_hints_give_the_same_results_and_an_uneven_length_is_refused():
    path = save_attention("padded")
    hints = hints_of(path)
    variants = {
        "batch": hints | {"inputs": [one | {"seq_len_idx": 0} for one in hints["inputs"]]},
        "width": hints | {"inputs": [hints["inputs"][0] | {"seq_len_idx": 2}]},
        "queries": hints | {"attention_layers": [{"q": "q", "gather_kv": True, "gather_q": True}]},
        "no_ports": hints_of(path, "--no-suggest-io"),
        "no_layers": hints | {"attention_layers": []},
        "groups": hints_of(path, "--groups", "1", "0"),
    }
    for name, variant in variants.items():
        Path("hints.json").write_text(json.dumps(variant))
        tinforge("multi-device", "shard", path, "-s", "hints.json", "-o", f"{name}.onnx")
    cases = [(f"{name}.onnx", [inputs_of()] * 2) for name in variants]
    uneven, *even = run_models(2, [("groups.onnx", [inputs_of(7)] * 2), *cases])
    assert all("must divide evenly among 2 ranks" in error and "7" in error for error in uneven)
    for name, results in zip(variants, even, strict=True):
        assert_on_all_ranks(results, expected(path, inputs_of()), name)


@needs_mpi
def test_a_mask_that_crosses_a_collective_stays_out_of_float16():
    body = f"""{SIZES} {CAUSAL}
        bias = Where(seen, two, hidden) {attend(y="h")} keys = Transpose<perm=[0,2,1]>(h)
        all = MatMul(h, keys) masked = Add(all, bias) y = MatMul(masked, h)"""
    path, _ = shard(save_attention("masked", body))
    [results] = run_models(2, [(path, [inputs_of()] * 2)], precision="fp16")
    assert np.isfinite(expected("masked.onnx", inputs_of())).all()
    assert all(np.isfinite(outputs["y"]).all() for outputs in results)


def test_hints_have_polygraphys_layout():
    def port(name, axis):
        return {"name": name, "seq_len_idx": axis, "rank": 3, "polygraphy_class": "ShardTensor"}

    layer = {"q": "q", "gather_kv": True, "gather_q": False}
    assert hints_of(save_model(PLAIN), "--gpus", 2) == {
        "parallelism": "CP",
        "group_size": 2,
        "root": 0,
        "groups": [],
        "attention_layers": [layer | {"polygraphy_class": "AttentionLayerHint"}],
        "inputs": [port("q", 1), port("k", 2), port("v", 1)],
        "outputs": [port("y", 1)],
        "k_seq_len_idx": 2,
        "v_seq_len_idx": 1,
        "kv_rank": 3,
        "reduce_scatter_reduce_op": "max",
        "polygraphy_class": "ShardHints",
    }
    flagged = hints_of("model.onnx", "--i-idx", 0, "--k-idx", 1, "--cp-type", "ring_attention")
    assert [one["seq_len_idx"] for one in flagged["inputs"]] == [0, 0, 0]
    assert flagged["k_seq_len_idx"] == 1 and not flagged["attention_layers"][0]["gather_kv"]


def test_nodes_have_polygraphys_names_and_attributes():
    path, _ = shard(save_model(PLAIN), "--gpus", 2, "--root", 1, "--groups", 1, 0)
    found = collectives_of(path)
    assert list(found) == [f"DistCollective_{number}" for number in range(6)]
    assert [one.pop("collective_operation") for one in found.values()] == (
        [b"reduce_scatter"] * 3 + [b"all_gather"] * 3
    )
    assert found["DistCollective_0"] == {
        "reduce_op": b"max",
        "root": 1,
        "group_size": 2,
        "groups": [1, 0],
    }
    graph = onnx.load(path).graph
    new = {name for node in graph.node for name in node.output} - {"s", "p", "y"}
    assert all(name.endswith("_md") for name in new)
    assert graph.output == onnx.load("model.onnx").graph.output


def test_hints_pass_to_and_from_the_real_polygraphy():
    pytest.importorskip("polygraphy")
    hints_of(save_model(PLAIN), "--gpus", 2, "--polygraphy-version", "0.49.26")
    script = """
from polygraphy.json import Encoder
from polygraphy.tools.multi_device.subtool.shard import ShardHints
hints = ShardHints.load("hints.json")
print(hints.n_gpus, [layer.q for layer in hints.attention_layers])"""
    read = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert read.stdout.strip().endswith("2 ['q']"), read.stderr
    files = []
    for version in ("0.49.26", "0.49.27", "0.50"):
        path, _ = shard("model.onnx", "--gpus", 2, "--polygraphy-version", version)
        files.append(Path(path).read_bytes())
    assert files[0] == files[1] == files[2]


def test_hints_saved_on_windows_read_alike():
    path, _ = shard(save_model(PLAIN))
    text = Path("hints.json").read_text().replace("\n", "\r\n")
    Path("hints.json").write_bytes(b"\xef\xbb\xbf" + text.encode())
    tinforge("multi-device", "shard", "model.onnx", "-s", "hints.json", "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path(path).read_bytes()


def test_hints_that_would_change_the_results_are_refused():
    path = save_model(PLAIN)
    hints = hints_of(path)
    first = hints["inputs"][0]
    for changed, reason in [
        (hints_of(path, "--cp-type", "fused"), "no ring or fused attention"),
        (hints | {"group_size": 3}, "length 8, which does not divide evenly among 3 ranks"),
        (hints | {"group_size": -1}, "'group_size' must be a whole number"),
        (hints | {"groups": [0, 2]}, "each rank from 0 up once"),
        (hints | {"parallelism": "TP"}, "only CP"),
        (hints | {"reduce_scatter_reduce_op": "median"}, "'median'"),
        (hints | {"attention_layers": [{"q": "k"}]}, "'k' is not the queries"),
        (hints | {"attention_layers": [{"q": "q", "replace": "Flash"}]}, "replaced"),
        (hints | {"inputs": [first | {"name": "z"}]}, "inputs are 'q', 'k', 'v'"),
        (hints | {"inputs": [first | {"seq_len_idx": 3}]}, "it has 3 axes"),
        (hints | {"inputs": [first, first]}, "twice"),
        (hints | {"outputs": [first]}, "outputs are 'y'"),
        (hints | {"inputs": [], "attention_layers": []}, "nothing can be split"),
        ("[]", "no 'attention_layers'"),
        ("{", "not valid JSON"),
    ]:
        assert reason in refusal(path, changed)
    assert "sharded already" in refusal(shard(path)[0], hints)
    noisy = save_attention("noisy", f"n = RandomNormalLike(x) z = Add(x, n) {attend('z')}")
    assert "random numbers" in refusal(noisy, hints_of(noisy))
    assert "reads that file" in failure("template", "shard-hints", path, "-o", path)


def test_a_sum_of_inputs_comes_with_a_warning():
    hints_of(save_model(PLAIN), "--scatter-op", "sum")
    result = tinforge("multi-device", "shard", "model.onnx", "-s", "hints.json", "-o", "out.onnx")
    assert "the sum of all ranks' inputs" in result.stderr


def test_inputs_without_shapes_take_their_rank_from_the_hints():
    model = onnx.load(save_model(PLAIN))
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.ClearField("shape")
    onnx.save(model, "model.onnx")
    path, _ = shard("model.onnx", "--i-rank", 3)
    inputs = {"q": random_floats(2, 8, 4), "k": random_floats(2, 4, 6), "v": random_floats(2, 6, 4)}
    assert len(collectives_of(path)) == 6
    assert_on_all_ranks([open_engine(path).run(inputs)], expected("model.onnx", inputs))


def test_the_model_tools_know_collectives():
    path, _ = shard(save_model(PLAIN), "--gpus", 2)
    assert "fully supported" in tinforge("inspect", "capability", path).stdout
    tinforge("check", "lint", path)
    assert report("build", path)["layers"] > 0
    assert "start it with `mpirun -n 2`" in tinforge("run", path, code=1).stderr
    model = onnx.load(path)
    node = next(node for node in model.graph.node if node.op_type == "DistCollective")
    next(one for one in node.attribute if one.name == "collective_operation").s = b"shuffle"
    onnx.save(model, "bad.onnx")
    result = tinforge("check", "lint", "bad.onnx", code=1)
    assert "'shuffle'" in result.stdout + result.stderr


def test_folding_keeps_a_collective_of_a_constant():
    body = "at = Add(wq, wk) z = Add(x, at) " + attend("z")
    path, _ = shard(save_attention("fixed", body))
    tinforge("surgeon", "sanitize", path, "--fold-constants", "-o", "folded.onnx")
    assert collectives_of("folded.onnx") == collectives_of(path)
