import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tfp_robust.core.predictor import summarize
from tfp_robust.evaluation import accuracies, distances, minimal_distances
from tfp_robust.evaluation.calibration import calibration


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_accuracies_match_scikit_learn(pairs):
    labels, predicted = np.array(pairs).T
    assert accuracies(labels, predicted) == pytest.approx(
        {
            "n": len(pairs),
            "accuracy": 100 * metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": 100 * metrics.balanced_accuracy_score(labels, predicted),
        }
    )


def test_distances_by_hand():
    changed = np.array([[0.3, 0.4], [0.0, 0.1]])
    expected = {"linf_max": 0.4, "linf_mean": 0.25, "l2_mean": 0.3, "mean_change": 0.2}
    assert distances(changed, np.zeros((2, 2))) == pytest.approx(expected)


def test_minimal_distances_leave_out_failures_and_images_that_were_wrong():
    found, images = np.array([[0.3, 0.4], [0, 0], [0, 0]]), np.zeros((3, 2))
    result = minimal_distances(
        found, images, correct=np.array([True, True, False]), fooled=np.array([True, False, True])
    )
    assert result == pytest.approx({"success_rate": 50, "minimal_l2": 0.5, "minimal_linf": 0.4})
    nothing = np.zeros(3, bool)
    assert set(minimal_distances(found, images, correct=nothing, fooled=~nothing).values()) == {None}


def test_calibration_figures_by_hand_and_by_scikit_learn():
    probabilities, labels = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.01, 0.99]]), np.array([0, 1, 1, 1])
    outputs = summarize(np.log(probabilities, dtype=np.float32)[None])
    found = calibration({name: value.numpy() for name, value in outputs.items()}, labels)
    assert found["calibration"][0] == pytest.approx(
        {
            "n": 4,
            "accuracy": 75,
            "nll": metrics.log_loss(labels, probabilities),
            "brier": 2 * metrics.brier_score_loss(labels, probabilities[:, 1]),
            "ece": (2 * 40 + 30 + 1) / 4,
            "aurc": (0 + 0 + 100 / 3 + 25) / 4,
        },
        rel=1e-5,
    )
    assert [point["risk"] for point in found["risk_coverage"] if point["coverage"] in (50, 100)] == [0, 25]
