"""Each CUDA loop against its CPU kernel. Both make the same draws, so they differ by rounding."""

import gc
import re

import numpy as np
import pytest

import lattice
from fluxlite_nb.controls.bases import BASES
from fluxlite_nb.paths.diffusion.proposal import Level, Rates
from fluxlite_nb.paths.diffusion.spin_proposal import SpinProposal
from fluxlite_nb.scores.families import FEATURES
from fluxlite_nb.scores.patch import PatchScore
from fluxlite_nb.smc.path import RunContext
from lattice.moves import Metropolis, SwendsenWang, Wolff
from lattice.moves.layout import Layout
from lattice.moves.metropolis import Steering
from lattice.moves.noise import random_spins
from lattice.runtime import devices, streams
from lattice.runtime.blocks import on_host, pack, unpack
from lattice.runtime.threads import Workers
from tests.cuda import stand_in
from tests.lattice.mcmc.cases import CASES

KEYS = streams.derive(5, np.arange(19))  # two blocks, one with spare lanes
BETAS = np.array([0.2, 0.3, 0.45])


def assert_twins(story, gpu):
    """`story(workers)` yields dicts of arrays, which must be alike at every point."""
    with Workers(1) as cpu:
        for point, (wanted, found) in enumerate(zip(story(cpu), story(gpu), strict=True)):
            assert found.keys() == wanted.keys()
            for name, array in wanted.items():
                own, where = on_host(found[name]), f"{name} at point {point}"
                assert own.dtype == array.dtype, where
                margin = 1e-4 * max(1, np.abs(array).max()) * (array.dtype.kind == "f")
                np.testing.assert_allclose(own, array, 0, margin, err_msg=where)


def walk(shape, odd, particles):
    """Every kernel of the diffusion path, with every basis, under a score with every feature."""
    rng, grid = np.random.default_rng(1), lattice.square(*shape)
    powers = np.array([power for _, power in FEATURES])
    theta = 0.2 * rng.normal(size=(4, len(FEATURES))) * (odd | (powers % 2 == 0))
    score = PatchScore(grid, lattice.Ising(grid, 0.3), np.linspace(0.25, 1, 4), theta)
    target = lattice.Ising(grid, 0.4, rng.uniform(0.5, 1.5, grid.n_edges), 0.05)
    proposal, level = SpinProposal(target, score), Level(0.3, 0.7, 0.9)
    mix = rng.uniform(0, 0.1, (1, len(BASES)))
    rates = Rates(tuple(BASES.values()), mix, 1.0, 0.2, level, np.zeros(1))

    def story(workers):
        context = RunContext(7, range(1), particles, workers)
        yield (state := proposal.draw(context))
        proposal.evaluate(state, level, True, context)
        yield state
        yield {"source": proposal.balance(state, rates, context), "divergence": state["divergence"]}
        yield {"forward": proposal.propose(state, rates, 0, context), **state}
        proposal.evaluate(state, level, True, context)
        yield {"backward": proposal.weigh(state, rates, context), **state}
        for step in range(2):
            proposal.sweep(state, level, step, context)
            yield state

    return story


@pytest.mark.parametrize(("shape", "odd"), [((3, 4), True), ((2, 3), False)])
def test_diffusion_kernels(gpu, shape, odd):
    assert_twins(walk(shape, odd, particles=19), gpu)


def test_diffusion_kernels_with_the_widest_patches_and_a_full_team(gpu, quick, monkeypatch):
    if not devices.simulated():
        monkeypatch.setattr("lattice.runtime.cuda.loops.ROWS", 32)
    assert_twins(walk((10, 11), True, particles=16), gpu)


def test_particles_are_copied(gpu):
    ancestors = [0, 0, 2, 18, 4] + [18] * 14
    values = np.arange(19 * 5, dtype=np.float32).reshape(19, 5)
    packed = gpu.put(pack(values))
    gpu.take(packed, np.array(ancestors))
    np.testing.assert_array_equal(unpack(packed, 19), values[ancestors])


def start(model, workers):
    spins = random_spins(KEYS, model.graph.n_sites, workers, model.values)
    return {"spins": spins, "energies": Layout(model).measure(spins, workers).energy[: len(KEYS)]}


@pytest.mark.parametrize(
    ("model", "steered"),
    [
        (CASES["square"], False),
        (lattice.Ising(lattice.triangular(6, 7, periodic=False), 0.3, field=0.1), True),
        (CASES["potts in site fields"], True),
    ],
    ids=str,
)
def test_local_sweeps_and_measures(gpu, model, steered):
    moves = Metropolis().on(model)
    theta = np.random.default_rng(2).uniform(-1, 1, (len(KEYS), 1)) * moves.fluxes.most_theta

    def story(workers):
        state, steering = (
            start(model, workers),
            Steering(pack(theta, np.float32), True) if steered else None,
        )
        increment, gradient = moves.steer(*state.values(), BETAS, KEYS, steering, workers)
        yield {"increment": increment, "gradient": gradient, **state}
        yield Layout(model).measure(state["spins"], workers)._asdict()

    assert_twins(story, gpu)


def test_cluster_flips(gpu):
    moves = Wolff().on(CASES["graph"])

    def story(workers):
        state = start(moves.model, workers)
        before = on_host(state["spins"]).copy()
        moves.flip(state["spins"], 0.5, np.arange(len(KEYS)) % 4, KEYS, workers)
        assert (on_host(state["spins"]) != before).any()
        yield state

    assert_twins(story, gpu)


@pytest.mark.parametrize("name", ["glass in a field", "potts glass"])
def test_cluster_sweeps_of_packed_particles(gpu, name):
    moves = SwendsenWang().on(CASES[name])

    def story(workers):
        state = start(moves.model, workers)
        increment = moves.anneal(*state.values(), BETAS, KEYS[None], workers)
        yield {"increment": increment, "spins": unpack(state["spins"], len(KEYS))}

    assert_twins(story, gpu)


@pytest.mark.parametrize(
    "model",
    [
        lattice.Ising(lattice.square(6, 7), 0.44),
        *(CASES[name] for name in ("graph", "no edges", "site fields", "potts of 130 states")),
    ],
    ids=str,
)
def test_references_are_the_cpus_very_samples(cuda, model):
    options = {"chains": 2, "burn_in": 1, "thin": 2, "rng": 3}
    found, wanted = (lattice.reference(model, 6, **options, device=d) for d in ("cuda", "cpu"))
    assert (found.device, wanted.device) == ("cuda", "cpu")
    np.testing.assert_array_equal(found.spins, wanted.spins)


def test_every_loop_was_compiled_to_ptx_and_flips_are_in_float32(gpu):
    """It looks back on the tests above, so it needs them all to have run in this process."""
    if len({program.name for program in stand_in.COMPILED}) < 10:
        pytest.skip("only the stand-in keeps the PTX, and only of the tests that it has run")
    from lattice.runtime.cuda.loops import Loop

    loops = [item for item in gc.get_objects() if type(item) is Loop]
    used = {loop.name for loop in loops if loop.kernel.overloads}
    assert used == {loop.name for loop in loops}
    for name in ("propose", "weigh", "balance", "_sweep"):
        ptx = next(p.ptx for p in stand_in.COMPILED if re.search(rf"\b{name}_", p.name))
        bodies = re.findall(r"(?=\n(\$L__\w+):(.*)bra(?:\.uni)?\s+\1;)", ptx, re.S)
        over_sites = max((body for _, body in bodies), key=lambda body: body.count(".f32"))
        assert over_sites.count(".f32") > 50
        assert ".f64" not in over_sites
