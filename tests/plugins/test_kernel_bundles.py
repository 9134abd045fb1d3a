"""Compiling, verifying and launching kernels. The launches go to a stand-in for the driver."""

import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import failure, report, save_model, tinforge
from plugin_tools import SOURCES, compile_library, fake_gpu, take_launches

KERNEL = """#include "sum.cuh"
extern "C" __global__ void NAME(float* y, INTEGER n, float a, double b) { *y = sum(n, a, b); }
"""


def variant(function, pointer, integer, **more):
    constants = {"NAME": function, "INTEGER": "long long" if "64" in integer else "int"}
    signature = [pointer, integer, "fp32", "fp64"]
    entry = {"name": "probe", "source": "probe.cu", "function": function, "signature": signature}
    return entry | {"constants": constants} | more


VARIANTS = [
    variant("probe_any", "*fp32", "i32", threads=64),
    variant("probe_long", "*fp32", "i64", threads=32),
    variant("probe_wide", "*fp32:16", "i32:4", items_per_block=[8, 2], shared_bytes=60000),
]


def write_kernels(entries, folder=Path()):
    (folder / "probe.cu").write_text(KERNEL, encoding="utf-8-sig", newline="\r\n")
    (folder / "sum.cuh").write_text("#define sum(a, b, c) (a + b + c)\n")
    (folder / "kernels.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    return folder / "kernels.json"


def link(bundle, target="libprobe.so"):
    flags = ["-Wl,--gc-sections", "-s", "-xc", Path(bundle, "bundle.cpp")]
    return compile_library(target, SOURCES / "probe.c", *flags)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    flags = ["-o", folder / "bundle", "--architectures", "sm_86,120"]
    tinforge("plugin", "compile", write_kernels(VARIANTS, folder), *flags)
    link(folder / "bundle", folder / "libprobe.so")
    return folder


@pytest.fixture
def manifest(built):
    shutil.copytree(built, ".", dirs_exist_ok=True)
    return json.loads(Path("bundle/bundle.json").read_text())


def probe(offset=0, integer=4, items=(1, 1, 1), kind="float"):
    given = [offset, integer, *items]
    save_model(
        f"g ({kind}[64] x) => ({kind}[64] y) {{ [mine] y = my.Probe <given = {given}> (x) }}"
    )
    return ["run", "model.onnx", "--plugins", "libprobe.so"]


def make_wheel(*paths):
    with zipfile.ZipFile("mine.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("mine/web/bundle.json", "{}")
        for path in paths:
            wheel.write(path, f"mine/{path}")
    return "mine.whl"


def test_the_manifest_describes_each_cubin(manifest):
    assert [one["target_sm"] for one in manifest["entries"]] == [86, 120] * 3
    source = hashlib.sha256(Path("probe.cu").read_bytes()).hexdigest()
    for entry in manifest["entries"]:
        cubin = Path("bundle", entry["file"]).read_bytes()
        assert (entry["sha256"], entry["bytes"]) == (hashlib.sha256(cubin).hexdigest(), len(cubin))
        assert entry["source_sha256"] == source and entry["entry_symbol"].encode() in cubin
    assert entry["signature"] == ["*fp32", "i32", "fp32", "fp64"]
    assert entry["specialization"]["divisible_by"] == [16, 4, 1, 1]
    entries = json.dumps(manifest["entries"], sort_keys=True, separators=(",", ":"))
    assert manifest["bundle_sha256"] == hashlib.sha256(entries.encode()).hexdigest()


def test_a_bundle_a_library_and_a_wheel_verify_alike(manifest):
    for name in ["bundle/bundle.json", "bundle/bundle.cpp"]:
        Path(name).write_text(Path(name).read_text(), encoding="utf-8-sig", newline="\r\n")
    wheel = make_wheel("libprobe.so", *Path("bundle").rglob("*.*"))
    for path, count in [("bundle", 1), ("bundle/bundle.json", 1), ("libprobe.so", 1), (wheel, 2)]:
        found = report("plugin", "inspect", path, "--bundle", "bundle")["bundles"]
        assert list(found.values()) == [manifest] * count
    assert "*fp32:16, i32:4, fp32, fp64" in tinforge("plugin", "inspect", "libprobe.so").stdout


def test_inspecting_runs_no_code(manifest):
    Path("trap.c").write_text("__attribute__((constructor)) void trap(void) { __builtin_trap(); }")
    compile_library("trap.so", "trap.c", "-xc", "bundle/bundle.cpp")
    tinforge("plugin", "inspect", "trap.so")
    assert "no kernel bundle" in failure("plugin", "inspect", compile_library("bare.so", "trap.c"))
    assert "not a kernel bundle, a library or a wheel" in failure("plugin", "inspect", "trap.c")


def test_a_missing_damaged_or_misplaced_cubin_has_its_own_error(manifest):
    cubin = Path("bundle/cubins/sm86/probe-0.cubin")
    whole = cubin.read_bytes()
    cubin.write_bytes(whole[:-1] + b"!")
    assert "sm86/probe-0.cubin' is damaged" in failure("plugin", "inspect", "bundle")
    shutil.copy("bundle/cubins/sm120/probe-0.cubin", cubin)
    assert "is for sm_120, not sm_86" in failure("plugin", "inspect", "bundle")
    cubin.unlink()
    assert "sm86/probe-0.cubin' is missing" in failure("plugin", "inspect", "bundle")
    assert "is missing" in failure("plugin", "inspect", make_wheel(*Path("bundle").rglob("*.*")))

    library = Path("libprobe.so").read_bytes()
    Path("libprobe.so").write_bytes(library.replace(whole, whole[:-1] + b"!"))
    for command in [probe(), ["plugin", "inspect", "libprobe.so"]]:
        assert "sm86/probe-0.cubin' is damaged" in failure(*command)
    compile_library("libprobe.so", SOURCES / "probe.c")
    assert "the cubins of its kernel 'probe' are missing" in failure(*probe())


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"threads": 64', '"threads": 65', "its entries do not have its SHA-256"),
        ("cubins/sm86", "../sm86", "lies outside the bundle"),
        ('"schema_version": 1', '"schema_version": 2', "it is of version 2"),
    ],
)
def test_an_edited_manifest_is_refused(manifest, old, new, message):
    path = Path("bundle/bundle.json")
    path.write_text(path.read_text().replace(old, new))
    assert message in failure("plugin", "inspect", "bundle")


