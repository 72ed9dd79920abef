import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tfp_robust.evaluation import accuracies, distances, minimal_distances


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
