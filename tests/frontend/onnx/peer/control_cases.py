"""Branches, loops, sequences and functions. One model runs on several inputs."""

import numpy as np


def branches(w):
    w.text(
        "if_captures",
        """g (bool c, float[n] a, float[m] b) => (float[?] y) <int64[1] zero = {0}> {
          z = If(c) <then_branch = t () => (float[?] r) { r = Concat<axis=0>(b, a) },
                     else_branch = e () => (float[?] r) { k = NonZero(a)
                                                          f = Cast<to=1>(k)
                                                          r = ReduceSum<keepdims=0>(f, zero) }>
          y = Add(z, z)
        }""",
        *[(c, w.floats(n).round(), w.floats(2)) for c in (True, False) for n in (1, 9)],
    )
    w.text(
        "if_ranks",
        """g (float[n, m] x) => (y) <int64[1] one = {1}> {
          s = Shape<start=1>(x)
          c = Equal(s, one)
          y = If(c) <then_branch = t () => (r) { r = Squeeze(x, one) },
                     else_branch = e () => (r) { r = Identity(x) }>
        }""",
        [w.floats(3, 1)],
        [w.floats(3, 2)],
    )


def loops(w):
    w.text(
        "loop_grows",
        """g (int64 n, float[k] x) => (float[?] y, float[?] sums) {
          go = Constant<value = bool {1}>()
          y, sums = Loop(n, go, x) <
              body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u, float s) {
            d = Identity(c)
            f = Cast<to=1>(i)
            more = Add(x, f)
            u = Concat<axis=0>(v, more)
            s = ReduceSum<keepdims=0>(u)
          }>
        }""",
        *[(n, w.floats(k)) for n, k in ((3, 2), (0, 2), (20, 1))],
    )
    w.text(
        "loop_while_nested",
        """g (float[k] x) => (float[k] y) <float limit = {100}, int64 two = {2}, bool go = {1}> {
          y = Loop("", go, x) <body = b (int64 i, bool c, float[k] v) => (bool d, float[k] u) {
            u = Loop(two, go, v) <
                body = inner (int64 j, bool e, float[k] p) => (bool f, float[k] q) {
              f = Identity(e)
              q = Sum(p, p, x)
            }>
            top = ReduceMax<keepdims=0>(u)
            d = Less(top, limit)
          }>
        }""",
        *[[w.floats(k, low=0.1)] for k in (1, 4)],
    )
    w.text(
        "loop_vector_counter",
        """g (int64 n) => (trips) <bool[1] go = {1}> {
          trips = Loop(n, go) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[1] row) {
            d = Identity(c)
            row = Neg(i)
          }>
        }""",
        [3],
    )
    w.text(
        "scan_axes",
        """g (float[2] s, float[2, t] x) => (float[2] last, float[2, t] y) {
          last, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
              scan_input_directions = [1], scan_output_directions = [1],
              body = b (float[2] a, float[2] v) => (float[2] c, float[2] r) { c = Add(a, v)
                                                                              r = Mul(c, v) }>
        }""",
        *[(w.floats(2), w.floats(2, t)) for t in (1, 30)],
    )


def sequences(w):
    appends = """g (float[n, 3] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}, bool go = {1}> {
      rows = SplitToSequence<keepdims=0>(x)
      count = SequenceLength(rows)
      none = SequenceEmpty()
      list = Loop(count, go, none) <
          body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
        row = SequenceAt(rows, i)
        BODY
        t = SequenceInsert(s, item)
      }>
      y = ConcatFromSequence<axis=0>(list)
    }"""
    bodies = {
        "even": "item = Neg(row) d = Identity(c)",
        "until": """item = Neg(row)  low = ReduceMin<keepdims=0>(row)
                    bar = Constant<value_float=-0.9>()  d = Greater(low, bar)""",
        "ragged": """at = Unsqueeze(i, zero)  end = Add(at, one)
                     item = Slice(row, zero, end)  d = Identity(c)""",
    }
    for name, body in bodies.items():
        w.text(
            f"append_{name}", appends.replace("BODY", body), *[[w.floats(n, 3)] for n in (1, 4, 25)]
        )
    w.text(
        "chunks",
        """g (float[n] x, int64 i) => (y, z) <int64 three = {3}> {
          parts = SplitToSequence(x, three)
          y = SequenceAt(parts, i)
          fewer = SequenceErase(parts, i)
          z = ConcatFromSequence<axis=0>(fewer)
        }""",
        (w.floats(7), -1),
        (w.floats(9), 1),
    )


def functions(w):
    w.text(
        "functions",
        """g (float[n] x) => (float[n] y, float[n] z) {
          y = local.Outer<slope = 0.5>(x)
          z = local.Outer(y)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <slope: float = 0.25> (a) => (b) { x = local.Inner<k: float = @slope>(a)
                                                 b = Add(x, a) }
        <domain: "local", opset_import: ["" : 18]>
        Inner <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }""",
        [w.floats(8)],
    )


def broadcasts(w):
    w.text(
        "broadcast_late",
        "g (float[a, b] x, float[c, d] y) => (z) { z = Sub(x, y) }",
        *[
            (w.floats(*p), w.floats(*q))
            for p, q in (((2, 3), (2, 3)), ((2, 1), (1, 3)), ((1, 1), (0, 2)))
        ],
    )
    w.text(
        "shape_from_data",
        """g (float[n] x) => (y) <float zero = {0}> {
          above = Greater(x, zero)
          kept = Compress(x, above)
          count = Shape(kept)
          shape = Concat<axis=0>(count, count)
          ones = ConstantOfShape<value = float[1] {1}>(shape)
          y = MatMul(ones, kept)
        }""",
        [w.floats(9)],
        [np.float32([-1, -2])],
        [w.floats(40)],
    )


FAMILIES = (branches, loops, sequences, functions, broadcasts)