def test_a_new_bundle_replaces_the_old_and_no_longer_matches_its_library(manifest):
    source = Path("bundle/bundle.cpp").read_text()
    write_kernels(VARIANTS[:1])
    tinforge("plugin", "compile", "kernels.json", "-o", "bundle", "--architectures", 90)
    assert [str(one) for one in Path().rglob("*.cubin")] == ["bundle/cubins/sm90/probe-0.cubin"]
    assert "other kernels" in failure("plugin", "inspect", "libprobe.so", "--bundle", "bundle")
    wheel = make_wheel("libprobe.so", *Path("bundle").rglob("*.*"))
    assert "none of its libraries embeds" in failure("plugin", "inspect", wheel)
    Path("bundle/bundle.cpp").write_text(source)
    assert "does not embed the kernels" in failure("plugin", "inspect", "bundle")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"signature": ["*fp32", "i32", "fp32"]}, "has 4 parameters, and the signature 3"),
        ({"signature": ["*fp32", "i64:2", "fp32", "fp64"]}, "parameter 2 of the function is u32"),
        ({"signature": ["*fp32", "i32", "i32", "fp64"]}, "parameter 3 of the function is f32"),
        ({"signature": ["*fp32:12"]}, "a power of two"),
        ({"signature": ["float"]}, "'float' is not i32"),
        ({"function": "absent"}, "absent"),
        ({"constants": {"NAME": "probe_any"}}, "probe.cu(2): error"),
        ({"name": "../up"}, "letters, digits and underscores"),
        ({"threads": 2000}, "threads must be from 1 to 1024"),
        ({"thread": 32}, "kernel 2: 'thread' is not one of"),
        ({"source": "absent.cu"}, "absent.cu"),
        ({"signature": VARIANTS[1]["signature"]}, "the second would never run"),
    ],
)
def test_a_bad_kernel_is_named_and_nothing_is_written(change, message):
    write_kernels([VARIANTS[1], VARIANTS[0] | change])
    assert message in failure(
        "plugin", "compile", "kernels.json", "-o", "out", "--architectures", 80
    )
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "offset, integer, symbol, grid, threads, shared",
    [
        (32, -8, "probe_wide", [3, 3, 7], 128, 60000),
        (4, -8, "probe_any", [17, 5, 7], 64, 0),
        (32, 6, "probe_any", [17, 5, 7], 64, 0),
        (32, -(2**40), "probe_long", [17, 5, 7], 32, 0),
    ],
)
def test_the_most_specialised_variant_that_fits_gets_the_arguments(
    manifest, offset, integer, symbol, grid, threads, shared
):
    for architecture in [86, 120]:
        tinforge(*probe(offset, integer, (17, 5, 7)), env=fake_gpu(architecture))
        assert take_launches() == [
            {
                "symbol": symbol,
                "sm": architecture,
                "grid": grid,
                "block": [threads, 1, 1],
                "shared": shared,
                "captured": 0,
                "arguments": [offset, integer, float(np.float32(0.1)), 0.1],
            }
        ]


def test_a_launch_that_cannot_be_made_fails_even_if_the_plugin_ignores_that(manifest):
    env = fake_gpu(86)
    error = failure(*probe(kind="int32"), env=env)
    assert "'mine'" in error and "no variant of the kernel 'probe' takes (int32 at 0x" in error
    assert "0 to 131070 items along axis 1" in failure(*probe(items=(1, 10**6, 1)), env=env)
    error = failure(*probe(), env=env | {"FAKE_FAILURE": "1"})
    assert "the GPU failed while launching the plugin's kernel 'probe_wide'" in error
    tinforge(*probe(items=(5, 0, 1)), env=env)
    assert take_launches() == []


def test_a_device_that_the_plugin_lacks_is_named(manifest):
    error = failure(*probe(), env=fake_gpu(90))
    assert "'mine'" in error and "no cubin for sm_90, only for sm_86, sm_120" in error
    assert "no implementation for the CPU" in failure(*probe(), "--device", "cpu")
    write_kernels([VARIANTS[0] | {"shared_bytes": 200000}])
    tinforge("plugin", "compile", "kernels.json", "-o", "bundle", "--architectures", 86)
    link("bundle")
    assert "200000 bytes of shared memory" in failure(*probe(), env=fake_gpu(86))
