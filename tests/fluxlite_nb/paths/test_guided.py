"""The guided path through `fl.sample`, and the choice between it and annealing."""

import json
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread

import fluxlite_nb as fl
import lattice
from fluxlite_nb.cli import main
from fluxlite_nb.options import Options
from fluxlite_nb.paths.choosing import Choice
from fluxlite_nb.smc.planning import Planner
from lattice.guides.checks import Evidence
from tests import cuts, truth
from tests.glasses import glass, open_square, shuffled

OPEN = glass(open_square(30), 1.5)
TORUS = glass(lattice.square(20), 1, "±J")


def guided(model, **options):
    return fl.sample(model, **{"path": "guided", "rng": 0} | options)


def misses(run, model):
    """Of log Z and of the energy, in their errors."""
    energy, error = lattice.summary(run).energy_per_site.values[:2] * model.graph.n_sites
    log_z = (run.log_z.item() - lattice.exact_log_z(model)) / run.log_z_error.item()
    return np.array([log_z, (energy - lattice.exact_energy(model)) / error])


@pytest.mark.parametrize(
    "model",
    [
        OPEN,
        TORUS,
        lattice.Ising(lattice.square(32), 0.4406868),
        glass(shuffled(lattice.square(16, 40)), 1.2),
        glass(lattice.honeycomb(18), 1.5),
    ],
    ids=str,
)
def test_log_z_and_the_energy(model):
    run = guided(model)
    assert (run.path, run.bond_dimension, bool(run.converged)) == ("guided", 8, True)
    assert run.weight.size >= 256
    assert (abs(misses(run, model)) < 4).all()


@truth.needs_g11
def test_a_torus_of_the_g_set():
    model = lattice.read_ising(truth.G11.with_name("G32.txt"), 1, "gset")
    run = guided(model)
    assert run.bond_dimension == 8
    assert abs(misses(run, model)[0]) < 4


@pytest.mark.parametrize(
    ("graph", "beta"), [(open_square(26), 2), (lattice.square(16), 1.5)], ids=str
)
def test_the_errors_cover(graph, beta):
    """Of 24 at 95%, more than four miss once in 170 times."""
    models = [glass(graph, beta, seed=seed) for seed in range(24)]
    found = np.array([misses(guided(model, rng=seed), model) for seed, model in enumerate(models)])
    assert ((abs(found) > 2).sum(axis=0) <= 4).all()
    assert (np.sqrt(np.mean(found**2, axis=0)) > 0.3).all()


def test_the_bond_dimension_follows_from_the_tolerance():
    model = glass(open_square(40), 2, "±J")
    run = guided(model, tolerance=0.0002)
    assert [attempt["reason"] != "" for attempt in json.loads(run.attempts)] == [True, False]
    assert run.bond_dimension == 16
    assert run.log_z_error < 0.0002
    assert abs(misses(run, model)[0]) < 4


def test_a_torus_with_sound_guides_gets_more_first_rows():
    model = lattice.Ising(lattice.square(16), 0.4406868)
    run = guided(model, tolerance=0.02)
    assert (run.bond_dimension, bool(run.converged)) == (8, True)
    assert run.particles > 16
    assert abs(misses(run, model)[0]) < 4


def test_guides_that_never_agree_give_a_verdict(monkeypatch):
    monkeypatch.setattr(Evidence, "failed_checks", lambda *_: ["they disagree"])
    with pytest.warns(lattice.ConvergenceWarning, match="disagree at bond dimension.*raise budget"):
        assert not guided(OPEN, budget=0.3).converged


@pytest.mark.parametrize("chains", [4, 16])
@pytest.mark.parametrize(
    ("graph", "beta"), [(lattice.square(127, 24), 0.54), (lattice.triangular(22), 3)], ids=str
)
def test_a_winding_that_every_side_loses_is_seen(graph, beta, chains):
    """The first must hold one domain wall, anywhere. The second has three equal sectors."""
    with pytest.warns(lattice.ConvergenceWarning, match="energy in different places"):
        guided(lattice.Ising(graph, beta, -1), chains=chains, budget=1)


def test_guides_that_run_out_of_digits_give_a_verdict():
    with pytest.warns(lattice.ConvergenceWarning, match="run out of digits") as caught:
        assert "log_z" not in guided(glass(open_square(32), 1000), budget=0.05)
    assert len(caught) == 1


def test_a_field_against_a_rotated_copy():
    model = glass(open_square(28, 36), 2, field=0.3)
    order = np.rot90(np.arange(model.graph.n_sites).reshape(28, 36)).ravel()
    graph = lattice.Graph(np.argsort(order)[model.graph.edges], len(order))
    runs = guided(model), guided(lattice.Ising(graph, 2, model.coupling, model.field[order]), rng=1)
    assert abs(runs[0].log_z - runs[1].log_z) < 4 * np.hypot(*(run.log_z_error for run in runs))
    assert runs[0].log_z_error < 0.01


