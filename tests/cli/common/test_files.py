"""No command writes over a file that it reads, and none hides a failed write."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import TINFORGE, assert_dense, dense_model, random_floats, tinforge
from safetensors.numpy import save_file

PYTHON = {"TINFORGE_PYTHON": sys.executable}
TRTEXEC = "trtexec --onnx=m.onnx --warmUp=0 --duration=0"
TUNE = "tune m.onnx --routes winograd=on --duration 0"

# Each writes {}, and reads m.onnx.
WRITERS = [
    *(f"build m.onnx {flag} {{}}" for flag in ["-o", "--save-tactics", "--save-timing-cache"]),
    "build m.onnx --int8 --calibration-cache {}",
    "build m.onnx --log-file {}",
    *(
        f"{dialect} run m.onnx --trt --{flag} {{}}"
        for dialect in ["", "polygraphy"]
        for flag in [
            "save-inputs",
            "save-outputs",
            "save-engine",
            "save-onnx",
            "report",
            "gen-script",
        ]
    ),
    "bench m.onnx --trace {}",
    "bench m.onnx --report {}",
    f"{TUNE} -o {{}}",
    f"{TUNE} --journal {{}}",
    "check lint m.onnx -o {}",
    "convert m.onnx --convert-to trt -o {}",
    "debug locate m.onnx -o {}",
    "debug reduce m.onnx -o {} --check false",
    "debug reduce m.onnx --min-good {} --check false",
    "debug precision m.onnx --fp16 --save-debug-replay {} --check true",
    "debug build m.onnx --until 1 --save-tactics {} --check true",
    "surgeon prepare m.onnx -o {}",
    *(f"template {verb} m.onnx -o {{}}" for verb in ["onnx-gs", "trt-network", "trt-config"]),
    "template shard-hints m.onnx -o {}",
    *(
        f"{TRTEXEC} --{flag}={{}}"
        for flag in [
            *["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"],
            *["exportTrace", "timingCacheFile", "tuningResultFile"],
        ]
    ),
    f"{TRTEXEC} --saveDebugTensors=p:{{}}",
    f"{TRTEXEC} --tuneBuildRoutes=winograd=on --tuningCacheFile={{}}",
]


@pytest.fixture(autouse=True)
def weight(isolated):
    return dense_model("m.onnx", external="m.data")


def run(command, **options):
    return tinforge(*shlex.split(command), env=PYTHON, **options)


def assert_kept(path, command, cause="this command reads that file"):
    before = Path(path).read_bytes()
    assert cause in run(command, code=1).stderr
    assert Path(path).read_bytes() == before


@pytest.mark.parametrize("command", WRITERS)
def test_no_output_replaces_the_model_or_its_data(command):
    for path in ["m.onnx", "m.data"]:
        assert_kept(path, command.format(path))


@pytest.mark.parametrize(
    "command",
    [
        "surgeon sanitize m.onnx -o {}",
        "surgeon sanitize m.onnx --ignore-external-data -o {}",
        "convert m.onnx --convert-to onnx -o {}",
    ],
)
def test_an_edit_may_replace_the_model_but_not_its_data(weight, command):
    assert_kept("m.data", command.format("m.data"))
    run(command.format("m.onnx"))
    assert_dense("m.onnx", weight)


def test_every_name_of_a_file_counts():
    os.mkdir("folder")
    os.symlink("m.data", "soft")
    os.link("m.data", "hard")
    os.symlink("..", "folder/up")
    for name in ["soft", "hard", "folder/../m.data", "folder/up/m.data", os.path.abspath("m.data")]:
        assert_kept("m.data", f"build m.onnx --save-tactics {name}")
        assert_kept("m.data", f"{TRTEXEC} --exportOutput={name}")


@pytest.mark.parametrize(
    "path, reading",
    [
        ("samples/1.npz", "--load-inputs samples"),
        ("samples/1.npz", "--fp16 --guard-inputs samples"),
        ("shard.safetensors", "--refit-from w.index.json"),
        ("shard.safetensors", "--refit-from other.json"),
        ("other.data", "--refit-from other.onnx"),
        ("apart/m.data", "--external-data-dir apart"),
        ("load.py", "--data-loader-script load.py:load"),
        ("helper.py", "--data-loader-script load.py:load"),
        ("samples/0.npz", "--data-loader-script load.py:load"),
        ("ops.so", "--plugins ops.so"),
    ],
)
@pytest.mark.parametrize("flag", ["--save-outputs", "--save-tactics"])
def test_files_that_no_flag_names_are_inputs_too(weight, path, reading, flag):
    for folder in ["samples", "apart"]:
        os.mkdir(folder)
    for number in range(2):
        np.savez(f"samples/{number}.npz", x=random_floats(1, 64))
    save_file({"w": weight}, "shard.safetensors")
    for index in ["w.index.json", "other.json"]:
        Path(index).write_text('{"weight_map": {"w": "shard.safetensors"}}')
    dense_model("other.onnx", external="other.data")
    shutil.copy("m.data", "apart")
    Path("helper.py").write_text("PATH = 'samples/0.npz'")
    Path("load.py").write_text(
        "import helper, numpy\ndef load(): return dict(numpy.load(helper.PATH))"
    )
    Path("ops.so").write_text("never loaded")
    assert_kept(path, f"run m.onnx {reading} {flag} {path}")


def test_a_network_script_keeps_the_model_that_it_loads():
    Path("net.py").write_text("import onnx\ndef load_network(): return onnx.load('m.onnx')")
    assert_kept("m.onnx", "convert net.py -o m.onnx")
    assert_kept("net.py", "convert net.py --convert-to onnx -o net.py")


def test_trtexec_keeps_its_plugins_and_raw_inputs():
    Path("x.so").write_text("never loaded")
    assert_kept("x.so", f"{TRTEXEC} --staticPlugins=x.so --saveEngine=x.so")
    raw = "y.output.1.64.fp32.raw"
    random_floats(1, 64).tofile(raw)
    assert_kept(raw, f"{TRTEXEC} --loadInputs=x:{raw} --dumpRawBindingsToFile")


def test_files_with_default_names_replace_no_input():
    np.savez("x.npz", x=random_floats(1, 64))
    run("data to-input x.npz -o reproducer.inputs.json")
    assert_kept(
        "reproducer.inputs.json", "debug locate m.onnx --load-inputs reproducer.inputs.json"
    )
    shutil.copy("m.onnx", "reproducer.onnx")
    assert_kept("reproducer.onnx", "debug locate reproducer.onnx")
    dense_model("m.onnx", external="m.tuning.jsonl")
    assert_kept("m.tuning.jsonl", TUNE)


@pytest.mark.parametrize(
    "command",
    [
        "build m.onnx -o out --save-tactics ./out",
        "build m.onnx -o out --log-file out",
        "run m.onnx --save-inputs dangling --save-outputs out",
        "bench m.onnx --trace out --report here/out",
        "debug reduce m.onnx -o out --min-good out --check false",
        "debug locate m.onnx -o out.onnx --report out.inputs.json",
        f"{TUNE} -o out --save-all-engines --save-tactics out.iter0",
        f"{TRTEXEC} --exportTimes=out --exportOutput=here/out",
        f"{TRTEXEC} --saveDebugTensors=p:out,y:out",
        f"{TRTEXEC} --exportTimes=tensor_summary.json --saveAllDebugTensors=summary",
    ],
)
def test_two_outputs_cannot_share_a_file(command):
    os.symlink("out", "dangling")
    os.symlink(".", "here")
    assert "would go to that file" in run(command, code=1).stderr


def test_external_data_gives_way_to_another_output(weight):
    run("run m.onnx --save-onnx n.onnx --save-external-data --save-outputs n.onnx.data")
    assert json.loads(Path("n.onnx.data").read_text())["polygraphy_class"] == "RunResults"
    assert_dense("n.onnx", weight)


def test_files_that_are_read_and_then_updated_keep_working(weight):
    np.savez("x.npz", x=random_floats(4, 64))
    run("build m.onnx --save-tactics t -o m.engine")
    for _ in range(2):
        run("build m.onnx --int8 --load-inputs x.npz --calibration-cache table")
        run("build m.onnx --load-timing-cache timings --save-timing-cache timings")
        run("build m.onnx --save-timing-cache timings")
        run("build m.onnx --load-tactics t --save-tactics t")
        run(f"{TRTEXEC} --timingCacheFile=timings")
        run("data to-input x.npz -o x.npz")
        run("build m.engine -o m.engine")
    assert_dense("m.engine", weight)
    assert_kept("m.engine", "build m.engine -o m.engine --strip-weights")


def test_outputs_may_share_a_stream():
    run("run m.onnx --save-inputs /dev/null --save-outputs /dev/null")
    flags = ["--exportOutput=/dev/stdout", "--exportLayerInfo=/dev/stdout"]
    with open("log", "w") as log:
        subprocess.run([TINFORGE, *TRTEXEC.split(), *flags], stdout=log, check=True)
    text = Path("log").read_text()
    assert all(part in text for part in ["&&&& RUNNING", '"Layers"', '"values"', "&&&& PASSED"])


@pytest.mark.parametrize("dialect", ["", "polygraphy"])
def test_a_log_on_a_full_disk_is_an_error(dialect):
    result = run(f"{dialect} run m.onnx --trt --log-file /dev/full", code=1)
    assert "cannot write '/dev/full': No space left on device" in result.stderr
    assert "PASSED" not in result.stdout


@pytest.mark.parametrize(
    "command", ["run m.onnx", "polygraphy run m.onnx --trt", "surgeon prepare m.onnx", "trtexec -h"]
)
def test_a_full_standard_output_is_an_error(command):
    with open("/dev/full", "w") as full:
        result = subprocess.run([TINFORGE, *command.split()], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"cannot write" in result.stderr
