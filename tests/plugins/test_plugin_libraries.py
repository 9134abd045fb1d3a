"""Loading libraries, and what the cache and engine files make of them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import failure, outputs, random_floats, report, save_model
from harness import tinforge as command
from plugin_tools import compile_library, fake_gpu, scale

import tinforge

X = {"x": np.float32([1, 2, 3])}


@pytest.fixture(autouse=True)
def model(isolated):
    save_model("g (float[3] x) => (float[3] y) { [mine] y = my.Scale(x) }")


def test_a_changed_library_misses_the_cache_and_a_moved_one_hits():
    build = ["build", "model.onnx", "--plugins"]
    assert report(*build, scale(2))["cache"] == "miss"
    assert report(*build, shutil.copy("libscale.so", "moved.so"), "libscale.so")["cache"] == "hit"
    assert "differs in plugins" in command(*build, scale(3)).stdout
    assert outputs("model.onnx", X, "--plugins", "libscale.so")["y"].tolist() == [3, 6, 9]


def test_one_process_runs_both_versions_of_a_library_that_is_written_over():
    other = Path(scale(3)).read_bytes()
    first = tinforge.open_engine("model.onnx", plugins=scale(2))
    Path("libscale.so").write_bytes(other)
    second = tinforge.open_engine("model.onnx", plugins=Path("libscale.so"))
    assert second.cache_report.status == "miss"
    assert first.run(X)["y"].tolist() == [2, 4, 6] and second.run(X)["y"].tolist() == [3, 6, 9]


def test_an_engine_file_loads_no_library_that_the_caller_did_not_name():
    Path("mark.c").write_text(
        '#include <stdio.h>\n__attribute__((constructor)) void mark(void) { fopen("loaded", "w"); }'
    )
    library = Path(scale(2, "mark.c")).resolve()
    command("build", "model.onnx", "--plugins", library, "-o", "model.engine")
    assert bytes(library.parent) not in Path("model.engine").read_bytes()
    Path("loaded").unlink()
    assert "'libscale.so', which must be named again" in failure("run", "model.engine")
    assert "Engine Input" in command("inspect", "model", "model.engine").stdout
    assert "Scale" in failure("run", "model.onnx")
    assert not Path("loaded").exists()
    assert outputs("model.engine", X, "--plugins", library)["y"].tolist() == [2, 4, 6]
    assert outputs("model.engine", X, "--plugins", scale(5))["y"].tolist() == [5, 10, 15]


def test_an_op_takes_the_place_of_an_operator_and_an_engine_warns_without_it():
    save_model("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    plugins = ["--plugins", scale(2, '-DNAME="Neg"')]
    command("build", "model.onnx", "-o", "model.engine", *plugins)
    assert outputs("model.engine", X, *plugins)["y"].tolist() == [2, 4, 6]
    assert outputs("model.onnx", X)["y"].tolist() == [-1, -2, -3]
    assert "now runs without it" in command("run", "model.engine").stderr


def test_a_library_finds_its_own_dependencies_beside_it():
    Path("factor.c").write_text("float factor_from_elsewhere(void) { return 4; }")
    compile_library("libfactor.so", "factor.c")
    library = scale("factor_from_elsewhere()", "-L.", "-lfactor", "-Wl,-rpath,$ORIGIN")
    assert outputs("model.onnx", X, "--plugins", library)["y"].tolist() == [4, 8, 12]
    Path("libfactor.so").unlink()
    assert "libfactor.so: cannot open" in failure("run", "model.onnx", "--plugins", library)


@pytest.mark.parametrize(
    "flag, message",
    [
        ("-DVERSION=99", "it is for version 99 of the plugin interface"),
        ("-Dtinforge_plugin=getCreators", "it has no function tinforge_plugin"),
        ('-DNAME="two words"', "an op's name is not one word"),
        ("-DSTATUS=factor_from_elsewhere()", "undefined symbol: factor_from_elsewhere"),
    ],
)
def test_an_incompatible_library_is_refused(flag, message):
    error = failure("run", "model.onnx", "--plugins", scale(2, flag))
    assert "cannot load plugin 'libscale.so'" in error and message in error


def test_a_missing_or_damaged_library_is_refused():
    assert "No such file" in failure("run", "model.onnx", "--plugins", "absent.so")
    whole = Path(scale(2)).read_bytes()
    for content, message in [
        (b"", "not a shared library"),
        (whole[:30], "cut short"),
        (whole[:5000], "cut short"),
        (whole[:18] + b"\xb7" + whole[19:], "not a shared library for x86-64"),
    ]:
        Path("bad.so").write_bytes(content)
        with pytest.raises(tinforge.FileError, match=rf"'bad\.so': .*{message}"):
            tinforge.open_engine("model.onnx", plugins="bad.so")


def test_two_libraries_may_not_share_an_op():
    error = failure("run", "model.onnx", "--plugins", scale(2), scale(3, target="other.so"))
    assert "'Scale' is in both 'libscale.so' and 'other.so'" in error


def test_a_status_alone_is_a_failure():
    error = failure("run", "model.onnx", "--plugins", scale(2, "-DSTATUS=7"))
    assert "'mine': the plugin op 'Scale' (plain) failed: status 7" in error


def test_a_gpu_runs_an_op_that_has_only_cpu_code_on_the_host():
    flags = ["--plugins", scale(2)]
    assert len(report("build", "model.onnx", *flags, env=fake_gpu())["host_layers"]) == 1
    assert outputs("model.onnx", X, *flags, env=fake_gpu())["y"].tolist() == [2, 4, 6]


def test_a_changed_library_is_calibrated_again():
    text = "g (float[4,16] x) => (float[4,16] y) { s = my.Scale(x) y = MatMul(s, w) }"
    weight, x = random_floats(16, 16), random_floats(4, 16, seed=1)
    save_model(text, weights={"w": weight})
    options = {"device": "cpu", "quantization": "int8", "calibration_data": [{"x": x}]}
    for factor in [1, 100]:
        found = tinforge.open_engine("model.onnx", plugins=scale(factor), **options).run({"x": x})
        np.testing.assert_allclose(found["y"] / factor, x @ weight, atol=0.2)
