"""PyTorch's export of a mixture of experts gathers a matrix for each token."""

import numpy as np
import onnx
import pytest
from harness import random_floats

import tinforge

EXPERTS, OUTPUTS, DEPTH = 5, 96, 128
FORMS = {
    "weights first": """own = Gather(w, ids) v = Unsqueeze(x, two)
        z = MatMul(own, v) y = Squeeze(z, two)""",
    "weights second": """at = Unsqueeze(ids, one) own = GatherND(w, at) v = Unsqueeze(x, one)
        turned = Transpose<perm=[0,2,1]>(own) z = MatMul(v, turned) y = Squeeze(z, one)""",
}


@pytest.mark.parametrize("form", FORMS)
def test_no_matrix_is_copied_for_each_token(form):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[n,{DEPTH}] x, int64[n] ids) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        {FORMS[form]} }}""")
    weights = random_floats(EXPERTS, OUTPUTS, DEPTH)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    shapes = {"x": (500, DEPTH), "ids": (500,)}
    engine = tinforge.open_engine(model.SerializeToString(), input_shapes=shapes)
    assert engine.info.activation_bytes < 20 * 500 * DEPTH * 4
    for count in (500, 1, 0):
        x = random_floats(count, DEPTH)
        ids = np.random.default_rng(0).integers(-EXPERTS, EXPERTS, count)
        wanted = np.einsum("nok,nk->no", weights[ids], x.astype("d"))
        np.testing.assert_allclose(engine.run({"x": x, "ids": ids})["y"], wanted, atol=1e-4)
    with pytest.raises(tinforge.InputError, match="out of range"):
        engine.run({"x": random_floats(2, DEPTH), "ids": np.array([0, EXPERTS])})
