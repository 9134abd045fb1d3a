"""The ways in which engine caches are known to fail, tried through the command."""

import errno
import fcntl
import json
import os
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import (
    ROOT,
    TINFORGE,
    assert_dense,
    dense_model,
    failure,
    outputs,
    random_floats,
    report,
    save_model,
    tinforge,
)

import tinforge as api

CACHE = Path("cache")


def build(*arguments, model="model.onnx", **options):
    return report("build", model, *arguments, **options)


def status(*arguments, **options):
    return build(*arguments, **options)["cache"]


def entries():
    return [Path(entry["model"]).name for entry in report("cache", "list")["entries"]]


def disk_bytes():
    return sum(path.stat().st_size for path in CACHE.iterdir())


def add_model(amount, path="model.onnx", shape="1"):
    text = f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Add(x, k) }}"
    return save_model(text, path, {"k": np.float32([amount])})


def test_models_alike_but_for_a_weight_do_not_share_an_entry():
    for amount in [1, 2, 1]:
        add_model(amount)
        assert outputs("model.onnx", {"x": np.float32([0])})["y"] == [amount]
    assert len(entries()) == 2


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--input-shapes", "x:4x64"], "shapes"),
        (["--max-shapes", "x:4x64"], "shapes"),
        (["--tf32"], "tf32 ('false', not 'true')"),
        (["--fp16"], "precision ('fp32', not 'fp16')"),
        (["--optimization-level", 0], "optimization_level"),
        (["--device", "reference"], "device"),
    ],
)
def test_miss_says_what_differs(flags, difference):
    dense_model()
    assert build()["cache_reason"] == "no entry is of this model"
    found = build(*flags)
    assert found["cache"] == "miss"
    assert found["cache_reason"].startswith(f"the nearest entry differs in {difference}")
    assert status() == status(*flags) == "hit"


def test_other_threads_or_instruction_set_miss():
    dense_model()
    one = ["--device", "cpu", "--threads", 1]
    assert status(*one) == "miss"
    assert status("--device", "cpu", "--threads", 2) == "miss"
    assert status(*one, env={"ONEDNN_MAX_CPU_ISA": "SSE41"}) == "miss"
    assert status(*one) == "hit"


def test_static_shape_or_graph_body_misses():
    add_model(1)
    build()
    add_model(1, shape="2")
    assert build()["cache_reason"] == "the nearest entry differs in graph"


def test_weight_edited_in_place_with_its_mtime_restored_is_seen_and_times_nothing():
    weight = dense_model(width=512, external="weights.bin")
    time.sleep(0.1)  # A file that has only just changed is not remembered.
    build()
    assert status() == "hit"
    assert len(list(CACHE.glob("digest-*"))) == 1
    before = os.stat("weights.bin")
    with open("weights.bin", "r+b") as file:
        file.write(struct.pack("f", 100))
    os.utime("weights.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    found = build()
    assert found["cache_reason"] == "the nearest entry differs in weights"
    assert found["timed_layers"] == 0
    weight[0, 0] = 100
    assert_dense("model.onnx", weight)


def test_key_does_not_depend_on_folder_or_flag_order():
    text = "g (float[n] a, float[m] b) => (float[k] y) { y = Concat<axis=0>(a, b) }"
    save_model(text, "one/model.onnx")
    shutil.copytree("one", "two")
    build("--input-shapes", "a:1", "b:2", model="one/model.onnx")
    shutil.move(CACHE, "moved")
    assert (
        status("--cache-dir", "moved", "--input-shapes", "b:2", "a:1", model="two/model.onnx")
        == "hit"
    )


def test_sigkill_at_any_moment_never_breaks_the_next_open():
    weight = dense_model()
    add_model(1, "finished.onnx")
    build(model="finished.onnx")
    command = [TINFORGE, "build", "model.onnx", "--force-rebuild"]
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    duration = time.perf_counter() - start
    moments = random.Random(0)
    for _ in range(50):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            time.sleep(moments.uniform(0, duration))
            process.send_signal(signal.SIGKILL)
        assert tinforge("build", "model.onnx").stderr == ""
    assert_dense("model.onnx", weight)
    assert status(model="finished.onnx") == "hit"
    assert all(path.suffix == ".tinforge" for path in CACHE.iterdir())


def test_waiter_takes_over_from_a_holder_that_dies():
    dense_model()
    build()
    [entry] = CACHE.glob("engine-*")
    entry.unlink()
    Path(f"{entry}.tmp-00ff").write_text("left by a crash")
    with ThreadPoolExecutor(1) as pool:
        with open(f"{entry}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            waiter = pool.submit(status)
            time.sleep(0.5)
            assert not waiter.done()
        assert waiter.result() == "miss"
    assert list(CACHE.glob("engine-*")) == [entry]


def test_sixteen_cold_openers_cause_one_build():
    dense_model(width=256)
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda _: tinforge("build", "model.onnx", "--json"), range(16)))
    assert sorted(json.loads(one.stdout)["cache"] for one in results) == ["hit"] * 15 + ["miss"]
    assert all(one.stderr == "" for one in results)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]),
        lambda whole: whole[:40] + b"\xff" * 16 + whole[56:],
    ],
)
def test_damaged_files_are_rebuilt_with_one_warning(damage):
    weight = dense_model()
    build()
    for path in CACHE.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert len(report("cache", "verify", code=1)["damaged"]) == len(list(CACHE.iterdir()))
    result = tinforge("build", "model.onnx")
    assert result.stderr.count("warning") == 1 and "damaged" in result.stdout
    assert status() == "hit"
    tinforge("cache", "verify")
    assert_dense("model.onnx", weight)


