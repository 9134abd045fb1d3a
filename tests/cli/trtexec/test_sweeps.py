import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from dialect import QUICK, failure, layered_model, quick, read_json, refusal, run_raw, trtexec
from harness import TINFORGE, dense_model, random_floats, report, tinforge
from safetensors.numpy import save_file

THREE = "-fuse_epilogues=[on|off] -merge_products=[on|off] -fold_scales=[on|off]"
SWEEP = ["--onnx=model.onnx", "--tuningCacheFile=j.json", "--builderOptimizationLevel=0"]
SAVE_ALL = ["--saveEngine=best", "--saveAllEngines"]
CONTINUE = ["--continue", "--tuningCacheFile=j.json"]


@pytest.fixture(autouse=True)
def model(isolated):
    layered_model()


def journal(path="j.json"):
    header, *rows = map(json.loads, Path(path).read_text().splitlines())
    return header, rows


def rewrite(header, rows, tail="", path="j.json"):
    header.pop("best", None)
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in [header, *rows]) + tail)


def begun(log):
    return [int(number) for number in re.findall(r"&&&& TASK_BEGIN \[iter=(\d+)\]", log)]


def listed(*arguments):
    return re.findall(r"\[\d+\]:(.*)", trtexec("--onnx=absent", "--dryRun", *arguments).stdout)


def child_of(parent):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{parent}\n" in status.read_text(errors="replace"):
                return int(status.parent.name)
    return None


@contextmanager
def stuck_at(trial, *arguments):
    """Gives the sweep and the child of a trial, which cannot save its engine to a pipe unread."""
    Path(f"best.iter{trial}").unlink(missing_ok=True)
    os.mkfifo(f"best.iter{trial}")
    command = [TINFORGE, "trtexec", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
        try:
            assert any(f"TASK_BEGIN [iter={trial}]" in line for line in sweep.stdout)
            while not (child := child_of(sweep.pid)):
                assert sweep.poll() is None
                time.sleep(0.01)
            yield sweep, child
        finally:
            sweep.kill()
    os.unlink(f"best.iter{trial}")


def test_dry_runs_list_routes_in_trtexecs_order():
    expression = "--tuneBuildRoutes=-winograd=[off] -max_tactics=2 -libraries=[ prefer | avoid ]"
    route = "-winograd={} -max_tactics=2 -libraries={}".format
    assert listed(expression) == [
        route("on", "auto"),
        route("on", "prefer"),
        route("on", "avoid"),
        route("off", "auto"),
    ]
    assert listed(expression, "--tuningSearch=full") == [
        route("off", "prefer"),
        route("off", "avoid"),
    ]
    assert "mixed" in refusal("--onnx=absent", "--dryRun", expression, "--tuningSearch=mixed")
    assert not Path("best_config.json").exists()


def test_a_dry_run_of_very_many_routes_prints_as_it_goes():
    expression = " ".join(["-libraries=[auto|avoid|prefer]"] * 42)
    assert 3**42 > 10**20
    flags = ["--onnx=absent", "--dryRun", "--tuningSearch=full", f"--tuneBuildRoutes={expression}"]
    with subprocess.Popen([TINFORGE, "trtexec", *flags], stdout=subprocess.PIPE, text=True) as run:
        sixth = next(line for line in run.stdout if "[5]:" in line)
        run.kill()
    assert sixth.endswith("-libraries=auto -libraries=avoid -libraries=prefer\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_route_file_reads_the_same_however_it_was_saved(encoding):
    text = "\r\n\r\n" + THREE.replace(" ", " \r\n\t\r\n") + "\r\n"
    Path("routes.txt").write_bytes(text.encode(encoding))
    assert listed("--tuneBuildRouteFile=routes.txt") == listed(f"--tuneBuildRoutes={THREE}")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("-nothing=[on]", "no knob 'nothing'"),
        ("-winograd=[on|maybe]", "not 'maybe'"),
        ("-winograd=[on|on]", "twice"),
        ("-winograd=[ ]", "empty"),
        ("-winograd=[on|...]", "'...'"),
        ("-winograd=[on|off]x", "outside the brackets"),
        ("-winograd=[on|off", "no ']'"),
        ("-max_tactics=[1|2]", "unbounded"),
    ],
)
def test_a_wrong_expression_names_its_fault(expression, message):
    assert message in failure("--onnx=model.onnx", f"--tuneBuildRoutes={expression}")


