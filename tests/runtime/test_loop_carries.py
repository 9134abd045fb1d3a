"""A loop that appends or scatters does so in place, which nothing may notice."""

import numpy as np
import onnx
import pytest
from harness import random_floats

import tinforge

CONSTANTS = """front = Constant<value_ints=[0]>()
    back = Constant<value_ints=[-1]>() ones = Constant<value_ints=[1,1]>()
    rows = Constant<value_int=3>()"""
ROW = "k = Mod(i, rows) at = Reshape(k, ones) old = GatherND(s, at) new = Tanh(old)"
# Each makes t from s, and a row to stack.
BODIES = {
    "append": "last = Gather(s, back) new = Cos(last) t = Concat<axis=0>(s, new) row = Neg(new)",
    "append what another output is": "row = Gather(x, back) t = Concat<axis=0>(s, row)",
    "prepend": "row = Gather(s, back) t = Concat<axis=0>(row, s)",
    "append columns": "a = Gather<axis=1>(s, back) row = Cos(a) t = Concat<axis=1>(s, row)",
    "append and sum": "a = Gather(s, front) t = Concat<axis=0>(s, a) row = ReduceMean(t, front)",
    "scatter": f"{ROW} t = ScatterND(s, at, new) row = Neg(new)",
    "scatter twice": f"""{ROW} u = ScatterND(s, at, new)
        t = ScatterND<reduction="mul">(u, at, new) row = Neg(old)""",
    "scatter and read before": f"{ROW} t = ScatterND(s, at, new) row = Sub(t, s)",
    "scatter and keep": f"{ROW} t = ScatterND(s, at, new) row = Identity(s)",
    "scatter beside an idle loop": f"""{ROW} same = Loop(idle, "", s) <body = inner
        (int64 j, bool c, float[] a) => (bool d, float[] b) {{ d = Identity(c) b = Neg(a) }}>
        t = ScatterND(s, at, new) row = Sub(t, same)""",
}


@pytest.mark.parametrize("body", BODIES)
def test_carried_values_are_those_of_a_plain_loop(body):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[3,4] x, int64 trips, int64 idle) => (y, stacked, after) {{ {CONSTANTS}
          first = Neg(x) y, stacked = Loop(trips, "", first) <body = trip
            (int64 i, bool go, float[] s) => (bool on, float[] t, float[] row) {{
            on = Identity(go) {BODIES[body]} }}>
          count = Size(y) share = Cast<to=1>(count) after = Mul(first, share) }}"""
    ).SerializeToString()
    engine, plain = tinforge.open_engine(model), tinforge.open_engine(model, device="reference")
    for trips in (5, 0, 300, 1):
        feed = {"x": random_floats(3, 4, seed=trips), "trips": np.array(trips), "idle": np.array(0)}
        found = engine.run(feed)
        for name, wanted in plain.run(feed).items():
            np.testing.assert_allclose(found[name], wanted, rtol=1e-4, atol=1e-5, err_msg=name)
