import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
import lattice
from fluxlite_nb import cli, recipes
from fluxlite_nb.cli.tables import with_error
from fluxlite_nb.scores.training import Untrained
from tests import small

MODEL = "--lattice 4x4 --beta 0.45 --field 0.1"
SIZE = "--chains 3 --particles 21 --steps 12 --seed 1 --ess-threshold 0.8"


@pytest.fixture
def fluxlite(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        with pytest.raises(SystemExit) as exit_:
            cli.main(shlex.split(command))
        return exit_.value.code or 0, *capsys.readouterr()

    return run


def test_the_main_job(fluxlite):
    size = "--particles 128 --steps 32 --seed 1"
    status, out, err = fluxlite(f"sample {MODEL} --train-beta 0.3 {size} -o run.nc")
    run = xr.load_dataset("run.nc")
    assert (status, err) == (0, "")
    assert with_error(float(run.log_z), float(run.log_z_error)) in out
    assert abs(run.log_z - lattice.exact_log_z(small.TARGET)) < 3 * run.log_z_error
    assert fluxlite("reference --lattice 4 --beta 0.3 --samples 4000 --seed 0 -o ref.nc")[0] == 0
    assert fluxlite("fit ref.nc -o score.nc")[0] == 0
    assert fluxlite(f"sample {MODEL} --score score.nc {size} -o again.nc")[0] == 0
    xr.testing.assert_identical(xr.load_dataset("again.nc"), run)
    assert "w2_energy" in fluxlite("summary run.nc --against ref.nc")[1]


def test_flags_are_the_python_options(fluxlite):
    small.score().save("score.nc")
    flags = "--control vcg --bases minimal --bases mid --damping 0.5 --record 2 --tolerance 1e-6"
    status, out, err = fluxlite(
        f"sample {MODEL} {SIZE} --score score.nc {flags} --progress -o a.nc"
    )
    expected = small.steered(control=fl.VCG(["minimal", "mid"], 0.5), record=2, tolerance=1e-6)
    xr.testing.assert_identical(xr.load_dataset("a.nc"), expected)
    assert (status, fluxlite("summary a.nc")[0]) == (3, 3)
    assert "not converged: " in out
    assert "sampling" in err


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("6", lattice.square(6)),
        ("3X5", lattice.square(3, 5)),
        ("2x3x4", lattice.cubic(2, 3, 4)),
        ("chain:9", lattice.chain(9)),
        ("honeycomb:2x3", lattice.honeycomb(2, 3)),
        ("triangular:4", lattice.triangular(4)),
    ],
)
def test_lattice_names(name, graph):
    assert recipes.build_graph(name) == graph


def test_potts_open_boundaries_and_coupling_files(fluxlite):
    Path("g.txt").write_text("3 2\n1 2 1\n2 3 -2\n")
    models = {
        "--lattice 3x4 --open --states 3": lattice.Potts(lattice.square(3, 4, False), 0.5, 3),
        "--coupling-file g.txt": lattice.Ising(lattice.Graph([(0, 1), (1, 2)], 3), 0.5, [-1, 2]),
    }
    for flags, model in models.items():
        fluxlite(
            f"reference {flags} --beta 0.5 --samples 8 --burn-in 1 --thin 1 -o r.nc --overwrite"
        )
        assert lattice.model_of(xr.load_dataset("r.nc")) == model