def test_a_sweep_of_every_knob_skips_equal_engines_and_stays_accurate():
    knobs = json.loads(trtexec("--helpBuildRoute").stdout)["tuner_options"]
    assert json.loads(trtexec("--helpBuildRoute=-winograd").stdout)["tuner_options"][0] in knobs
    expression = " ".join(k["allowed_values"] for k in knobs if "[" in k["allowed_values"])
    flags = [f"--tuneBuildRoutes={expression}", "--exportTimes=t.json"]
    log = quick(*SWEEP, *SAVE_ALL, *flags).stdout
    header, rows = journal()
    assert f"Tuning summary: {len(rows)} / {len(rows)} iterations succeeded." in log
    assert log.count("&&&& PASSED") == log.count("=== Performance summary ===") == 1
    assert [row["iter"] for row in rows] == begun(log) == list(range(len(rows)))
    assert all(row["accuracy_loss"]["y"] < 1e-2 for row in rows)
    assert len({row["engine"] for row in rows}) >= 5
    [idle] = [row for row in rows if "-fuse_attention=off" in row["build_route"]]
    assert idle["same_as"] == 0 and idle["gpu_time"] == rows[0]["gpu_time"]
    best = header["best"]
    assert f"Best iteration: {best['build_route']} (gpu_time_ms=" in log
    assert Path("best").read_bytes() == Path(f"best.iter{best['iter']}").read_bytes()
    assert len(read_json("t.json")) == 10 and not Path("j.json.timings").exists()

    Path("best").unlink()
    assert begun(trtexec(*CONTINUE).stdout) == []
    assert Path("best").read_bytes() == Path(f"best.iter{best['iter']}").read_bytes()


def test_a_killed_sweep_goes_on_from_a_torn_line_and_another_folder():
    flags = [*QUICK, *SWEEP, *SAVE_ALL, f"--tuneBuildRoutes={THREE}", "--tuningSearch=full"]
    with stuck_at(3, *flags):
        assert "another sweep" in trtexec(*CONTINUE, code=1).stderr
    header, rows = journal()
    rewrite(header, rows[:2], tail=json.dumps(rows[2])[:40])
    Path("elsewhere").mkdir()
    log = trtexec("--continue", "--tuningCacheFile=../j.json", cwd="elsewhere").stdout
    assert begun(log) == [2, 3, 4, 5, 6, 7] and "8 / 8 iterations succeeded" in log
    after = journal()[1]
    assert after[:2] == rows[:2] and len({row["build_route"] for row in after}) == 8
    assert Path("best").exists() and list(Path("elsewhere").iterdir()) == []


def test_a_mixed_search_killed_in_its_second_phase_chooses_among_all_trials():
    quick(*SWEEP, *SAVE_ALL, f"--tuneBuildRoutes={THREE}", "--tuningSearch=mixed")
    header, rows = journal()
    # Every knob seems to gain, and one by far more than any later trial can.
    for row, milliseconds in zip(rows, [1e6, 1e5, 1e-9, 1e5], strict=False):
        row |= {"gpu_time": milliseconds, "engine": ""}
    rewrite(header, rows[:4])
    with stuck_at(5, *CONTINUE):
        pass
    header, rows = journal()
    rows[0] |= {"crash": True, "gpu_time": None}
    rewrite(header, rows)
    log = trtexec(*CONTINUE).stdout
    assert begun(log) == [5, 6, 7] and "7 / 8 iterations succeeded" in log
    header, rows = journal()
    assert len({row["build_route"] for row in rows}) == 8 and header["best"]["iter"] == 2
    assert Path("best").read_bytes() == Path("best.iter2").read_bytes()


