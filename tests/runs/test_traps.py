"""A quick sample of the traps."""

import pytest

from runs.traps.judging import MASKED, SPINS, judge


@pytest.mark.parametrize(("number", "family"), list(enumerate(SPINS | MASKED)))
def test_a_default_run_is_right(number, family):
    verdict = judge(family, seed=1, tolerance=(0.1, 1)[number % 2])
    assert verdict.converged
    assert verdict.errors < 4.5


@pytest.mark.parametrize(
    ("family", "seed", "tolerance"),
    [
        ("linked_hubs", 1009, 0.1),
        ("extreme_scales", 1006, 0.1),
        ("linked_hubs", 3024, 0.1),
        ("coloured_cliques", 7007, 1),
        ("extreme_scales", 5076, 0.1),
        ("bridged_cliques", 5043, 1),
        ("bridged_cliques", 5050, 0.1),
        ("wheels", 8046, 1),
        ("linked_hubs", 2001, None),
        ("linked_hubs", 2002, None),
    ],
)
def test_a_leg_that_leaks_into_another_valley_loses_no_weight(family, seed, tolerance):
    verdict = judge(family, seed, tolerance)
    assert verdict.converged
    assert verdict.errors < 4.5


def test_a_short_lived_phase_is_found_beside_the_entropy_of_other_parts():
    verdict = judge("disconnected", 2004)
    assert verdict.converged
    assert verdict.errors < 4.5


def test_a_log_z_below_the_weight_of_one_valley_is_not_accepted():
    verdict = judge("disconnected", 8048, 1)
    assert verdict.converged
    assert verdict.errors < 4.5


def test_a_reference_finds_a_rare_valley_of_high_energy():
    verdict = judge("hub", 5053, None)
    assert verdict.converged
    assert verdict.errors < 4.5


@pytest.mark.parametrize("seed", [3008, 8000, 8051], ids=["outskirts", "peaks", "second mode"])
def test_masked_pilots_find_or_count_what_one_of_them_loses(seed):
    verdict = judge("rare_dialects", seed)
    assert verdict.converged
    assert verdict.errors < 4.5


@pytest.mark.parametrize("seed", [8001, 8016])
def test_a_reference_is_thinned_for_excitations_that_its_pilot_never_saw(seed):
    verdict = judge("many_states", seed, None)
    assert verdict.converged
    assert verdict.errors < 4.5
