"""Needs `ray[data,serve]`. The cluster is local, on loopback, and contacts no other host."""

import json
import os
import signal
import socket
import sys
import tempfile
import urllib.error
import urllib.request
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from harness import dense_model, random_floats

import tinforge

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="no Ray")
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCE_PARTS = [
    "I|You|We|They|The baker|A pilot|My aunt|Every child|The old king|Nobody at all",
    "saw|sold|lost|found|painted|hid|built|moved|wanted|quietly fixed",
    "a boat|a clock|the map|two keys|some bread|a violin|the gate|my hat|a kite|the red lamp",
    "today|twice|again|at noon|in May|by chance|for fun|in Oslo|too late|during the storm",
]


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks the clouds' metadata servers, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback, with no search for more.
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        import ray

        ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, _temp_dir=home)
        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        yield ray
        ray.shutdown()


def embedding_options(folder):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()

    def tokenize(batch):
        tokens = tokenizer.encode_batch([str(text) for text in batch["text"]])
        ids = np.array([one.ids for one in tokens])
        mask = np.array([one.attention_mask for one in tokens])
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}

    def pool(inputs, outputs):
        sums = (outputs["last_hidden_state"] * (inputs["attention_mask"] > 0)[..., None]).sum(1)
        return {"vector": sums / np.linalg.norm(sums, axis=1, keepdims=True)}

    return {
        "model": hf_hub_download(MINILM, "onnx/model.onnx"),
        "preprocess": tokenize,
        "postprocess": pool,
        "input_shapes": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (50, 12)),
        "cache_dir": folder,
    }


def test_two_workers_share_one_build_and_outlive_a_kill(ray, tmp_path):
    from tinforge.ray import Predictor

    class Watched(Predictor):
        def __init__(self, kills, **options):
            super().__init__(**options)
            (tmp_path / f"{os.getpid()}.status").write_text(self.engine.cache_report.status)
            self.kills, self.batches = kills, 0

        def __call__(self, batch):
            self.batches += 1
            if self.kills and self.batches == 30 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch) | {"worker": np.full(len(batch["text"]), os.getpid())}

    choices = [part.split("|") for part in SENTENCE_PARTS]
    texts = np.array(
        [" ".join(choices[i][int(d)] for i, d in enumerate(f"{n:04}")) for n in range(10_000)]
    )
    dataset = ray.data.from_items([{"text": str(text)} for text in texts], override_num_blocks=50)
    options = embedding_options(tmp_path / "own")
    alone = Predictor(**options)
    wanted = np.concatenate([alone({"text": part})["vector"] for part in np.split(texts, 200)])

    for kills, workers in ((False, 2), (True, 3)):
        rows = dataset.map_batches(
            Watched,
            fn_constructor_kwargs=options | {"kills": kills, "cache_dir": tmp_path / str(kills)},
            compute=ray.data.ActorPoolStrategy(size=2),
            batch_size=50,
            num_cpus=1,
        ).take_all()
        vectors = {row["text"]: row["vector"] for row in rows}
        assert len(rows) == len(vectors) == len(texts)
        error = np.abs(np.stack([vectors[text] for text in texts]) - wanted).max()
        statuses = sorted(path.read_text() for path in tmp_path.glob("*.status"))
        print(f"kills: {kills}, cache: {statuses}, largest error: {error:.2g}")
        assert error < 1e-5
        assert statuses == ["hit"] * (workers - 1) + ["miss"]
        assert len({row["worker"] for row in rows}) == workers
        for path in tmp_path.glob("*.status"):
            path.unlink()


def test_columns_are_cast_without_loss_or_refused():
    from tinforge.ray import Predictor

    weight = dense_model(width=2)
    predictor = Predictor("model.onnx")
    found = predictor({"x": np.array([[1.0, 2.0]]), "label": np.array(["a"])})
    assert list(found) == ["x", "label", "y"]
    np.testing.assert_allclose(found["y"], np.maximum([[1, 2]] @ weight, 0), rtol=1e-5)
    for batch, reason in [
        ({"z": np.ones((1, 2))}, "needs 'x'"),
        ({"x": np.array([np.ones(2), np.ones(3)], object)}, "unlike shapes"),
        ({"x": np.array([["a", "b"]])}, "must hold numbers"),
        ({"x": np.array([[1e300, 0]])}, "not float32"),
    ]:
        with pytest.raises(tinforge.InputError, match=reason):
            predictor(batch)
    summed = Predictor("model.onnx", postprocess=lambda _, outputs: {"y": outputs["y"].sum(0)})
    with pytest.raises(tinforge.InputError, match="a row for each"):
        summed({"x": np.ones((3, 2))})


def post(port, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/", body) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_requests_share_a_run_and_a_bad_one_fails_alone(ray, tmp_path):
    from ray import serve

    from tinforge.ray import deployment

    def count_rows(_inputs, outputs):
        return outputs | {"rows": np.full(len(outputs["y"]), len(outputs["y"]))}

    weight = dense_model(width=4)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        handle = serve.run(
            deployment(max_batch_size=5, batch_wait_timeout_s=1).bind(
                tmp_path / "model.onnx", postprocess=count_rows, cache_dir=tmp_path / "cache"
            )
        )
        parts = [random_floats(rows, 4, seed=rows) for rows in (1, 2, 3, 4)]
        narrow, *answers = [handle.remote({"x": x}) for x in [np.ones((1, 3), "f"), *parts]]
        for x, answer in zip(parts, answers, strict=True):
            found = answer.result()
            np.testing.assert_allclose(found["y"], np.maximum(x @ weight, 0), atol=1e-5)
            assert list(found["rows"]) == [10] * len(x)
        with pytest.raises(tinforge.InputError, match="shape"):
            narrow.result()
        bad, good = (handle.remote({"x": np.full((1, 4), x)}) for x in (1e300, 1.0))
        assert list(good.result()["rows"]) == [1]
        with pytest.raises(tinforge.InputError, match="not float32"):
            bad.result()

        status, answer = post(port, json.dumps({"x": parts[1].tolist()}).encode())
        assert status == 200
        np.testing.assert_allclose(answer["y"], np.maximum(parts[1] @ weight, 0), atol=1e-5)
        for body in (b"{", b"[]", b"{}", b'{"x": 1}', b'{"x": [[1], []]}', b"[" * 100_000):
            status, answer = post(port, body)
            assert status == 400 and answer["error"]
    finally:
        serve.shutdown()