@pytest.fixture(scope="module")
def faulty_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("faulty") / "faulty_disk.so"
    compiler = shutil.which("x86_64-conda-linux-gnu-gcc") or shutil.which("cc")
    if compiler is None:
        pytest.skip("no C compiler")
    source = Path(__file__).with_name("faulty_disk.c")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return str(library)


@pytest.mark.parametrize("code", ["ESTALE", "EBUSY", "ENOENT", "EACCES"])
def test_failing_disk_still_gives_an_engine(faulty_disk, code):
    weight = dense_model()
    assert_dense("model.onnx", weight)
    env = {"LD_PRELOAD": faulty_disk, "FAULT": str(getattr(errno, code)), "FAULTY_OPENS": "all"}
    assert tinforge("build", "model.onnx", env=env).stderr.count("warning") == 1
    assert_dense("model.onnx", weight, env=env)


def test_read_only_cache_hits_and_runs_misses(faulty_disk):
    weight = dense_model()
    build()
    before = sorted(CACHE.iterdir())
    env = {"LD_PRELOAD": faulty_disk, "FAULT": str(errno.EROFS), "FAULTY_OPENS": "writes"}
    assert tinforge("build", "model.onnx", "--never-build", env=env).stderr == ""
    assert status(env=env) == "hit"
    assert tinforge("build", "model.onnx", "--tf32", env=env).stderr.count("warning") == 1
    assert_dense("model.onnx", weight, env=env)
    assert sorted(CACHE.iterdir()) == before


def test_full_or_impossible_cache_still_runs_the_model():
    dense_model()

    def allow_no_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    full = tinforge("run", "model.onnx", preexec_fn=allow_no_bytes)
    impossible = tinforge("run", "model.onnx", "--cache-dir", "model.onnx/cache")
    assert full.stderr.count("warning") == impossible.stderr.count("warning") == 1
    assert full.stdout == impossible.stdout == tinforge("run", "model.onnx").stdout


@pytest.mark.parametrize(("policy", "survivor"), [("lru", "0.onnx"), ("fifo", "1.onnx")])
def test_cap_is_a_real_bound_and_the_policy_picks_who_stays(policy, survivor):
    for index in range(2):
        build(model=add_model(index, f"{index}.onnx"))
    for memo in CACHE.glob("memo-*"):
        memo.unlink()
    assert status(model="0.onnx") == "hit"
    build(model=add_model(2, "2.onnx"))
    cap = disk_bytes() - 1
    [newest, *_] = report("cache", "list")["entries"]
    os.remove(newest["file"])
    env = {"TINFORGE_CACHE_POLICY": policy, "TINFORGE_CACHE_MAX_SIZE": str(cap)}
    build(model="2.onnx", env=env | {"TINFORGE_CACHE_CLEANING_FACTOR": "0.01"})
    assert entries() == ["2.onnx", survivor]
    assert report("cache", "list")["total_size_bytes"] == disk_bytes() <= cap