def test_fit_reads_plain_arrays(fluxlite, monkeypatch):
    fitted = []
    monkeypatch.setattr(fl, "fit", lambda *args: fitted.append(args) or small.score())
    spins = small.reference().spins.values.reshape(-1, 16)
    np.savetxt("x.csv", spins > 0, "%d", ",")
    assert "add --lattice" in fluxlite("fit x.csv -o s.nc")[2]
    assert fluxlite(f"fit x.csv {MODEL} -o s.nc")[0] == 0
    ((data, model),) = fitted
    np.testing.assert_array_equal(data.spins.values.reshape(-1, 16), spins)
    assert model == small.TARGET


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--beta -1", "beta must be at least 0"),
        ("--beta nan", "beta must be a finite"),
        ("--beta hot", "--beta"),
        ("--beta 1e300", "--beta: beta must be from 0 to 1e+30, got 1e+300"),
        ("--beta 1e20", "--beta: beta × coupling must be at most"),
        ("--field 1e40", "--field: field must be from"),
        ("--field=1e20", "--beta and --field"),
        ("--coupling -1e40", "--coupling"),
        ("--tolerance 1e-300", "--tolerance: tolerance must be at least 1e-30"),
        ("--tolerance 1e300", "--tolerance"),
        ("--train-beta 1e40", "--train-beta"),
        ("--train-beta 1e-300", "--train-beta"),
        ("--control vcg --penalty 1e300", "--penalty"),
        (f"--steps {10**40}", "--steps"),
        ("--train-beta -1", "train_beta"),
        ("--particles 0", "particles"),
        ("--particles 1000000000000", "of memory"),
        ("--record -1", "record"),
        ("--lattice 1x8", "side of length 1"),
        ("--lattice kagome:4", "kind"),
        ("--open", "periodic square"),
        ("--first-site 1", "only to a coupling file"),
        ("--states 3", "Ising target"),
        ("--control best", "--control"),
        ("--control fkc --damping 0.5", "takes no damping"),
        ("--control vcg --bases maximal", "maximal"),
        ("--score taken.nc", "not both"),
        ("--partcles 4", "--particles"),
        ("-o taken.nc", "exists"),
        ("-o missing/run.nc", "cannot write"),
        ("-o .", "folder"),
        ("-o x.npz", "named like a NumPy file"),
        ("-o x.nc.GZ", "named like a compressed file"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(flags, cause, fluxlite, monkeypatch):
    monkeypatch.delattr(Untrained, "trained")
    Path("taken.nc").write_text("mine")
    status, out, err = fluxlite(f"sample {MODEL} --train-beta 0.3 {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]


def test_no_command_writes_under_the_name_of_another_format(fluxlite, monkeypatch):
    small.reference(output="beta0.45")
    Path("scan.toml").write_text("lattice = 4\n[grid]\nbeta = [0.1]")
    monkeypatch.setattr(fl, "fit", None)
    monkeypatch.setattr(fl, "plot_report", None)
    for command in (f"reference {MODEL} --samples 8", "fit beta0.45", "plot beta0.45"):
        status, _, err = fluxlite(f"{command} -o x.csv")
        assert (status, "output" in err, "csv" in err) == (2, True, True)
    assert "would be a folder" in fluxlite("sweep scan.toml -o x.zarr")[2]
    with pytest.raises(ValueError, match=r"end its name in \.nc"):
        small.score().save("x.pt")
    assert {file.name for file in Path().iterdir()} == {"beta0.45", "scan.toml"}


def test_ctrl_c_even_in_training_then_resume(fluxlite, monkeypatch):
    score = small.score()

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Untrained, "trained", stop)
    status, _, err = fluxlite(f"sample {MODEL} {SIZE} --control vcg --train-beta 0.3 -o run.nc")
    assert (status, "fluxlite resume run.nc" in err) == (130, True)
    assert "unfinished" in fluxlite("summary run.nc")[2]
    monkeypatch.setattr(Untrained, "trained", lambda *_: score)
    assert "log_z" in fluxlite("resume run.nc")[1]
    xr.testing.assert_identical(xr.load_dataset("run.nc"), small.steered())
    assert "nothing to resume" in fluxlite("resume other.nc")[2]


def test_sweep_summary_and_plot(fluxlite):
    toml = "lattice = 4\nparticles = 64\nsteps = 8\nrecord = 2\n[grid]\nbeta = {}"
    Path("scan.toml").write_text(toml.format([0.1, 0.2]))
    assert fluxlite("sweep scan.toml --workers 1")[0] == 0
    Path("scan.toml").write_text(toml.format([0.1, 0.2, -1]))
    status, out, _ = fluxlite("sweep scan.toml")
    assert (status, "2 converged, 0 did not, 1 failed" in out) == (3, True)
    assert fluxlite("summary results/scan")[1] in out
    cell = next(Path("results/scan/cells").iterdir())
    for flags in ("results/scan -y log_z", f"{cell} --film", f"{cell} --against {cell}"):
        assert fluxlite(f"plot {flags} -o plot.png --dpi 20 --overwrite")[0] == 0
        assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in fluxlite(f"plot {cell} -o plot.png")[2]


def test_the_version_needs_no_install(fluxlite):
    assert fluxlite("--version") == (0, f"fluxlite, version {fl.__version__}\n", "")


def test_a_command_does_not_import_dask(tmp_path):
    args = ["reference", *MODEL.split(), "--samples", "64", "-o", tmp_path / "ref.nc"]
    command = [sys.executable, "-X", "importtime", "-m", "fluxlite_nb", *args]
    done = subprocess.run(command, cwd=Path(fl.__file__).parents[1], capture_output=True, text=True)
    assert "wrote" in done.stdout
    assert not [line for line in done.stderr.splitlines() if " dask.base" in line]


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "fluxlite_nb", "sample", "--help"]
    done = subprocess.run(command, cwd=Path(fl.__file__).parents[1], capture_output=True, text=True)
    assert "--train-beta" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported & {"click", "numpy", "numba", "xarray", "matplotlib"} == {"click"}


def test_the_plan_is_logged_and_the_budget_named(fluxlite):
    flags = "--path temperature --tolerance 0.001 --budget 0.01 --seed 0 -v"
    status, out, err = fluxlite(f"sample {MODEL} {flags}")
    assert status == 3
    assert "the budget of 0.01 s allows no more: raise budget" in out
    assert "attempt 1, 16 chains of" in err
    assert fluxlite(f"reference {MODEL} --samples 64 --budget 1 --moves local --seed 0")[::2] == (
        0,
        "",
    )
