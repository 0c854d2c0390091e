"""Results with known statistics, made without a sampler."""

import numpy as np
import xarray as xr

from lattice import datasets
from tests import truth


def independent(model, chains, draws, rng=0):
    return datasets.from_spins(truth.draw(model, (chains, draws), rng), model)


def sticky(model, chains, draws, stay, rng):
    """Exact Markov chains that hold still with probability `stay`: τ = (1 + stay)/(1 − stay)."""
    rng = np.random.default_rng(rng)
    fresh = truth.draw(model, (chains, draws), rng)
    latest = np.maximum.accumulate(np.arange(draws) * (rng.random((chains, draws)) > stay), axis=1)
    return datasets.from_spins(np.take_along_axis(fresh, latest[..., None], axis=1), model)


def particles(model, chains, draws, rng):
    """A small SMC run: exact at 0.6·β, weighed to 0.8·β, resampled, and weighed to β."""
    rng = np.random.default_rng(rng)
    spins = truth.draw(model.at(0.6 * model.beta), (chains, draws), rng)
    factor = np.exp(-0.2 * model.beta * model.energy(spins))
    origin = np.array([rng.choice(draws, draws, p=row / row.sum()) for row in factor])
    run = datasets.from_spins(np.take_along_axis(spins, origin[..., None], axis=1), model)
    weight = factor.mean(axis=1, keepdims=True) * np.take_along_axis(factor, origin, axis=1)
    return run.assign(
        weight=(datasets.SAMPLE_DIMS, weight / weight.sum()),
        origin=(datasets.SAMPLE_DIMS, origin),
        chain_log_z=("chain", np.log(weight.mean(axis=1))),
    )


def reweighted(result, rng=0):
    """`result` with random weights, which do not sum to 1."""
    return result.assign(
        weight=result.weight * np.random.default_rng(rng).random(result.weight.shape)
    )


def swept(cells):
    """A sweep over β of `cells`, padded to one size, and then of a cell that failed, at β = 9."""
    betas = [cell.beta for cell in cells] + [9.0]
    cells = [*cells, cells[0].where(False)]
    cells = [cell.assign_coords(chain=cell.chain.values, draw=cell.draw.values) for cell in cells]
    return xr.concat(
        cells, xr.DataArray(betas, dims="beta", name="beta"), data_vars="all", join="outer"
    )
