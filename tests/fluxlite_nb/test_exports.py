import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
from tests import small

arviz = pytest.importorskip("arviz")


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_plain_means_are_the_weighted_ones_also_after_reloading(shape, tmp_path):
    small.lopsided(shape).to_netcdf(tmp_path / "run.nc")
    exported = fl.to_arviz(xr.load_dataset(tmp_path / "run.nc"))
    table = arviz.summary(exported, var_names=["magnetization"], kind="stats")
    assert float(table["mean"].iloc[0]) == pytest.approx(-0.8)


def test_a_reference_keeps_its_own_draws():
    reference = small.reference()
    posterior = fl.to_arviz(reference, spins=True).posterior
    np.testing.assert_array_equal(posterior["spins"], reference.spins)
    np.testing.assert_array_equal(posterior["energy"], reference.energy)


def test_copies_do_not_pass_for_independent_draws():
    run = small.steered()
    exported = fl.to_arviz(run, draws=500, spins=True)
    posterior = exported.posterior
    np.testing.assert_allclose(small.TARGET.energy(posterior["spins"]), posterior["energy"])
    assert float(arviz.ess(exported, var_names=["energy"])["energy"]) < 2 * run.weight.size
