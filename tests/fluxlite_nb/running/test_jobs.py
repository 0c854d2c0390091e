"""A job that cannot fit is refused before it starts."""

import shutil
import tracemalloc

import numpy as np
import pytest

import fluxlite_nb as fl
import lattice
from lattice.runtime import limits
from tests import small

HUGE = lattice.Ising(lattice.square(20_000), beta=0.4)


@pytest.mark.parametrize(
    "job",
    [
        lambda: fl.sample(HUGE),
        lambda: fl.sample(HUGE, small.score()),
        lambda: small.annealed(particles=10**12, steps=None),
        lambda: small.annealed(chains=10**11),
        lambda: small.annealed(steps=10**12),
        lambda: small.annealed(particles=10**5, steps=10**5, record=10**5),
        lambda: small.masked(particles=10**12),
        lambda: lattice.reference(HUGE, 10**5),
        lambda: small.reference(samples=10**13),
    ],
)
def test_too_much_memory(job, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**10)
    with pytest.raises(ValueError, match=r"would need [\d.]+ [GTP]B of memory, and 10 GB is free"):
        job()


@pytest.mark.parametrize("job", [lambda **o: small.annealed(record=12, **o), small.reference])
def test_too_much_disk(job, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"would need [\d.]+ kB of disk .* 1 kB is free"):
        job(output=tmp_path / "run.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("score", [None, small.score])
def test_the_stated_need_is_near_the_real_peak(score, monkeypatch):
    model, needs = lattice.Ising(lattice.square(32), beta=0.4), []
    monkeypatch.setattr(limits, "require_memory", lambda size, *_: needs.append(size))
    for particles in (2, 1024):  # the first run compiles
        tracemalloc.start()
        fl.sample(model, score and score(), chains=8, particles=particles, steps=3, rng=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert 0.5 < needs[-1] / peak < 2


def test_a_run_that_fell_short_is_kept_if_no_stronger_one_fits(monkeypatch):
    monkeypatch.setattr(limits, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(limits, "free_memory", lambda: 10**6)
    chain = fl.FiniteChain(np.arange(1.0, 10).reshape(3, 3) / 45)
    run = fl.sample(fl.Tilt(2.0), chain, steps=4, chains=4, tolerance=1e-3, control="pr", rng=0)
    assert not run.converged
    assert "a stronger run does not fit" in run.reason


def flat_score(x, sigma):
    return np.zeros((*x.shape, 2))


@pytest.mark.parametrize(
    "job",
    [
        lambda n: small.annealed(chains=n(9), particles=n(33), steps=n(12), record=n(3)),
        lambda n: fl.sample(small.TARGET, fl.ExternalScore(flat_score, n(16), n(2)), **small.SIZE),
        lambda n: fl.sample(
            fl.Tilt(n(2)), fl.MaskedDenoiser(small.denoiser, n(6), n(3), n(3)), **small.SIZE
        ),
    ],
)
def test_narrow_numpy_integers_act_as_plain_ones(job):
    assert job(np.uint8).identical(job(int))
