"""Sampling without replacement, against its definition."""

import numpy as np
import pytest
from scipy import optimize

from fluxlite_nb.kernels.selection import select


@pytest.mark.parametrize("count", [1, 7, 29])
def test_each_item_is_taken_as_often_as_it_is_said_to_be(count):
    priority = np.exp(4 * np.random.default_rng(0).normal(size=40)) * (np.arange(40) % 4 > 0)
    scale = optimize.brentq(
        lambda c: np.minimum(1, c * priority).sum() - count, 0, 1e12, xtol=1e-20
    )
    expected, offsets = np.minimum(1, scale * priority), (np.arange(5000) + 0.5) / 5000
    rows, items, log_taken = select(np.tile(priority, (5000, 1)), count, offsets)
    assert (np.bincount(rows) == count).all()
    np.testing.assert_allclose(np.exp(log_taken), expected[items])
    np.testing.assert_allclose(np.bincount(items, minlength=40) / 5000, expected, atol=1 / 4999)


def test_with_room_for_all_each_possible_item_is_certain():
    priority = np.array([[1e-300, 0, 1], [0, 0, 0]])
    rows, items, log_taken = select(priority, np.array([2, 1]), np.full(2, 0.5))
    assert (rows.tolist(), items.tolist(), log_taken.tolist()) == ([0, 0], [0, 2], [0, 0])


@pytest.mark.parametrize("offset", [0, np.nextafter(1, 0)])
def test_rounding_takes_no_item_too_many_and_none_that_is_impossible(offset):
    items = select(np.array([[0.1] * 10 + [0]]), 3, np.array([offset]))[1]
    assert len(items) <= 3
    assert 10 not in items
