"""The scripts in docs/examples, at their quick size, against exact answers."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lattice

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"


@pytest.fixture
def variables_of(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, "--quick"])
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name), run_name="__main__"))

    return run


def test_the_potts_critical_point_and_exponent(variables_of):
    found = variables_of("potts_critical_point.py")
    assert abs(found.beta_c - np.log(1 + np.sqrt(3))) < 4 * found.beta_c_error < 0.03
    assert abs(found.nu - 5 / 6) < 4 * found.nu_error < 0.5


def test_the_new_basis_helps_and_keeps_log_z_exact(variables_of):
    found = variables_of("new_basis.py")
    assert found.gain > 3 * found.error
    assert abs(found.added.log_z - lattice.exact_log_z(found.target)) < 4 * found.added.log_z_error


def test_inpainting_finds_the_true_posterior(variables_of):
    found = variables_of("inpainting.py")
    assert found.run.converged
    assert found.score.trained_on is None
    # A mean spin has a variance of at most 1, in the run and in the 4000 true samples.
    error = np.sqrt(float(np.square(found.run.weight).sum()) + 1 / 4000)
    assert found.miss < 3 * error < np.sqrt(np.mean(found.truth[~found.seen] ** 2))
