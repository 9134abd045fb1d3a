import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from attention_models import inputs_of, save_attention, shard
from harness import ROOT, TINFORGE, failure, outputs, random_floats, save_model, tinforge
from ranks import MPIRUN, mpirun, run_models

pytestmark = pytest.mark.skipif(MPIRUN is None, reason="no mpirun")
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "avg": np.mean}
TYPE_NAMES = {"float32": "float", "float64": "double"}


def collective(operation, attributes="", dtype="float32", path=None):
    path = path or f"model{len(list(Path().glob('*.onnx')))}.onnx"
    kind = TYPE_NAMES.get(dtype, dtype)
    node = f'DistCollective<collective_operation="{operation}"{attributes}>'
    return save_model(f"g ({kind}[n,m] x) => ({kind}[?,m] y) {{ y = {node}(x) }}", path)


def test_each_collective_gives_numpys_result():
    x = np.random.default_rng(0).integers(-3, 4, (4, 8, 3))
    cases = []

    def expect(by_rank, operation, attributes="", dtype="float32", given=x):
        model = collective(operation, attributes, dtype)
        inputs = [{"x": one.astype(dtype)} for one in given]
        cases.append((model, inputs, [np.asarray(one).astype(dtype) for one in by_rank]))

    for name, reduce in REDUCTIONS.items():
        expect([reduce(x, 0)] * 4, "all_reduce", f', reduce_op="{name}"')
        expect(np.split(reduce(x, 0), 4), "reduce_scatter", f', reduce_op="{name.upper()}"')
    for dtype in ("float16", "float64", "int8", "int32", "int64", "uint8", "uint32", "bool"):
        expect([x.astype(dtype).max(0)] * 4, "all_reduce", ', reduce_op="max"', dtype)
        expect([np.concatenate(x)] * 4, "all_gather", dtype=dtype)
    expect([x.astype("uint64").max(0)] * 4, "all_reduce", ', reduce_op="max"', "uint64")
    expect([x[2]] * 4, "broadcast", ", root=2")
    pairs = [x[0] + x[1]] * 2 + [x[2] + x[3]] * 2
    expect(pairs, "all_reduce", ', reduce_op="sum", group_size=2')
    groups = ", groups=[2,0,1,3], group_size=2"
    expect([np.concatenate([x[2], x[0]]), np.concatenate([x[1], x[3]])] * 2, "all_gather", groups)
    expect([x[0], x[3]] * 2, "broadcast", groups + ", root=1")
    unlike = [x[0], x[1], x[2, :4], x[3, :4]]
    expect([x[0], x[0], x[2, :4], x[2, :4]], "broadcast", ", group_size=2", given=unlike)

    found = run_models(4, [case[:2] for case in cases])
    for (model, _, wanted), results in zip(cases, found, strict=True):
        for result, array in zip(results, wanted, strict=True):
            assert isinstance(result, dict), f"{model}: {result}"
            np.testing.assert_array_equal(result["y"], array, model, strict=True)


def test_unlike_shapes_fail_one_run_and_unlike_steps_all_later_ones():
    x = random_floats(4, 6)
    gather = collective("all_gather")
    shapes, fine, wrong_count = run_models(
        2,
        [
            (gather, [{"x": x}, {"x": x.reshape(6, 4)}]),
            (gather, [{"x": x}] * 2),
            (collective("all_gather", ", group_size=4"), [{"x": x}] * 2),
        ],
    )
    assert all("unlike shapes" in one and "[4,6]" in one and "[6,4]" in one for one in shapes)
    assert all(one["y"].shape == (8, 6) for one in fine)
    assert all("needs 4 ranks, but has 2" in one for one in wrong_count)
    other = [":", "-n", 1, TINFORGE, "run", collective("broadcast")]
    assert "out of step" in mpirun(1, TINFORGE, "run", gather, *other, fails=True).stderr


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("", "os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("", "raise ValueError('its own fault')", "its own fault"),
        ("", "sys.exit(0)", "rank 1 has ended, but rank 0 needs it"),
        ("", "time.sleep(200)", "rank 0 has waited 2 s"),
        ("sys.exit(0)", "", ""),
    ],
)
def test_a_rank_that_drops_out_ends_the_job(before, after, message):
    script = f"""
import os, signal, sys, time, numpy, tinforge
is_second = os.environ["OMPI_COMM_WORLD_RANK"] == "1"
if is_second: {before or "pass"}
engine = tinforge.open_engine("{collective("all_gather")}")
for run in range(2):
    engine.run({{"x": numpy.ones((2, 2), "float32")}})
    if is_second: {after or "pass"}
"""
    env = {"TINFORGE_RANK_TIMEOUT": "2"} if before or "sleep" in after else {}
    result = mpirun(2, sys.executable, "-c", script, fails=True, env=env)
    assert message in result.stdout + result.stderr


