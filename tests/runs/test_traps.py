"""A quick sample of the traps."""

import pytest

from runs.traps.judging import MASKED, SPINS, judge


@pytest.mark.parametrize(("number", "family"), list(enumerate(SPINS | MASKED)))
def test_a_default_run_is_right(number, family):
    verdict = judge(family, seed=1, tolerance=(0.1, 1)[number % 2])
    assert verdict.converged
    assert verdict.errors < 4.5