def fill_cache(count, size=1000):
    CACHE.mkdir(exist_ok=True)
    paths = [CACHE / f"memo-{random.getrandbits(128):032x}.tinforge" for _ in range(count)]
    for path in paths:
        path.write_bytes(bytes(size))
    return paths


def test_a_large_cache_is_listed_only_now_and_then():
    dense_model()
    fill_cache(160)
    build()
    # Only a listing finds the lock of a process that has died.
    debris = CACHE / f"engine-{0:032x}.tinforge.lock"
    debris.touch()
    assert "differs in name" in opened_as("first").reason
    assert debris.exists()
    for name in range(20):
        opened_as(str(name))
    assert not debris.exists()
    tinforge("cache", "clear")
    assert not list(CACHE.iterdir())


def opened_as(name, **options):
    return api.open_engine("model.onnx", name=name, **options).cache_report


@pytest.mark.parametrize("log", [None, b"", b"\xff" * 24, b"\xff" * 64, b"\xff" * 65])
def test_the_cap_of_a_large_cache_holds_whatever_its_log_says(log):
    def used():
        return sum(path.stat().st_size for path in CACHE.glob("*-*"))

    dense_model()
    fill_cache(800, size=100)
    build()
    cap = used() + 2000
    if log is not None:
        (CACHE / "usage.tinforge").write_bytes(log)
    for name in range(10):
        assert opened_as(str(name), cache_max_bytes=cap).status == "miss"
        assert used() <= cap


def test_cap_holds_above_two_gibibytes():
    CACHE.mkdir()
    for index in range(3):
        with open(CACHE / f"memo-{index:032x}.tinforge", "wb") as sparse:
            sparse.truncate(2**31)
    build(model=add_model(1), env={"TINFORGE_CACHE_MAX_SIZE": "5GiB"})
    assert 2**32 < disk_bytes() <= 5 * 2**30


@pytest.mark.parametrize(
    "setting", [{"POLICY": "never"}, {"POLICY": "version"}, {"CLEANING_FACTOR": "0"}]
)
def test_settings_that_ignore_the_cap(setting):
    env = {f"TINFORGE_CACHE_{key}": value for key, value in (setting | {"MAX_SIZE": "1"}).items()}
    build(model=add_model(1), env=env)
    assert entries() == ["model.onnx"]


def test_unknown_setting_is_an_error():
    message = failure("build", add_model(1), env={"TINFORGE_CACHE_POLICY": "oldest"})
    assert "TINFORGE_CACHE_POLICY: 'oldest' is not one of never, version, lru, fifo" in message


def test_clearing_removes_pytorchs_exports_and_no_other_file():
    Path("cache/torch").mkdir(parents=True)
    for name in ("export-0123.zip", "notes.zip"):
        Path("cache/torch", name).write_text("text")
    tinforge("cache", "clear")
    assert [path.name for path in Path("cache/torch").iterdir()] == ["notes.zip"]


def test_clearing_during_builds_harms_none():
    dense_model()
    with ThreadPoolExecutor(3) as pool:
        jobs = [
            pool.submit(tinforge, *words)
            for words in [("run", "model.onnx"), ("cache", "clear")] * 12
        ]
    runs = [job.result() for job in jobs[::2]]
    assert all(run.stderr == "" and "float32[1,64]" in run.stdout for run in runs)
    assert all(job.result().stderr == "" for job in jobs[1::2])


def test_off_and_never_build():
    dense_model()
    assert status("--no-cache") == status(env={"TINFORGE_CACHE_MODE": "off"}) == "off"
    assert not CACHE.exists()
    assert "not in the cache" in failure("build", "model.onnx", "--never-build")
    build()
    assert status("--never-build") == "hit"


def test_failed_forced_rebuild_keeps_the_old_entry():
    dense_model()
    build()

    def allow_few_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert status("--force-rebuild", preexec_fn=allow_few_bytes) == "miss"
    assert status() == "hit"
    tinforge("cache", "verify")


