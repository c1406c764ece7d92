"""The cases in which scikit-learn alone would refuse the data, or give another figure."""

import math
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as library

from netkiln_core.formats.labels import Labels
from netkiln_core.scoring.metrics import label_metrics, label_result, number_result, regression_metrics

pytestmark = pytest.mark.filterwarnings("error")
CLASSES = ["a", "b", "c"]
TARGETS = np.array([0, 0, 1, 1])
PROBABILITIES = np.array([[0.8, 0.1, 0.1], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1], [0.5, 0.4, 0.1]])


def test_a_diverged_model_gets_metrics_that_are_not_finite():
    outputs = np.full((4, 3), np.nan)
    with pytest.raises(ValueError, match="NaN"):
        library.log_loss(TARGETS, outputs, labels=range(3))
    with pytest.raises(ValueError, match="NaN"):
        library.root_mean_squared_error(PROBABILITIES, outputs)
    assert math.isnan(label_result(outputs, Labels(CLASSES, TARGETS), CLASSES).metrics["log_loss"])
    assert math.isnan(number_result(outputs, PROBABILITIES, CLASSES).metrics["rmse"])


def test_auc_is_over_the_classes_that_are_present_and_takes_any_scores():
    with pytest.raises(ValueError):
        library.roc_auc_score(TARGETS, PROBABILITIES, multi_class="ovr")
    scores = 10 * PROBABILITIES - 3
    scores[2, 0] = -np.inf
    with pytest.raises(ValueError, match="infinity"):
        library.roc_auc_score(TARGETS == 0, scores[:, 0])
    for outputs in (PROBABILITIES, scores):
        assert label_result(outputs, Labels(CLASSES, TARGETS), CLASSES).metrics["auc"] == (0.75 + 1) / 2


def test_an_unknown_label_is_a_mistake_without_a_log_loss():
    result = label_result(PROBABILITIES, Labels(["a", "b", "new"], np.array([0, 0, 1, 2])), CLASSES)
    assert (result.metrics["accuracy"], dict(result.unknown_labels)) == (0.5, {"new": 1})
    assert result.metrics["log_loss"] == pytest.approx(-np.log([0.8, 0.2, 0.8]).mean())
    assert [dict(one.confusion) for one in result.per_class] == [{"a": 1, "c": 1}, {"b": 1}, {}]
    assert [one.precision for one in result.per_class] == [0.5, 1, 0]


def test_perfect_answers_have_no_loss():
    assert library.log_loss([0, 1], np.eye(2)) > 0
    assert label_metrics(np.eye(2, dtype=np.float32), np.arange(2)) == {"accuracy": 1, "log_loss": 0}


def test_missing_targets_are_left_out_and_a_constant_one_has_no_r2():
    targets = np.array([[1.0, 5], [2, 5], [3, 5]])
    outputs = np.array([[1.0, 6], [2, 5], [3, 5]])
    assert (library.r2_score(targets, outputs), regression_metrics(outputs, targets)["r2"]) == (0.5, 1)
    targets[1, 0] = np.nan
    assert regression_metrics(outputs, targets) == pytest.approx({"rmse": 0.2**0.5, "mae": 0.2, "r2": 1})


def test_the_service_can_import_the_metrics_without_scikit_learn():
    check = "import sys, netkiln_core.scoring.metrics; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
