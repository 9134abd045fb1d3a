"""The backend in a real Triton, and `tinforge serve`."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import dense_model, failure, random_floats, save_model, tinforge
from triton_servers import PYTRITON, Refused, hosting, serving

needs_triton = pytest.mark.skipif(PYTRITON is None, reason="needs nvidia-pytriton")

# The scheduler waits for a full batch, so that what is joined does not depend on timing.
FULL_BATCHES = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 20000000 }"
ACROSS_ROWS = "g (float[n,2] x) => (float[n,2] y) { y = Softmax<axis=0>(x) }"
LOOKUP = "g (int64[n,s] i) => (float[n,s] y) <float[3] w = {4, 5, 6}> { y = Gather(w, i) }"


def add_model(name, text, config="", **parameters):
    folder = Path("models", name)
    (folder / "1").mkdir(parents=True)
    for key, value in parameters.items():
        config += f" parameters {{ key: \"{key}\" value {{ string_value: '{value}' }} }}"
    (folder / "config.pbtxt").write_text(f'backend: "tinforge" {config}')
    return save_model(text, folder / "1/model.onnx")


def at_once(server, model, name, arrays):
    """Each request's `y`, or its error."""

    def ask(array):
        try:
            return server.infer(model, **{name: array})["y"].tolist()
        except Refused as error:
            return str(error)

    with ThreadPoolExecutor(len(arrays)) as pool:
        return list(pool.map(ask, arrays))


def batch_sizes(server, model):
    batches = server.statistics(model)["batch_stats"]
    return {one["batch_size"]: one["compute_infer"]["count"] for one in batches}


@needs_triton
def test_batches_are_joined_and_a_bad_request_fails_alone():
    add_model("lookup", LOOKUP, FULL_BATCHES)
    add_model(
        "bounded", LOOKUP, FULL_BATCHES, profiles='[{"i":{"min":[1,1],"opt":[],"max":[4,2]}}]'
    )
    good = [np.int64(one) for one in ([[0]], [[1], [2]], [[2, 0]], [[1], [0], [1]], [[0, 1]])]
    expected = [(i + 4).tolist() for i in good]
    with hosting("models") as server:
        assert at_once(server, "lookup", "i", good) == expected
        assert batch_sizes(server, "lookup") == {2: 1, 6: 1}
        assert at_once(server, "bounded", "i", good) == expected
        bad, *others = at_once(server, "lookup", "i", [np.int64([[3]]), *good[1:]])
        assert "out of range" in bad and others == expected[1:]
        counts = server.statistics("lookup")["inference_stats"]
        assert (counts["success"]["count"], counts["fail"]["count"]) == (9, 1)
        for wrong in [np.float32([[0]]), np.int64([0]), np.zeros((9, 1), np.int64)]:
            with pytest.raises(Refused):
                server.infer("lookup", i=wrong)


@needs_triton
def test_rows_that_may_mix_are_joined_only_on_request():
    add_model("blank", ACROSS_ROWS)
    add_model("configured", ACROSS_ROWS, FULL_BATCHES)
    add_model("assumed", ACROSS_ROWS, FULL_BATCHES, assume_independent_rows="true")
    requests = [np.zeros((4, 2), np.float32)] * 2
    with hosting("models") as server:
        assert server.ask("models/blank/config")["max_batch_size"] == 0
        for model, share in [("blank", 1 / 4), ("configured", 1 / 4), ("assumed", 1 / 8)]:
            np.testing.assert_allclose(at_once(server, model, "x", requests), share)
    assert "'configured' runs each request alone, as node" in Path("server.log").read_text()