def test_list_prune_and_clear_leave_other_files_alone():
    dense_model(width=128, external="weights.bin")
    build("--workspace-limit", "1GiB")
    [entry] = report("cache", "list")["entries"]
    assert entry["weight_paths"] == [os.path.abspath("weights.bin")]
    assert (entry["conditions"]["precision"], entry["workspace_limit"]) == ("fp32", 2**30)
    assert status() == "hit"
    assert "model.onnx" in tinforge("cache", "list").stdout
    foreign = [CACHE / name for name in ["notes.txt", "engine-1.tinforge", f"{'a' * 64}.engine"]]
    for path in foreign:
        path.write_text("mine")
    os.utime(entry["file"], (0, time.time() - 2 * 86400))
    assert report("cache", "prune", "--unused-for", 3)["removed"] == []
    assert report("cache", "prune", "--unused-for", 1.5, "--dry-run")["removed"] == [entry["file"]]
    size = report("cache", "list")["total_size_bytes"]
    assert report("cache", "prune", "--max-size", size - 1)["removed"] == [entry["file"]]
    tinforge("cache", "clear")
    assert sorted(CACHE.iterdir()) == sorted(foreign)


@pytest.mark.parametrize(
    "release", sorted((ROOT / "tests/fixtures").glob("[0-9]*")), ids=lambda p: p.name
)
def test_files_of_every_release_still_open(release):
    case = dict(np.load(release / "case.npz"))
    for engine in release.glob("*.engine"):
        found = outputs(engine, {"x": case["x"]})
        np.testing.assert_allclose(found["y"], case["y"], rtol=1e-4, atol=1e-4)
    assert len(list(release.glob("*.engine"))) >= 2
    narrow = outputs(release / "narrow.plan", {"x": case["x"]})
    np.testing.assert_allclose(narrow["y"], case["y"], atol=0.3)
    assert report("build", release / "narrow.plan", "--device", "cpu")["share_in_8_bits"] == 1
    model = shutil.copy(release / "model.onnx", ".")
    assert tinforge("build", model, "--load-timing-cache", release / "timings.cache").stderr == ""
    # The journal is read whole before it is held against this machine.
    journal = shutil.copy(release / "sweep.jsonl", ".")
    sweep = ["--routes", "fold_scales=[on|off]", "--journal", journal, "--continue"]
    assert "the device has changed" in failure("tune", model, *sweep, "--device", "reference")
    shutil.rmtree(CACHE, ignore_errors=True)
    shutil.copytree(release / "cache", CACHE)
    assert report("cache", "verify")["checked"] == len(list(CACHE.iterdir()))
    assert {entry["release"] for entry in report("cache", "list")["entries"]} == {release.name}
    dense_model()
    assert tinforge("build", "model.onnx").stderr == ""


def test_an_entry_that_needs_more_than_the_workspace_limit_is_built_again():
    weight = random_floats(32, 32, 3, 3)
    text = "g (float[1,32,64,64] x) => (float[1,32,62,62] y) { y = Conv(x, w) }"
    save_model(text, weights={"w": weight})
    # Untimed, this is Winograd's method, which needs more scratch memory than the direct one.
    flags = ["--device", "cpu", "--threads", 1, "--optimization-level", 0]
    assert status(*flags) == "miss"
    assert status(*flags, "--workspace-limit", "1GiB") == "hit"
    limited = build(*flags, "--workspace-limit", "64KiB")
    assert (limited["cache"], "workspace limit" in limited["cache_reason"]) == ("miss", True)
    assert status(*flags, "--workspace-limit", "64KiB") == "hit"
    assert [entry["workspace_limit"] for entry in report("cache", "list")["entries"]] == [65536]
    assert "the limit is 16" in failure("build", "model.onnx", *flags, "--workspace-limit", "16B")


def test_another_build_of_the_library_misses():
    library = TINFORGE.parent.parent / "lib/libtinforge.so"
    content = bytearray(library.read_bytes())
    content[re.search(rb"\x04\0\0\0.\0\0\0\x03\0\0\0GNU\0", content, re.DOTALL).end()] ^= 1
    Path("libtinforge.so").write_bytes(content)
    add_model(1)
    flags = ["--device", "cpu"]
    assert (status(*flags), status(*flags)) == ("miss", "hit")
    found = build(*flags, env={"LD_PRELOAD": str(Path("libtinforge.so").resolve())})
    assert (found["cache"], "tinforge" in found["cache_reason"]) == ("miss", True)
