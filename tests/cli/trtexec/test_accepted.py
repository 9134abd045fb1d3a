"""What trtexec takes, though it means nothing here."""

from pathlib import Path

import pytest
from dialect import layered_model, quick
from harness import dense_model


@pytest.mark.parametrize(
    "flags",
    [
        "--allowGPUFallback",
        "--consistency",
        "--excludeLeanRuntime",
        "--tempdir=/nowhere",
        "--layerOutputTypes=fp16",
        "--precisionConstraints=obey --layerPrecisions=nothing:fp16",
        "--memPoolSize=workspace:0",
        "--memPoolSize=dlaSRAM:1",
    ],
)
def test_it_runs_and_says_that_the_flag_has_no_effect(flags):
    dense_model()
    result = quick("--onnx=model.onnx", "--useDLACore=-1", *flags.split())
    assert "no effect" in result.stdout + result.stderr and "&&&& PASSED" in result.stdout


def test_a_stripped_engine_lists_the_weights_that_it_needs():
    layered_model()
    quick(
        "--onnx=model.onnx", "--stripWeights", "--saveEngine=m.plan", "--builderOptimizationLevel=0"
    )
    assert "Refittable weight: k " in quick("--loadEngine=m.plan", "--dumpRefit").stdout


def test_folders_are_made_for_outputs():
    dense_model()
    quick("--onnx=model.onnx", "--saveEngine=a/b/m.plan", "--exportOutput=c/o.json")
    assert Path("a/b/m.plan").is_file() and Path("c/o.json").is_file()