def test_a_fast_search_joins_gains_and_a_claimed_gain_must_be_shown_again():
    expression = "--tuneBuildRoutes=-recover_gelu=[on|off] -fuse_attention=[on|off]"
    quick(*SWEEP, expression, "--iterations=1")
    header, rows = journal()
    assert len(rows) == 3 and header["best"]["iter"] == 0
    rows[1]["gpu_time"] = rows[2]["gpu_time"] = rows[0]["gpu_time"] / 2
    rewrite(header, rows)
    assert "The default route is kept" in trtexec(*CONTINUE).stdout
    assert journal()[1][3]["build_route"] == "-recover_gelu=off -fuse_attention=off"


def test_a_time_limit_saves_the_best_so_far_and_a_changed_model_or_device_is_refused():
    flags = [f"--tuneBuildRoutes={THREE}", "--tuningTimeOut=0", "--saveEngine=best"]
    assert begun(quick(*SWEEP, *flags).stdout) == [0] and Path("best").exists()
    before = Path("j.json").read_bytes()
    other_device = {"TINFORGE_DEVICE": "reference"}
    assert "the device has changed" in trtexec(*CONTINUE, env=other_device, code=1).stderr
    layered_model(seed=1)
    assert "the model has changed" in trtexec(*CONTINUE, code=1).stderr
    assert Path("j.json").read_bytes() == before
    layered_model()
    assert begun(trtexec(*CONTINUE).stdout) == [1]


def test_a_crash_costs_one_trial():
    flags = [*QUICK, *SWEEP, *SAVE_ALL, "--tuneBuildRoutes=-fold_scales=[on|off]"]
    with stuck_at(0, *flags) as (sweep, child):
        os.kill(child, signal.SIGSEGV)
        assert "TASK_ABORT [iter=0]" in sweep.stdout.read() and sweep.wait() == 0
    header, rows = journal()
    assert rows[0]["crash"] and rows[0]["gpu_time"] is None and "signal" in rows[0]["error_message"]
    assert header["best"]["iter"] == 1


def test_a_hang_costs_one_trial():
    os.mkfifo("best.iter0")
    quick(*SWEEP, *SAVE_ALL, "--tuneBuildRoutes=-fold_scales=[on|off]", "--tuningTrialTimeOut=4")
    header, rows = journal()
    assert "time limit" in rows[0]["error_message"] and header["best"]["iter"] == 1


def test_an_inaccurate_trial_never_wins():
    exact = ["--builderOptimizationLevel=0", "--setBuildRoute=-fold_scales=off"]
    run_raw(
        {"x": random_floats(1, 16, 16, 16)}, "--onnx=model.onnx", *exact, "--dumpRawBindingsToFile"
    )
    check = ["--loadInputs=x:x.bin", "--loadRefOutputs=y:y.output.1.16.16.32.fp32.raw"]
    check += ["--accuracyAlgorithm=lInf", "--accuracyThreshold=1e-12", "--saveEngine=best"]
    quick(*SWEEP, *check, "--tuneBuildRoutes=-fold_scales=[on|off]")
    header, rows = journal()
    assert rows[0]["accuracy_loss"]["y"] > 0 and header["best"]["iter"] == 1
    Path("best").unlink()
    assert "No iteration" in failure(*SWEEP, *check, "--tuneBuildRoutes=-fold_scales=on")
    assert not Path("best").exists()


def test_tune_needs_no_expression_and_later_builds_use_its_winner():
    flags = ["tune", "model.onnx", "--duration", 0, "--optimization-level", 0]
    result = tinforge(*flags, "--json")
    found = json.loads(result.stdout)
    assert found["complete"] and found["stored"] and len(found["trials"]) >= 15
    assert result.stderr.count("tinforge: trial ") == len(found["trials"])
    assert report(*flags, "--continue")["trials"] == found["trials"]
    assert "configuration has changed" in tinforge(*flags, "--continue", "--tf32", code=1).stderr

    build = ["build", "model.onnx", "--optimization-level", 0]
    default = report(*build, "--no-cache")["layers"]
    assert report(*flags, "--routes", "fuse_epilogues=off")["knobs"] == {"fuse_epilogues": "off"}
    assert report(*build)["layers"] > default
    assert report(*build, "--knobs", "fuse_epilogues=on")["layers"] == default


