"""The compiled draw from logits, against SciPy."""

import numpy as np
import pytest
from scipy import special

from fluxlite_nb.kernels import categorical


@pytest.mark.parametrize("states", [2, 16, 37, 1000])
def test_even_numbers_give_each_token_its_share(states):
    logits = 3 * np.random.default_rng(states).normal(size=(2, states)) + 100
    logits[0, ::2] = -np.inf
    uniforms = np.tile((np.arange(20_000) + 0.5) / 20_000, (3, 1))
    rows = np.array([0, 0, 1])
    tokens, log_total = categorical.draw(logits, rows, uniforms)
    shares = [np.bincount(row, minlength=states) / 20_000 for row in tokens]
    np.testing.assert_allclose(shares, special.softmax(logits[rows], axis=1), atol=1 / 19_000)
    np.testing.assert_allclose(log_total, special.logsumexp(logits[rows], axis=1), atol=1e-4)


def test_no_number_draws_a_token_that_is_ruled_out():
    logits = np.array([[-np.inf, 0, -np.inf], [-np.inf] * 3])
    tokens, log_total = categorical.draw(logits, np.arange(2), np.array([[0.0, 1.0]] * 2))
    assert tokens[0].tolist() == [1, 1]
    assert log_total.tolist() == [0, -np.inf]