@needs_triton
def test_the_configuration_is_completed_and_checked():
    add_model(
        "scalars",
        "g (float[n,2] x, bool c) => (float[n,2] y, int64 k) { y = Where(c, x, x) k = Size(x) }",
    )
    add_model(
        "vectors", "g (float[n] x) => (float[n] y) { y = Neg(x) }", "instance_group { count: 2 }"
    )
    built = add_model("built", LOOKUP)
    tinforge("build", built, "-o", built.with_suffix(".engine"))
    built.unlink()
    ports = 'input { name: "i" data_type: TYPE_INT64 dims: [-1, 2] }'
    add_model("listed", LOOKUP, ports)
    add_model("wrong_type", LOOKUP, ports.replace("INT64", "INT32"))
    add_model("wrong_name", LOOKUP, ports.replace('"i"', '"j"'))
    add_model("wrong_option", LOOKUP, precison="fp16")
    with hosting("models") as server:
        x = random_floats(3, 2)
        found = server.infer("scalars", x=x, c=np.array([True]))
        assert found["k"].tolist() == [6] and (found["y"] == x).all()
        assert server.infer("vectors", x=np.float32([[1], [2]]))["y"].tolist() == [[-1], [-2]]
        for model in ["built", "listed"]:
            assert server.infer(model, i=np.int64([[2, 0]]))["y"].tolist() == [[6, 4]]
        assert "dynamic_batching" in server.ask("models/built/config")
        assert server.ask("models/listed/config")["max_batch_size"] == 0
        reasons = {one["name"]: one.get("reason") for one in server.ask("repository/index", {})}
    assert "input 'i' must be TYPE_INT64" in reasons["wrong_type"]
    assert "the model has no input 'j'" in reasons["wrong_name"]
    assert "there is no option 'precison'" in reasons["wrong_option"]


def listening_addresses(ports):
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for one in tables if one.exists() for line in one.read_text().splitlines()]
    listening = [row[1].split(":") for row in rows if row[3] == "0A"]
    return {int(port, 16): address[-8:] for address, port in listening if int(port, 16) in ports}


@needs_triton
def test_serve_keeps_to_loopback_and_leaves_nothing_behind(tmp_path):
    weight, x = dense_model("my model.onnx", external="weights.bin"), random_floats(3, 64)
    os.mkdir("scratch")
    flags = ["--name", "dense", "--max-batch-size", "16"]
    environment = os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    with serving("my model.onnx", *flags, env=environment) as server:
        found = server.infer("dense", x=x)["y"]
        np.testing.assert_allclose(found, np.maximum(x @ weight, 0), atol=1e-4)
        assert server.ask("models/dense/config")["max_batch_size"] == 16
        ports = range(server.port, server.port + 3)
        while len(addresses := listening_addresses(ports)) < 3:
            time.sleep(0.05)
        assert set(addresses.values()) == {"0100007F"}
    assert server.process.returncode == 0 and os.listdir("scratch") == []


@needs_triton
def test_sigterm_lets_a_running_request_finish():
    save_model(
        """g (int64 trips) => (double y) <double zero = {0}, double one = {1}> {
        y = Loop(trips, , zero) <body = b (int64 i, bool go, double v) => (bool on, double next) {
          on = Identity(go) c = Cos(v) next = Mul(c, one) }> }"""
    )
    with serving("model.onnx") as server, ThreadPoolExecutor() as pool:
        start = time.monotonic()
        server.infer(trips=np.int64([100_000]))
        for_two_seconds = int(2 * 100_000 / (time.monotonic() - start))
        reply = pool.submit(server.infer, trips=np.int64([for_two_seconds]))
        time.sleep(0.5)
        server.process.send_signal(signal.SIGTERM)
        assert reply.result()["y"] == pytest.approx(0.7390851332)
        assert server.process.wait() == 0


def test_serve_says_what_it_lacks():
    dense_model("my model.onnx")
    assert "give --name" in failure("serve", "my model.onnx", code=2)
    assert "cannot run 'absent'" in failure("serve", "a.onnx", "--tritonserver", "absent")
    if PYTRITON is None:
        assert "pip install nvidia-pytriton" in failure("serve", "a.onnx")