def test_a_sweep_goes_on_only_with_the_same_samples_and_limits():
    Path("data").mkdir()
    for name in ["data/0.npz", "guard.npz"]:
        np.savez(name, x=random_floats(1, 16, 16, 16))
    flags = ["tune", "model.onnx", "--routes", "fold_scales=on", "--duration", 0]
    flags += ["--optimization-level", 0, "--int8", "--load-inputs", "data"]
    flags += ["--calibration-cache", "table", "--guard-inputs", "guard.npz"]
    tinforge(*flags)
    flags.append("--continue")
    tinforge(*flags)
    assert "guard has changed" in tinforge(*flags, "--max-error", 0.5, code=1).stderr
    assert "configuration has" in tinforge(*flags, "--workspace-limit", "1GiB", code=1).stderr
    for name in ["data/0.npz", "guard.npz"]:
        before = Path(name).read_bytes()
        np.savez(name, x=random_floats(1, 16, 16, 16, seed=1))
        assert "test data has changed" in tinforge(*flags, code=1).stderr
        Path(name).write_bytes(before)


def test_no_result_is_written_over_another():
    assert (
        "reads that file"
        in tinforge("tune", "model.onnx", "--journal", "j", "-o", "./j", code=1).stderr
    )
    assert "both" in failure("--onnx=model.onnx", "--saveEngine=e", "--exportTimes=./e")


def test_a_new_sweep_keeps_the_journal_of_an_earlier_one():
    flags = ["tune", "model.onnx", "--duration", 0, "--optimization-level", 0, "--journal", "j"]
    assert "earlier sweep" not in tinforge(*flags, "--routes", "winograd=on").stderr
    for copy, routes in [("j.1", "winograd=off"), ("j.2", "winograd=on")]:
        before = Path("j").read_bytes()
        log = tinforge(*flags, "--routes", routes).stderr
        assert f"now in '{copy}'; without --continue" in log
        assert Path(copy).read_bytes() == before
        assert journal("j")[0]["tuning_expr"] == routes


def test_a_sweep_leaves_files_of_other_kinds_alone():
    flags = ["tune", "model.onnx", "--duration", 0, "--optimization-level", 0]
    flags += ["--routes", "winograd=on", "--journal"]
    for name in ["config.json", "j.timings"]:
        Path(name).write_text('{"mine": 1}')
    assert "holds something else" in tinforge(*flags, "config.json", code=1).stderr
    tinforge(*flags, "j")
    assert Path("config.json").read_text() == Path("j.timings").read_text() == '{"mine": 1}'


def test_a_sweep_refuses_a_reference_that_checks_nothing():
    np.savez("y.npz", y=np.full((1, 16, 16, 32), np.nan, np.float32))
    flags = ["--routes", "winograd=on", "--optimization-level", 0, "--load-outputs", "y.npz"]
    assert "is all NaN" in tinforge("tune", "model.onnx", *flags, code=1).stderr


def test_a_sweep_writes_over_nothing_that_it_reads():
    save_file({"w": dense_model(external="weights.data")}, "new.safetensors")
    Path("routes").write_text("winograd=on")
    flags = ["tune", "model.onnx", "--route-file", "routes", "--refit-from", "new.safetensors"]
    for path in ["weights.data", "new.safetensors", "routes"]:
        assert "reads that file" in tinforge(*flags, "-o", path, code=1).stderr


def test_a_sweep_starts_from_the_timing_cache_that_it_is_given():
    Path("timings").write_text("something else")
    flags = ["--routes", "winograd=on", "--duration", 0, "--optimization-level", 0]
    log = tinforge("tune", "model.onnx", *flags, "--load-timing-cache", "timings").stderr
    assert "'timings' is not used" in log
