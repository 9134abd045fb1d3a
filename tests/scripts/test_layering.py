from pathlib import PurePath

import pytest
from layering import forbidden_includes


@pytest.mark.parametrize(
    ("path", "header", "is_allowed"),
    [
        ("src/runtime/plan.cpp", "base/log.hpp", True),
        ("src/runtime/plan.cpp", "compiler/compile.hpp", False),
        ("src/passes/fold.cpp", "backends/backend.hpp", False),
        ("include/tinforge/engine.hpp", "tinforge/tensor.hpp", True),
        ("include/tinforge/engine.hpp", "fmt/format.h", False),
        ("python/module.cpp", "ir/graph.hpp", False),
        ("tests/ir/dim_test.cpp", "ir/dim.hpp", True),
    ],
)
def test_includes_follow_the_layers(path, header, is_allowed):
    found = forbidden_includes(PurePath(path), f'#include <vector>\n#include "{header}"\n')
    assert found == ([] if is_allowed else [header])
