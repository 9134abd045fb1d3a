from ctypes import byref, c_int32

import numpy as np
import pytest
from c_library import Failure, Tensor, bind, call, get, library, open_context
from harness import save_model

MODEL = """g (float[2] x, float[2] total) => (float[2] y, float[2] next) {
    next = Add(total, x)
    y = Neg(next)
}"""


def test_a_state_carries_an_output_back():
    engine = get("engine_open", save_model(MODEL), None)
    state = get("state_create", engine, byref(c_int32(1)), byref(c_int32(1)), 1)
    library.tinforge_engine_destroy(engine)
    with pytest.raises(Failure, match="input: input 'x' is missing"):
        call("state_run", state)
    x = np.float32([1, 2])
    call("state_set_input", state, 0, byref(Tensor.of(x)))
    x[:] = 9
    for _ in range(3):
        call("state_run", state)
    assert get("state_output", state, 0, kind=Tensor).numpy().tolist() == [-3, -6]
    assert get("state_output", state, 1, kind=Tensor).numpy().tolist() == [3, 6]
    call("state_set_input", state, 1, byref(Tensor.of(x)))
    call("state_run", state)
    assert get("state_output", state, 1, kind=Tensor).numpy().tolist() == [10, 11]
    call("state_reset", state)
    assert get("state_output", state, 1, kind=Tensor).numpy().tolist() == [0, 0]
    library.tinforge_state_destroy(state)


def test_a_context_says_what_it_can_update_in_place():
    text = "g (float[2] x) => (float[2] y, float[2] z) { y = Softmax(x) z = Softmax(y) }"
    context = open_context(save_model(text))
    x = np.float32([1, 2])
    bind(context, "input", 0, x)
    answers = [get("context_can_update_in_place", context, 0, i, kind=c_int32) for i in (0, 1)]
    assert [answer.value for answer in answers] == [0, 1]
    library.tinforge_context_destroy(context)