def test_a_bad_index_on_one_rank_fails_the_run_on_all():
    text = """g (int64[n] ids) => (float[n,3] y) {
        own = DistCollective<collective_operation="reduce_scatter", reduce_op="max">(ids)
        [lookup] rows = Gather(table, own)
        y = DistCollective<collective_operation="all_gather">(rows) }"""
    table = random_floats(4, 3)
    model = save_model(text, weights={"table": table})
    bad, good = run_models(2, [(model, [{"ids": np.array([1, n])}] * 2) for n in (9, 2)])
    assert all("out of range in node 'lookup'" in error for error in bad)
    assert all((result["y"] == table[1:3]).all() for result in good)


def test_unlike_inputs_of_a_sharded_model_bring_a_warning():
    run = [TINFORGE, "run", shard(save_attention("fixed"))[0], "--device", "cpu", "--seed"]
    assert "unlike values of input 'x'" in mpirun(1, *run, 1, ":", "-n", 1, *run, 2).stderr
    assert "unlike" not in mpirun(2, *run, 1).stderr


def test_a_second_thread_is_refused():
    script = f"""
import concurrent.futures, numpy, tinforge
engine = tinforge.open_engine("{collective("all_gather")}")
inputs = {{"x": numpy.ones((2, 2), "float32")}}
engine.run(inputs)
print(concurrent.futures.ThreadPoolExecutor().submit(engine.run, inputs).exception())
"""
    assert mpirun(2, sys.executable, "-c", script).stdout.count("from one thread") == 2


def test_ranks_share_a_build_that_is_keyed_by_their_number():
    path, _ = shard(save_attention("padded"))
    np.savez("inputs.npz", **inputs_of())
    flags = ["--load-inputs", "inputs.npz", "--threads", 1, "--fp16"]

    def statuses(count):
        # With a command line of its own, each rank prints.
        line = 'exec "$0" "$@" -o rank$OMPI_COMM_WORLD_RANK.engine > $OMPI_COMM_WORLD_RANK.json'
        mpirun(count, "sh", "-c", line, TINFORGE, "build", path, "--json", *flags)
        return sorted(json.loads(Path(f"{i}.json").read_text())["cache"] for i in range(count))

    assert statuses(4) == ["hit", "hit", "hit", "miss"]
    assert statuses(2) == ["hit", "miss"]
    result = mpirun(4, TINFORGE, "run", "rank1.engine", *flags, "--save-outputs", "found.npz")
    assert "built for 2 ranks, not 4" in result.stderr
    wanted = outputs("padded.onnx", inputs_of())["y"]
    np.testing.assert_allclose(np.load("found.npz")["y"], wanted, atol=0.05)


def test_one_rank_calibrates_while_another_has_its_engine():
    path, _ = shard(save_attention("scaled"))
    np.savez("inputs.npz", **inputs_of())
    run = [TINFORGE, "run", path, "--load-inputs", "inputs.npz", "--int8", "--max-error", 0.5]
    mpirun(2, *run, "--calibration-cache", "sharded.txt")
    mpirun(1, *run, "--save-outputs", "a.npz", ":", "-n", 1, *run, "--no-cache")
    wanted = outputs("scaled.onnx", inputs_of(), "--int8", "--calibration-cache", "plain.txt")["y"]
    np.testing.assert_allclose(np.load("a.npz")["y"], wanted, atol=0.1)
    scales = [
        sorted(line.split()[-1] for line in Path(name).read_text().splitlines())
        for name in ("sharded.txt", "plain.txt")
    ]
    assert scales[0] == scales[1]


def test_the_guard_says_when_it_cannot_stand_for_all_ranks():
    model = collective("all_reduce", ', reduce_op="sum", group_size=2')
    assert "the guard cannot check" in tinforge("build", model, "--fp16").stderr
    assert "one rank alone" in tinforge("build", model, "--fp16", "--max-error", 1, code=1).stderr


def test_timed_loops_end_together_and_the_first_rank_reports():
    path, _ = shard(save_attention("fixed"))
    result = mpirun(2, TINFORGE, "bench", path, "--duration", 0.1, "--profile", "--json")
    assert json.loads(result.stdout)["latency_ms"]["median"] > 0
    line = [TINFORGE, "trtexec", f"--onnx={path}", "--duration=0"]
    mpirun(1, *line, "--warmUp=50", ":", "-n", 1, *line, "--warmUp=0", "--iterations=33")


