import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tfp_robust.report import intervals
from tfp_robust.report.examined import pack, unpack
from tfp_robust.report.text import MINUS, with_interval


def test_wilsons_interval_is_newcombes_example():
    assert intervals.accuracy([np.arange(263) < 81]) == pytest.approx((30.80, 25.53, 36.62), abs=0.005)


@pytest.mark.parametrize(("won", "lost"), [(0.1, 0.05), (0.01, 0.0), (0.3, 0.3)])
def test_the_paired_interval_covers_the_true_gain(won, lost):
    draws = np.random.default_rng(0).choice([1, -1, 0], (1000, 250), p=[won, lost, 1 - won - lost])
    found = [intervals.gain([row >= 0], [row <= 0]) for row in draws]
    assert np.mean([low <= 100 * (won - lost) <= high for _, low, high in found]) >= 0.93


def test_repeats_that_disagree_give_students_interval():
    first, second = [np.arange(1000) < count for count in (500, 600, 640)], [np.arange(1000) < 400] * 3
    expected = stats.ttest_1samp([10, 20, 24], 0).confidence_interval()
    assert intervals.gain(first, second) == pytest.approx((18, *expected))


@given(st.lists(st.booleans(), min_size=1))
def test_outcomes_survive_packing(bits):
    assert unpack(pack(np.array(bits)), len(bits)).tolist() == bits


def test_repeats_on_the_same_images_do_not_narrow_an_interval():
    first, second = np.arange(180) < 90, np.arange(180) % 3 == 0
    assert intervals.accuracy([first] * 5, overlap=1) == pytest.approx(intervals.accuracy([first]))
    assert intervals.gain([first] * 5, [second] * 5, overlap=1) == pytest.approx(intervals.gain([first], [second]))
    assert intervals.accuracy([first] * 5, overlap=0).low > intervals.accuracy([first]).low + 3


@pytest.mark.parametrize(("low", "shown"), [(-0.04, f"{MINUS}0.0"), (0.04, "+0.0"), (-1e-15, "+0.0")])
def test_a_printed_interval_shows_whether_it_holds_zero(low, shown):
    assert with_interval((0.5, low, 1.1), "+.1f") == f"+0.5 [{shown}, +1.1]"