@pytest.mark.parametrize("chains", [1, 16])
def test_a_narrow_graph_is_exact(chains):
    tree = lattice.Graph([(site, (site - 1) // 2) for site in range(1, 9)], 9)
    model = glass(tree, 1, field=0.5, states=3)
    run = guided(model, chains=chains, particles=32_000 // chains)
    assert run.log_z == pytest.approx(truth.log_z(model), abs=1e-12)
    assert (run.log_z_error, run.bond_dimension, bool(run.converged)) == (0, 0, True)
    assert truth.chi_square_p(model, run.spins) > 1e-3


@pytest.mark.parametrize("model", [OPEN, TORUS, glass(lattice.chain(50), 1)], ids=str)
def test_threads_and_executors_change_nothing(model):
    run = guided(model, threads=1, record=2)
    xr.testing.assert_identical(guided(model, threads=3, record=2), run)
    with ThreadPoolExecutor(2) as executor:
        xr.testing.assert_identical(guided(model, executor=executor, record=2), run)


def test_a_path_can_be_sent_to_another_process():
    run = guided(OPEN, chains=2)
    with ProcessPoolExecutor(1) as executor:
        xr.testing.assert_identical(guided(OPEN, chains=2, executor=executor), run)


@pytest.mark.parametrize("after", [2, 7])
@pytest.mark.parametrize("model", [OPEN, glass(lattice.square(80, 14), 1.2)], ids=str)
def test_a_cut_run_resumes(model, after, tmp_path):
    options, path = {"tolerance": 1e-5 if model is OPEN else 0.1}, tmp_path / "run.nc"
    cuts.interrupt(lambda: guided(model, output=path, **options), after)
    xr.testing.assert_identical(fl.resume(path), guided(model, **options))


def test_frames_show_the_rows_as_they_are_revealed():
    run = guided(OPEN, record=5)
    hidden = run.trajectory.isel(chain=0, draw=0) == 0
    assert hidden.all("col").sum("row").values.tolist() == [24, 18, 12, 6, 0]
    assert ((run.trajectory == run.spins) | (run.trajectory == 0)).all()
    assert fl.plot_film(run).images
    assert len(fl.plot_report(run)) == 4


def test_a_sweep_over_paths():
    scan = fl.sweep(
        {"path": ["temperature", "guided"], "beta": [0.3, 0.5]}, lattice="16x16", seed=0
    )
    assert scan.converged.all()
    errors = np.sqrt((scan.log_z_error**2).sum("path"))
    assert (abs(scan.log_z.diff("path").squeeze()) < 4 * errors).all()
    assert lattice.summary(scan).energy_per_site.sel(statistic="error").notnull().all()


def test_the_command_line(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = "sample --lattice triangular:30x30 --open --beta 0.3 --path guided --seed 0 -o run.nc"
    for command in (sample, "plot run.nc --samples 1"):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        assert not ended.value.code
    assert imread("run.png").shape[:2] == (990, 990)
    assert "path guided, bond_dimension 8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (glass(lattice.cubic(8), 1), {}, "does not serve"),
        (glass(lattice.square(20), 1, states=40), {}, "at most 12 states"),
        (OPEN, {"chains": 1}, "two chains or more"),
        (OPEN, {"steps": 5, "moves": "local"}, "takes no steps or moves"),
        (OPEN, {"path": "rows"}, "path must be one of"),
        (OPEN, {"score": fl.ExternalScore(abs, 900, 2)}, "a score has its own path"),
        (OPEN, {"particles": 10**9}, "of memory"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        guided(model, **options)


def test_the_default_anneals_while_that_is_quick():
    assert fl.sample(glass(open_square(12), 1), rng=0).path == "temperature"


def test_the_default_spends_no_pilot_where_annealing_is_hopeless(monkeypatch):
    monkeypatch.delattr(Planner, "pilot")
    assert fl.sample(OPEN, tolerance=0.001, rng=0).path == "guided"


def test_the_default_leaves_annealing_when_its_pilots_show_it_slow():
    model = glass(open_square(48), 3)
    assert Choice(model, Options()).anneals_first
    run = fl.sample(model, rng=0)
    assert (run.path, bool(run.converged)) == ("guided", True)
    assert run.budget_spent < 10


@pytest.mark.parametrize(
    "named", [{"steps": 8}, {"moves": "local"}, {"control": "pr"}, {"record": 2}]
)
def test_options_of_annealing_keep_the_default_on_it(named):
    with pytest.warns(lattice.ConvergenceWarning):
        assert fl.sample(OPEN, tolerance=0.001, budget=0.05, rng=0, **named).path == "temperature"
