"""Large runs against exact answers. They need a real GPU, where races would show."""

import numpy as np
import pytest

import fluxlite_nb as fl
import lattice
from lattice.runtime import devices
from tests import scores, small, truth
from tests.lattice.mcmc.cases import CASES


@pytest.fixture(autouse=True)
def real_gpu():
    if cause := devices.why_no_gpu() or "this is the simulator" * devices.simulated():
        pytest.skip(cause)


def assert_right(run, log_z):
    assert run.device == "cuda"
    assert run.log_z_error < 0.1
    assert abs(run.log_z - log_z) < 4 * run.log_z_error


@pytest.mark.parametrize("control", ["auto", "vcg", "fkc", "heu", "pr"])
def test_diffusion_finds_the_exact_z_and_means(control):
    """The target is close to the score's model, since "heu" and "pr" cannot go far."""
    target = lattice.Ising(lattice.square(4), 0.33, field=0.05)
    size = {"particles": 2048, "steps": 100}
    run = fl.sample(target, small.score(), control=control, **size, rng=1, device="cuda")
    assert_right(run, truth.log_z(target))
    summary, exact = lattice.summary(run), truth.observables(target)
    for name in ("energy_per_site", "magnetization_per_site"):
        mean, error = summary[name].sel(statistic=["mean", "error"]).values
        assert abs(mean - exact[name]) < 4 * error


@pytest.mark.parametrize(
    ("side", "steered", "options"),
    [
        (16, True, {"finish": None}),
        (64, True, {}),
        (64, False, {}),
        (32, False, {"control": "pr", "moves": "local"}),
        (32, False, {"moves": "cluster"}),
    ],
)
def test_critical_tori_have_kaufmans_z(side, steered, options):
    target, score = lattice.Ising(lattice.square(side), 0.44), scores.fitted() if steered else None
    run = fl.sample(target, score, **options, rng=2, device="cuda")
    assert_right(run, lattice.exact_log_z(target))


@pytest.mark.parametrize("name", ["glass in a field", "potts in site fields", "triangular"])
def test_annealing_finds_the_exact_z(name):
    run = fl.sample(CASES[name], particles=2048, steps=100, rng=3, device="cuda")
    assert_right(run, truth.log_z(CASES[name]))


@pytest.mark.parametrize("name", ["square", "field", "potts", "potts in a field"])
def test_references_follow_the_exact_law(name):
    size = {"chains": 2000, "burn_in": 50, "thin": 20}
    data = lattice.reference(CASES[name], 40_000, **size, rng=4, device="cuda")
    assert truth.chi_square_p(CASES[name], data.spins) > 1e-3


def test_a_large_reference_is_the_cpus():
    """A million sites race to join one cluster, and a single lost bond would show."""
    model, size = lattice.Ising(lattice.square(1024), 0.44), {"chains": 2, "burn_in": 20, "thin": 2}
    drawn = (lattice.reference(model, 8, **size, rng=5, device=d).spins for d in ("cuda", "cpu"))
    np.testing.assert_array_equal(*drawn)


@pytest.mark.parametrize("steered", [True, False])
def test_a_seed_repeats_its_run(steered):
    """A race between the rows of a team would make the two differ."""
    target, score = lattice.Ising(lattice.square(32), 0.44), scores.fitted() if steered else None
    options = {"particles": 256, "steps": 50, "rng": 6, "device": "cuda"}
    assert fl.sample(target, score, **options).identical(fl.sample(target, score, **options))
