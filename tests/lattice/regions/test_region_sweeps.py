"""The legs' sweeps, walls and parts, against enumeration."""

import numpy as np
import pytest
from scipy import special

import lattice
from lattice.regions import components, growth
from lattice.regions.legs import Leg, RegionMap, anneal
from lattice.regions.sweeps import Schedule, Sweeper
from lattice.regions.terms import as_states, unpacked_bits
from lattice.regions.walls import Walls
from lattice.runtime.threads import Workers
from tests import truth

RNG = np.random.default_rng(0)
GRID = lattice.square(2, 3)
MODELS = [
    lattice.Ising(GRID, 0.4, RNG.normal(size=12), RNG.normal(size=6)),
    lattice.Potts(GRID, 1.2, 3, RNG.normal(size=12), RNG.normal(size=(6, 3))),
    lattice.Potts(lattice.square(2), 0.9, 5, field=0.3),
]


def sweeper_of(model):
    return Sweeper(model, Workers(1))


def regions_of(sweeper, walls, states):
    energy = truth.energies(sweeper.model, sweeper.model.values[states])
    return walls.region(sweeper.satisfied(sweeper.terms.pack(states)), energy)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_the_terms_add_up_to_the_energy(model):
    sweeper, spins = sweeper_of(model), truth.all_states(model)
    bits = sweeper.satisfied(sweeper.terms.pack(as_states(spins)))
    energy = -sweeper.terms.coupling @ unpacked_bits(bits, len(spins)) - sweeper.terms.offset
    np.testing.assert_allclose(energy, truth.energies(model, spins), atol=1e-12)


@pytest.mark.parametrize("pin", [0, 0.7])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_sweeps_keep_the_pinned_law(model, pin):
    sweeper, sites, count = sweeper_of(model), model.graph.n_sites, 20_000
    anchor = np.arange(sites, dtype=np.int16) % model.states
    field = model.field_table + pin / model.beta * (anchor[:, None] == np.arange(model.states))
    pinned = lattice.Potts(model.graph, model.beta, model.states, model.agreement, field)
    spins = sweeper.terms.pack(truth.draw(pinned, count, rng=0))
    swept = sweeper.run(spins, Schedule(np.full(9, model.beta), np.full(9, pin), anchor, 2), 1)
    states = sweeper.terms.unpack(spins, count)
    assert truth.chi_square_p(pinned, states) > 1e-3
    np.testing.assert_allclose(
        swept.energy[0], truth.energies(model, model.values[states]), atol=1e-9
    )


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_each_leg_weighs_its_own_region_wherever_the_wall_stands(model):
    sweeper, states = sweeper_of(model), as_states(truth.all_states(model))
    terms, energy = len(sweeper.terms.pairs), truth.energies(model, truth.all_states(model))
    slopes, centre = np.array([1.0, -1.0]), truth.probabilities(model) @ energy
    by_term = np.random.default_rng(1).normal(0, 0.1, (2, terms))
    walls = Walls(np.arange(terms), by_term, slopes, -slopes * centre)
    region, levels = regions_of(sweeper, walls, states), np.linspace(0, model.beta, 9)[1:]
    anchor = states[np.where(region == 1, energy, np.inf).argmin()]
    region_map = RegionMap(walls, np.array([0, 4]))
    for number, leg in enumerate([Leg.hot(levels), Leg.released(sweeper, anchor, levels)]):
        knots = anneal(sweeper, leg.with_sweeps(2 * leg.sweeps), region_map, number, 4000, 0, int)
        for knot in (knot for knot in knots if knot.level >= 0):
            inside = region_map.allowed(number, knot.level)[region]
            weight = np.exp(
                knot.log_weight - special.logsumexp(-levels[knot.level] * energy[inside])
            )
            assert abs(weight.mean() - 1) < 4 * weight.std() / np.sqrt(len(weight))


def test_walls_tell_a_cold_valley_with_one_excitation_from_another_valley():
    model = lattice.Potts(lattice.square(6, 3), 3.5, 50)
    sweeper, ground, strip, excited = sweeper_of(model), *np.zeros((3, 18), np.int16)
    strip[:3], excited[10] = 1, 1
    valleys = np.array([ground, strip])
    frequency = unpacked_bits(sweeper.satisfied(sweeper.terms.pack(valleys)), 2).T.astype(float)
    walls = Walls.between(frequency, model.energy(valleys), 0.1, 256)
    assert regions_of(sweeper, walls, np.array([ground, strip, excited])).tolist() == [0, 1, 0]


def test_growth_finds_the_ground_state_of_a_relabelled_ferromagnet():
    grid, sign = lattice.square(12), np.random.default_rng(0).choice([-1, 1], 144)
    model = lattice.Ising(grid, 1, sign[grid.edges].prod(axis=1))
    states = growth.grow(sweeper_of(model).terms, 8, 0)
    assert model.energy(model.values[states]).min() == -grid.n_edges


def test_the_parts_of_a_model_multiply_to_its_z():
    graph, rng = (
        lattice.Graph([(0, 5), (5, 2), (1, 6), (3, 1), (0, 1)], 7),
        np.random.default_rng(0),
    )
    model = lattice.Potts(graph, 0.8, 3, [1, -2, 0.5, 1, 0], rng.normal(size=(7, 3)))
    sites, parts = components.split(model)
    assert [own.tolist() for own in sites] == [[0, 2, 5], [1, 3, 4, 6]]
    assert sum(map(truth.log_z, parts)) == pytest.approx(truth.log_z(model))
