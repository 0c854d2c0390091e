"""The guides' kernels against dense NumPy twins, on rows short enough to list."""

import numpy as np
import pytest
from scipy import stats

from lattice.guides import contraction, matrices
from lattice.guides.draws import Batches
from lattice.guides.first_rows import RowLaw
from lattice.runtime import streams
from lattice.runtime.jit import kernel

BOND = 8


@kernel
def multiply(left, right, out):
    matrices.multiply(left, right, out)


@kernel
def factorise(matrix, pivoting, q, r, squares):
    return matrices.factorise(matrix, pivoting, q, r, squares)


def all_rows(q, columns):
    return np.indices((q,) * columns).reshape(columns, -1).T


def dense(state, q, ring):
    """The value of a `state` at each of `all_rows`."""
    blocks, values = state.reshape(len(state), q, BOND, q, BOND), []
    for row in all_rows(q, len(state)):
        right = np.append(row[1:], row[0] * ring)
        product = np.linalg.multi_dot(list(blocks[np.arange(len(row)), row, :, right]))
        values.append(np.trace(product) if ring else product[0, 0])
    return np.array(values)


def transfer(factors):
    """[row above, row]: the product of the `factors`."""
    rows = all_rows(factors.shape[1], len(factors))
    right, columns = np.roll(rows, -1, axis=1), np.arange(len(factors))
    return factors[columns, rows[:, None], right[:, None], rows, right].prod(axis=2)


def random_factors(rng, q, columns, ring):
    factors = np.exp(rng.normal(size=(columns, q, q, q, q)))
    if not ring:  # nothing lies to the right of the last column
        factors[-1] = factors[-1, :, :1, :, :1]
    return factors


def after_one_row(rng, q, columns, ring):
    """A state whose bonds are in use, and the log of its divisor and the factors that made it."""
    ones, state = np.zeros((2, columns, q * BOND, q * BOND))
    ones[:, ::BOND, ::BOND] = 1
    factors, work = (
        random_factors(rng, q, columns, ring),
        contraction.Workspace.of(columns, q, BOND),
    )
    log_divisor, _ = contraction.absorb(ones, factors, 32 * ring, state, work)
    return state, log_divisor, factors


def test_products_with_a_transposed_view():
    rng = np.random.default_rng(0)
    left, right, out = rng.normal(size=(5, 32)), rng.normal(size=(5, 24)), np.empty((16, 24))
    multiply(left[:, 8:24].T, right, out)
    np.testing.assert_allclose(out, left[:, 8:24].T @ right, atol=1e-14)


def test_a_truncation_is_nearly_as_good_as_singular_values():
    rng = np.random.default_rng(0)
    left, right = (stats.ortho_group.rvs(16, random_state=rng) for _ in range(2))
    values = 10.0 ** -np.arange(16)
    matrix, (q, r) = left * values @ right, np.empty((2, 8, 16))
    before, after = factorise(matrix.copy(), True, q, r, np.empty((1, 16)))
    assert before == pytest.approx(values @ values)
    assert after == pytest.approx(np.square(matrix - q.T @ r).sum(), rel=1e-6)
    assert values[8] ** 2 <= after < (10 * values[8]) ** 2


def test_rounding_noise_gets_no_direction():
    rng = np.random.default_rng(0)
    matrix, q, r = rng.normal(size=(32, 3)) @ rng.normal(size=(3, 16)), *np.ones((2, 16, 32))
    factorise(matrix.copy(), False, q, r, np.empty((1, 16)))
    np.testing.assert_allclose(r[:, :16].T @ r[:, :16], matrix.T @ matrix, atol=1e-12)
    assert not q[3:].any()


@pytest.mark.parametrize(("q", "columns"), [(2, 7), (3, 4)])
@pytest.mark.parametrize("ring", [False, True])
def test_absorbing_a_row_sums_over_its_spins(q, columns, ring):
    state, log_divisor, factors = after_one_row(np.random.default_rng(0), q, columns, ring)
    expected = transfer(factors).sum(axis=1)
    np.testing.assert_allclose(dense(state, q, ring) * np.exp(log_divisor), expected, rtol=1e-9)


