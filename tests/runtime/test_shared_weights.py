"""The plans of one engine hold each weight once."""

import numpy as np
from harness import random_floats, save_model

import tinforge

WIDTH = 256
FIRST, SECOND = random_floats(WIDTH, WIDTH, seed=1), random_floats(WIDTH, WIDTH, seed=2)


def opened(shape, second=SECOND, **options):
    text = f"g (float{shape} x) => (float{shape} y) {{ p = MatMul(x, a)  y = MatMul(p, b) }}"
    save_model(text, weights={"a": FIRST, "b": second})
    return tinforge.open_engine("model.onnx", optimization_level=0, **options)


def assert_multiplies(engine, *shape, second=SECOND):
    x = random_floats(*shape, WIDTH)
    np.testing.assert_allclose(engine.run({"x": x})["y"], x @ FIRST @ second, atol=1e-2)


def test_profiles_share_their_weights():
    rows = (64, 96, 128, 256)
    profiles = [{"x": tinforge.ShapeRange.fixed((n, WIDTH))} for n in rows]
    one = opened(f"[n,{WIDTH}]", profiles=profiles[:1])
    engine = opened(f"[n,{WIDTH}]", profiles=profiles)
    assert engine.info.weight_bytes == one.info.weight_bytes >= 2 * FIRST.nbytes
    for n in rows:
        assert_multiplies(engine, n)


def test_specialisations_share_their_weights():
    engine = opened("[]")
    assert_multiplies(engine, 64)
    first = engine.info.weight_bytes
    for rank in range(1, 6):
        assert_multiplies(engine, *[1] * rank, 64)
    assert engine.info.weight_bytes == first >= 2 * FIRST.nbytes


def test_weights_that_differ_in_one_value_stay_apart():
    for place in ((3, 200), (101, 77), (255, 254)):
        second = FIRST.copy()
        second[place] += 100
        assert_multiplies(opened(f"[n,{WIDTH}]", second), 64, second=second)
