"""Each fault gives one message that names its cause, and harms no file."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import dense_model, failure, save_model, tinforge

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"


def failed_build(model, *arguments, **options):
    Path("old.engine").write_text("precious")
    before = set(os.listdir()) - {"cache"}
    for output in ["new.engine", "old.engine"]:
        message = failure("build", model, "-o", output, *arguments, **options)
    assert set(os.listdir()) - {"cache"} == before
    assert Path("old.engine").read_text() == "precious"
    return message


@pytest.mark.parametrize("name", ["bad.onnx", "bad.engine"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"<!DOCTYPE html><html></html>", "not a"),
        (LFS_POINTER, "Git LFS pointer"),
    ],
)
def test_file_that_is_no_model(name, content, cause):
    if content is not None:
        Path(name).write_bytes(content)
    message = failed_build(name)
    assert name in message and cause in message


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_truncated_model(share):
    dense_model()
    os.truncate("model.onnx", int(os.path.getsize("model.onnx") * share))
    assert "truncated" in failed_build("model.onnx")


def test_missing_external_data():
    dense_model(external="weights.bin")
    os.remove("weights.bin")
    assert "weights.bin" in failed_build("model.onnx")


def test_external_data_outside_the_folder():
    dense_model(external="weights.bin")
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    os.mkdir("inner")
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    message = failed_build("inner/model.onnx")
    assert "../weights.bin" in message and "folder" in message


def test_unsupported_op():
    save_model("g (float[1] x) => (float[1] y) { [culprit] y = my.Frobnicate(x) }")
    message = failed_build("model.onnx")
    assert "culprit" in message and "Frobnicate" in message


@pytest.mark.parametrize("model", ["model.onnx", "model.engine"])
@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"z": np.zeros((1, 64), np.float32)}, "no input 'z'; its inputs are 'x'"),
        ({"y": np.zeros((1, 64), np.float32)}, "input 'x' is missing"),
        ({"x": np.zeros((1, 64))}, "input 'x' is float64, but the model needs float32"),
        ({"x": np.zeros((1, 63), np.float32)}, "[1,63], but the model needs [batch,64]"),
        ({"x": np.zeros(64, np.float32)}, "[64], but the model needs [batch,64]"),
    ],
)
def test_wrong_input(model, inputs, cause):
    dense_model()
    tinforge("build", "model.onnx", "-o", "model.engine")
    np.savez("in.npz", **inputs)
    result = tinforge("run", model, "--load-inputs", "in.npz", "--save-outputs", "o.npz", code=1)
    assert cause in result.stderr
    assert not Path("o.npz").exists()


def test_index_out_of_range():
    text = "g (int64[1] i) => (float[1] y) { [lookup] y = Gather(table, i) }"
    save_model(text, weights={"table": np.zeros(4, np.float32)})
    np.savez("in.npz", i=np.array([4]))
    for verb in ["run", "bench"]:
        assert "lookup" in failure(verb, "model.onnx", "--load-inputs", "in.npz")


def test_damaged_engine():
    dense_model()
    tinforge("build", "model.onnx", "-o", "model.engine")
    whole = Path("model.engine").read_bytes()
    for place in [0, 9, 13, 30, 200, 400, len(whole) // 2, len(whole) - 1]:
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        Path("bad.engine").write_bytes(flipped)
        assert "damaged" in failure("run", "bad.engine")
        Path("bad.engine").write_bytes(whole[: max(place, 8)])
        assert "truncated" in failure("run", "bad.engine")


def test_absent_gpu():
    dense_model()
    message = failed_build("model.onnx", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "cuda" in message.lower()


def test_exhausted_memory():
    save_model(
        "g (float[n,1] a, float[1,m] b) => (float[n,m] y) { y = Add(a, b) }",
    )
    shapes = ["--input-shapes", "a:8000000x1", "b:1x8000000"]
    assert "memory" in failure("run", "model.onnx", *shapes, "--save-outputs", "out.npz")
    assert not Path("out.npz").exists()


def test_full_disk():
    dense_model()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot write" in failed_build("model.onnx", "--no-cache", preexec_fn=limit_files)


@pytest.mark.parametrize("output", ["model.onnx", "./weights.bin", "model.onnx/x", "."])
def test_output_that_would_destroy_an_input_or_cannot_exist(output):
    dense_model(external="weights.bin")
    assert "cannot write" in failure("build", "model.onnx", "-o", output)
    assert "cannot write" in failure("run", "model.onnx", "--save-outputs", output)
    tinforge("run", "model.onnx")


@pytest.mark.parametrize(
    "arguments",
    [
        "frobnicate",
        "build",
        "build model.onnx --frobnicate",
        "build model.onnx --device gpu",
        "build model.onnx --fp16 --bf16",
        "build model.onnx --threads many",
        "build model.onnx --input-shapes x",
        "build model.onnx --input-shapes x:[1,-64]",
        "build model.onnx --input-shapes x:1x",
        "build model.onnx --input-shapes x:1,64",
        "run model.onnx --atol 1",
        "bench model.onnx --iterations 0",
        "cache prune",
        "cache prune --max-size 3parsecs",
    ],
)
def test_bad_usage_exits_2(arguments):
    dense_model()
    assert "--help" in failure(*arguments.split(), code=2)


@pytest.mark.parametrize("model", ["model.onnx", "model.engine"])
@pytest.mark.parametrize(
    "flags",
    [
        "--load-tactics tactics.json -o tactics.json",
        "--load-timing-cache timings -o timings",
        "--load-timing-cache timings --save-tactics timings",
        "--int8 --calibration-cache table -o table",
        "--int8 --calibration-cache table --save-tactics table",
    ],
)
def test_a_build_writes_over_no_file_that_steers_it(model, flags):
    dense_model()
    np.savez("x.npz", x=np.ones((4, 64), np.float32))
    tinforge("build", "model.onnx", "--int8", "--load-inputs", "x.npz", "--calibration-cache=table")
    saving = ["--save-tactics", "tactics.json", "--save-timing-cache", "timings"]
    tinforge("build", "model.onnx", "-o", "model.engine", *saving)
    target = Path(flags.split()[-1])
    before = target.read_bytes()
    assert "this command reads that file" in tinforge("build", model, *flags.split(), code=1).stderr
    assert target.read_bytes() == before