@pytest.mark.parametrize("q", [2, 3])
@pytest.mark.parametrize("ring", [False, True])
def test_a_symmetric_row_needs_only_one_block(q, ring):
    t, beside, s, right = np.indices((q,) * 4)
    factors = random_factors(np.random.default_rng(0), q, 4, ring)
    factors = factors[:, 0, (beside - t) % q, (s - t) % q, (right - t) % q].copy()
    found = []
    for symmetric in (True, False):
        states = np.zeros((3, 4, q * BOND, q * BOND))
        states[0, :, ::BOND, ::BOND] = 1
        work = contraction.Workspace.of(4, q, BOND, symmetric)
        logs = [
            contraction.absorb(states[k], factors, 32 * ring, states[k + 1], work)[0]
            for k in (0, 1)
        ]
        found.append(dense(states[2], q, ring) * np.exp(sum(logs)))
    np.testing.assert_allclose(*found, rtol=1e-9)


@pytest.mark.parametrize(("q", "columns"), [(2, 5), (3, 3)])
@pytest.mark.parametrize("ring", [False, True])
def test_a_row_is_drawn_from_its_factors_times_the_state(q, columns, ring):
    rng, count = np.random.default_rng(1), 20_001
    state, factors = after_one_row(rng, q, columns, ring)[0], random_factors(rng, q, columns, ring)
    above, spins = 5, np.zeros((count, 2, columns), np.int8)
    spins[:, 0] = all_rows(q, columns)[above]
    keys, batches = streams.derive(0, np.arange(count)), Batches(columns, q, BOND, ring)
    log_ratio, log_ahead = batches.draw(keys, spins, range(1, 2), [state], factors[None])
    drawn, ahead = spins[:, 1] @ q ** np.arange(columns)[::-1], dense(state, q, ring)
    law = transfer(factors)[above] * ahead
    np.testing.assert_allclose(np.exp(log_ahead), ahead[drawn], rtol=1e-10)
    np.testing.assert_allclose(np.exp(log_ratio + log_ahead), law.sum(), rtol=1e-10)
    counts, expected = np.bincount(drawn, minlength=len(law)), count * law / law.sum()
    common = expected > 5
    pooled = (np.append(each[common], each[~common].sum() + 1) for each in (counts, expected))
    assert stats.chisquare(*pooled).pvalue > 1e-3


def test_the_law_of_a_first_row_is_the_product_of_two_states():
    rng, q, columns, count = np.random.default_rng(3), 3, 3, 20_000
    states = [after_one_row(rng, q, columns, True)[0] for _ in range(2)]
    law = RowLaw(*(state.reshape(columns, q, BOND, q, BOND).swapaxes(2, 3) for state in states))
    below, above = (dense(state, q, True).reshape(q, q, q) for state in states)
    expected = (below * above.T).ravel() / (below * above.T).sum()  # one is read from the right
    np.testing.assert_allclose(np.exp(law.log_probability(all_rows(q, columns))), expected)
    drawn = law.draw(streams.derive(0, np.arange(count))) @ q ** np.arange(columns)[::-1]
    misses = np.bincount(drawn, minlength=len(expected)) - count * expected
    assert (abs(misses) < 4 * np.sqrt(count * expected) + 1).all()


def test_a_state_that_is_negative_in_places_leaves_the_weights_exact():
    rng, q, columns, count = np.random.default_rng(2), 2, 4, 100_000
    state, factors = rng.normal(size=(columns, 16, 16)), random_factors(rng, q, columns, True)
    spins, batches = np.zeros((count, 2, columns), np.int8), Batches(columns, q, BOND, True)
    logs = batches.draw(
        streams.derive(0, np.arange(count)), spins, range(1, 2), [state], factors[None]
    )
    weight = np.exp(logs[0])
    assert (dense(state, q, True) < 0).any()
    assert abs(weight.mean() - transfer(factors)[0].sum()) < 4 * weight.std() / count**0.5
