import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from tfp_robust.posteriors.convergence import diagnose


def autoregressive(correlation, shape=(1000, 4, 9), seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape)
    return signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise, axis=0)


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.8])
def test_the_effective_sample_size_is_that_of_an_autoregression(correlation):
    found = diagnose(autoregressive(correlation))
    assert found["median_ess"] == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.15)
    assert found["converged"]


def test_r_hat_is_the_root_of_the_ratio_of_variances():
    offsets = np.array([-0.4, -0.4, 0.4, 0.4])
    found = diagnose(autoregressive(0, (5000, 4, 9)) + offsets[:, None])
    assert found["median_r_hat"] == pytest.approx(np.sqrt(1 + np.tile(offsets, 2).var(ddof=1)), abs=0.008)


FAULTS = {
    "one chain is elsewhere": lambda trace: trace + np.array([0, 0, 0, 1.5]),
    "one chain is wider": lambda trace: trace * [1, 1, 1, 4],
    "all drift alike": lambda trace: trace + np.linspace(0, 3, len(trace))[:, None],
    "all stand still": lambda trace: 0 * trace,
    "each stands in its own place": lambda trace: 0 * trace + np.arange(4),
    "they are not numbers": lambda trace: np.nan * trace,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_single_prediction_is_found(fault):
    traces = autoregressive(0.3)
    traces[..., 4] = FAULTS[fault](traces[..., 4])
    found = diagnose(traces)
    assert not found["converged"]
    assert json.loads(json.dumps(found, allow_nan=False)) == found


def test_divergent_trajectories_and_short_chains_do_not_pass():
    assert not diagnose(autoregressive(0), divergent=0.02)["converged"]
    assert not diagnose(autoregressive(0, (3, 4, 9)))["converged"]


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_effective_sample_size_ignores_a_monotone_change(seed):
    traces = autoregressive(0.5, (50, 3, 2), seed)
    assert diagnose(np.exp(3 * traces))["ess"] == pytest.approx(diagnose(traces)["ess"])
