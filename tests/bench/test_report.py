import numpy as np
import pytest
import report
from common import BenchError, checked_error


def test_performance_page_is_written_from_the_result_files():
    for path, text in report.render().items():
        assert path.read_text() == text, "run bench/report.py"


def test_speed_table_shows_losses_and_geometric_means():
    def case(model, ours, theirs):
        times = {"tinforge": ours, "compile": theirs, "graph": 9, "floor": 0.5}
        return {"model": model, "batch": 1, "runners": {k: {"ms": v} for k, v in times.items()}}

    rows = report.speed_table("gpu", [case("a", 1, 8), case("b", 2, 1)]).splitlines()
    assert rows[3] == "| b | 1 | 2 | 1 | **0.50×** | 9 | **4.50×** | 4.0× |"
    assert rows[4].startswith("| *Geometric mean* | 1 |  |  | **2.00×** |")


@pytest.mark.parametrize("found", [[1.0, 1.01], [1.0, np.nan], [1.0]])
def test_wrong_output_is_never_timed(found):
    with pytest.raises(BenchError):
        checked_error(np.array(found), np.ones(2), "bert_base", "fp16")
