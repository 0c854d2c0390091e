import numpy as np
import pytest
from scipy.signal import lfilter

from lattice.diagnostics import autocorrelation_time, r_hat


def autoregressive(rho, shape, seed=0):
    """A stationary series with τ = (1 + ρ)/(1 − ρ)."""
    noise = np.random.default_rng(seed).normal(size=(shape[0], shape[1] + 1000))
    return lfilter([1], [1, -rho], noise)[:, 1000:]


@pytest.mark.parametrize("shape", [(1, 200_000), (100, 2000)])
@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_tau_of_an_autoregressive_series(rho, shape):
    tau = (1 + rho) / (1 - rho)
    relative_error = np.sqrt(2 * (10 * tau + 1) / 200_000)  # Sokal's, for a window of 5 τ
    estimate = autocorrelation_time(autoregressive(rho, shape))
    assert estimate == pytest.approx(tau, rel=3 * relative_error)


def test_short_chains_are_flagged():
    slow = autoregressive(0.99, (8, 100))
    assert autocorrelation_time(slow) > 10
    assert np.isnan([autocorrelation_time([1, 2, 3]), r_hat([1, 2, 3])]).all()


def test_constant_and_stuck_chains():
    constant = np.full((2, 50), 0.1)
    assert autocorrelation_time(constant) == r_hat(constant) == 1
    stuck = constant * [[1], [2]]
    assert autocorrelation_time(stuck) > 50
    assert r_hat(stuck) == np.inf


def test_r_hat_sees_offsets_and_drift():
    series = autoregressive(0, (4, 1000))
    assert r_hat(series) == pytest.approx(1, abs=0.005)
    assert r_hat(series + np.arange(4)[:, None]) > 1.3
    assert r_hat(series[0] + np.linspace(0, 4, 1000)) > 1.3


def test_r_hat_by_hand():
    # Halves (0, 2) and (4, 6): variance 2 within, and 1 + 8 pooled.
    assert r_hat([0, 2, 4, 6]) == pytest.approx(np.sqrt(9 / 2))


@pytest.mark.parametrize("series", [[1, 2, np.nan, 4], np.zeros((2, 2, 9))])
def test_bad_series(series):
    with pytest.raises(ValueError, match="series must"):
        autocorrelation_time(series)
