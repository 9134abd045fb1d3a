import os
import shutil
import subprocess

import pytest
from write_cases import write_cases


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    return folder, write_cases(folder)


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"])
def test_cases_agree_with_onnx_runtime(cases, device):
    folder, count = cases
    result = subprocess.run(
        [shutil.which("tinforge_tests"), f"--gtest_filter=Device/Conformance.*/{device}"],
        env={**os.environ, "TINFORGE_ONNX_DATA": str(folder), "TINFORGE_ONNX_CASES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    if device == "cuda" and "[  PASSED  ] 0 tests" in result.stdout:
        pytest.skip("there is no GPU")
    assert result.stdout.count(f"peer on {device}: {count} pass, 0 refused, 0 wrong") == 3
