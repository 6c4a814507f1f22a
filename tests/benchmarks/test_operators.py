import onnx
import pytest

from benchmarks import operators
from benchmarks.operators.families import FAMILIES
from benchmarks.report import Row


@pytest.mark.parametrize("family", FAMILIES)
def test_workloads_are_valid_models_with_distinct_labels(family):
    labels = []
    for workload in FAMILIES[family]():
        onnx.checker.check_model(workload.model, full_check=True)
        labels.append(workload.label)
    assert len(set(labels)) == len(labels) > 0


def test_a_family_is_checked_and_timed(run_json):
    status, rows = run_json(operators.main, "pooling")
    assert status == 0
    assert rows["pooling: MaxPool 1x64x112x112"]["outcomes"]["inferd"]["error"] == 0


def test_the_worst_ratio_comes_first():
    rows = [Row(name, {}, {"ratio": x}) for name, x in [("a", 0.5), ("b", None), ("c", 3)]]
    assert operators.worst_ratios(rows) == {"worst 1": "3.00, c", "worst 2": "0.50, a"}