def test_tune_refuses_to_run_on_ranks():
    result = mpirun(2, TINFORGE, "tune", collective("all_gather"), fails=True)
    assert "cannot take part in collectives" in result.stderr


def test_only_the_first_rank_writes_a_file_that_all_name():
    x = random_floats(4, 3)
    np.savez("inputs.npz", x=x)
    model = collective("reduce_scatter", ', reduce_op="max"')
    mpirun(4, TINFORGE, "run", model, "--load-inputs", "inputs.npz", "--save-outputs=found.npz")
    np.testing.assert_array_equal(np.load("found.npz")["y"], x[:1])


def test_ranks_divide_the_cores():
    if os.environ["TINFORGE_DEVICE"] != "cpu":
        pytest.skip("it reads the CPU's cache key")
    model = collective("all_gather")
    mpirun(2, TINFORGE, "build", model)
    threads = max(1, len(os.sched_getaffinity(0)) // 2)
    mpirun(2, TINFORGE, "build", model, "--threads", threads, "--never-build")


def test_without_mpirun_no_library_is_needed():
    model, x = collective("all_reduce", ', reduce_op="sum"'), random_floats(2, 3)
    missing = {"TINFORGE_MPI_LIBRARY": "absent.so"}
    np.testing.assert_array_equal(outputs(model, {"x": x}, env=missing)["y"], x)
    result = mpirun(2, TINFORGE, "run", model, env=missing, fails=True)
    assert "libmpi.so.40 cannot be loaded" in result.stderr
    assert "only Open MPI's mpirun" in failure("build", model, env={"PMI_SIZE": "2"})


@pytest.mark.parametrize(
    ("operation", "attributes", "reason"),
    [
        ("all_to_all", "", "not one of all_gather, reduce_scatter, all_reduce, broadcast"),
        ("all_reduce", "", "needs the attribute 'reduce_op'"),
        ("all_reduce", ', reduce_op="none"', "not one of sum"),
        ("all_gather", ", axis=1", "attribute 'axis'"),
        ("all_gather", ", groups=[0,0]", "each rank from 0 up once"),
        ("all_gather", ", groups=[0,1,2], group_size=2", "do not form groups of 2"),
        ("all_gather", ", group_size=1000000", "the most ranks"),
        ("broadcast", ", root=2, group_size=2", "its root is 2"),
    ],
)
def test_bad_attributes_are_named(operation, attributes, reason):
    assert reason in failure("build", collective(operation, attributes))


@pytest.mark.parametrize("fault", ["", "missing", "refuses"])
def test_a_pretend_gpu_uses_nccl_or_else_mpi(fault):
    compiler = shutil.which("x86_64-conda-linux-gnu-gcc") or shutil.which("cc")
    prefix = Path(MPIRUN).resolve().parent.parent
    if compiler is None or not (prefix / "include/mpi.h").exists():
        pytest.skip("no C compiler, or no mpi.h")
    library = Path("fake_nccl.so").resolve()
    if fault != "missing":
        source = Path(__file__).with_name("fake_nccl.c")
        flags = ["-shared", "-fPIC", f"-I{prefix}/include"]
        subprocess.run([compiler, *flags, source, "-o", library], check=True)
    env = {"TINFORGE_NCCL_LIBRARY": str(library), "FAKE_NCCL_FAULT": fault, "GTEST_COLOR": "no"}
    result = mpirun(2, ROOT / "build/bin/tinforge_tests", "--gtest_filter=PretendGpu.*", env=env)
    assert result.stdout.count("[  PASSED  ] 1 test") == 2
    assert result.stdout.count("fake NCCL ran") == (0 if fault else 8)
    assert result.stderr.count("through the host and MPI") == (2 if fault else 0)


@pytest.mark.skipif(not os.environ.get("TINFORGE_DEVICE", "").startswith("cuda"), reason="no GPU")
def test_nccl_runs_on_as_many_gpus_as_there_are():
    gpus = subprocess.check_output(["nvidia-smi", "-L"], text=True).count("GPU ")
    path, _ = shard(save_attention("padded"))
    wanted = outputs("padded.onnx", inputs_of())["y"]
    files = ["--load-inputs", "inputs.npz", "--save-outputs", "found.npz"]
    result = mpirun(max(n for n in (1, 2, 4) if n <= gpus), TINFORGE, "run", path, *files)
    assert "through the host and MPI" not in result.stderr
    np.testing.assert_allclose(np.load("found.npz")["y"], wanted, rtol=1e-4, atol=1e-4)
