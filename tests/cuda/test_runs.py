"""Whole runs on a GPU: their results, their checkpoints, and when they go there at all."""

import logging

import numpy as np
import pytest

import fluxlite_nb as fl
import lattice
from fluxlite_nb.paths import handover
from fluxlite_nb.smc.planning import Size
from lattice.runtime import devices
from tests import cuts, scores, small, truth
from tests.cuda import stand_in

pytestmark = pytest.mark.usefixtures("quick")

GRID = lattice.square(3)
TARGET = lattice.Ising(GRID, 0.45, field=0.2)
SCORE = scores.wrong(GRID, size=0.05)
TINY = {"chains": 2, "particles": 8, "steps": 5, "ess_threshold": 0.9, "rng": 1}


def assert_alike(found, wanted):
    assert found.device == "cuda"
    np.testing.assert_array_equal(found.spins, wanted.spins)
    np.testing.assert_allclose(found.weight, wanted.weight, atol=1e-3)
    np.testing.assert_allclose(found.chain_log_z, wanted.chain_log_z, atol=1e-3)


@pytest.mark.parametrize("steered", [True, False])
def test_a_tiny_run_finds_the_exact_z(steered):
    target, score = lattice.Ising(GRID, 0.35, field=0.1), small.score() if steered else None
    run = fl.sample(target, score, chains=8, particles=16, steps=10, rng=0, device="cuda")
    assert run.device == "cuda"
    assert run.log_z_error < 0.15
    assert abs(run.log_z - truth.log_z(target)) < 4 * run.log_z_error


@pytest.mark.parametrize(
    "options",
    [
        *({"control": name} for name in ("vcg", "fkc", "heu", "pr", "pg")),
        {"control": "vcg", "scheme": "paper"},
        {"control": fl.VCG(["backward", lambda edge: np.tanh(edge.ratio)])},
    ],
    ids=lambda options: str(options)[:45],
)
def test_every_control_does_as_on_the_cpu(options):
    if stand_in.installed and isinstance(options["control"], str):
        pytest.skip("every built-in basis is compiled to PTX in test_twins.py")
    runs = (fl.sample(TARGET, SCORE, **TINY, **options, device=d) for d in ("cuda", "cpu"))
    assert_alike(*runs)


def test_a_reward_in_python_is_asked_on_the_host():
    tilt = fl.Tilt(reward=lambda x: 0.02 * x.sum(axis=1) ** 2)
    assert_alike(*(fl.sample(tilt, SCORE, **TINY, record=2, device=d) for d in ("cuda", "cpu")))


def test_particles_stay_on_the_gpu_through_a_handover(eager, gpu, monkeypatch):
    for name, value in {"ALLOWANCE": 1, "LEG_STEPS": (3, 3)}.items():
        monkeypatch.setattr(handover, name, value)
    monkeypatch.setattr("fluxlite_nb.paths.temperature.tuner.STEPS", 4)
    monkeypatch.setattr("fluxlite_nb.smc.planning.Planner._needed", lambda *_: Size(4, 8))
    on_card = type(gpu.empty((1,), np.int8))
    fetched, fetch = [], on_card.copy_to_host
    monkeypatch.setattr(on_card, "copy_to_host", lambda a: fetched.append(a.dtype) or fetch(a))
    options = {"chains": 2, "particles": 8, "tolerance": 5, "ess_threshold": 1, "rng": 1}
    found, wanted = (fl.sample(TARGET, SCORE, **options, device=d) for d in ("cuda", "cpu"))
    assert_alike(found, wanted)
    assert "handover_beta" in found.attrs
    assert fetched.count(np.int8) == 1
    assert fl.sample(TARGET, SCORE, **options).device == ("cpu" if devices.simulated() else "cuda")


JOBS = {
    "diffusion": lambda **options: fl.sample(TARGET, SCORE, **TINY, **options),
    "temperature": lambda **options: fl.sample(TARGET, **TINY, **options),
    "reference": lambda **options: lattice.reference(
        TARGET, 8, chains=2, burn_in=1, thin=1, rng=1, **options
    ),
}


@pytest.mark.parametrize(("before", "after"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("job", JOBS)
def test_a_checkpoint_resumes_on_the_other_device(job, before, after, tmp_path, monkeypatch):
    pytest.importorskip("netCDF4")
    monkeypatch.setattr("lattice.mcmc.chains.BATCH_WORK", 20)
    cuts.interrupt(lambda: JOBS[job](device=before, output=tmp_path / "cut.nc"), after=2)
    resumed = fl.resume(tmp_path / "cut.nc", device=after)
    assert resumed.device == after
    np.testing.assert_array_equal(resumed.spins, JOBS[job](device="cpu").spins)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_too_large_for_the_gpu_is_refused(job, monkeypatch):
    monkeypatch.setattr("lattice.runtime.cuda.gpu.free_memory", lambda: 1000)
    with pytest.raises(ValueError, match=r"would need .* on the CUDA GPU, and 1 kB is free"):
        JOBS[job](device="cuda")


def test_what_the_gpu_does_not_cover_is_named():
    with pytest.raises(ValueError, match="does not cover the score MaskedDenoiser"):
        small.masked(device="cuda")
    with pytest.raises(ValueError, match="does not cover frustrated models"):
        lattice.reference(lattice.Ising(GRID, 1, -1), 8, device="cuda")


@pytest.fixture
def eager(monkeypatch):
    """Makes "auto" think every job large enough."""
    for name in ("LEAST_JOB", "LEAST_ROUND"):
        monkeypatch.setattr(devices, name, 1e-15)
    monkeypatch.setattr("fluxlite_nb.running.jobs.FULL_GPU", 1)


@pytest.mark.parametrize("job", JOBS)
def test_auto_takes_a_gpu_for_large_jobs_but_never_the_simulator(job, request):
    assert JOBS[job]().device == "cpu"
    request.getfixturevalue("eager")
    assert JOBS[job]().device == ("cpu" if devices.simulated() else "cuda")


@pytest.mark.parametrize("defect", ["idle", "failing", "full"])
@pytest.mark.parametrize("job", JOBS)
def test_auto_leaves_a_faulty_gpu_alone(job, defect, eager, monkeypatch, caplog):
    from lattice.runtime.cuda.loops import Loop

    def start(loop, *args, real=Loop.start):
        if defect == "failing":
            raise RuntimeError("the launch failed")
        if loop.name not in ("propose", "sweep", "_bond"):
            real(loop, *args)

    if devices.simulated():
        pytest.skip('"auto" never takes the simulator')
    monkeypatch.setattr(Loop, "start", start)
    if defect == "full":
        monkeypatch.setattr("lattice.runtime.cuda.gpu.free_memory", lambda: 1000)
    with caplog.at_level(logging.WARNING):
        result = JOBS[job]()
    assert "running on the CPU" in caplog.text
    assert result.identical(JOBS[job](device="cpu"))
