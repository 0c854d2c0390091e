"""Answers with no sampling error: the target, and what a sampler tends to with many particles."""

from typing import Any

import numpy as np
import xarray as xr

from lattice import cells
from lattice.datasets import SAMPLE_DIMS, setting
from lattice.resampling import normalise, probabilities
from lattice.runtime import checks

from ..options import Options
from ..smc.path import Floats
from ..targets.tilt import Tilt
from .chain import FiniteChain
from .enumeration import Enumeration
from .schemes import PAPER_STEPS, EnumeratedDiffusion, diffusion

SMALLEST = 1e-15  # the paper clips probabilities here before it takes their KL divergence


def exact_law(target: Tilt, chain: FiniteChain) -> xr.Dataset:
    """The tilt p^γ·e^r of `chain`: its `probability`, one dimension a position, and `log_z`.

    Examples
    --------
    >>> law = fl.exact_law(fl.Tilt(2.0), fl.FiniteChain([[0.4, 0.1], [0.2, 0.3]]))
    >>> round(float(np.exp(law.log_z)), 6)  # 0.4² + 0.1² + 0.2² + 0.3²
    0.3
    """
    enumeration = Enumeration(target, chain)
    law = enumeration.table(probabilities(enumeration.log_target))
    return xr.Dataset({"probability": law, "log_z": enumeration.log_z})


def propagate(
    target: Tilt,
    chain: FiniteChain,
    *,
    control: Any = "auto",
    scheme: str = "exact",
    steps: int = PAPER_STEPS,
) -> xr.Dataset:
    """What `sample` tends to as its particles grow in number, found by moving the whole law.

    Returns
    -------
    xarray.Dataset
        `probability` and `log_z`, as from `exact_law`: any difference between the two is bias.
        Along `step`, `gain_variance` is the variance of that step's log-weight increment,
        about dt²·Var g: what a control tries to lower.

    Examples
    --------
    >>> chain, target = fl.FiniteChain([[0.4, 0.1], [0.2, 0.3]]), fl.Tilt(2.0)
    >>> limit = fl.propagate(target, chain, control="fkc", steps=8)
    >>> round(float(np.exp(limit.log_z)), 6)  # exact weights leave no bias
    0.3
    """
    options, steps = Options(control=control, scheme=scheme), checks.count("steps", steps)
    path = diffusion(Enumeration(target, chain), options.steering, options.exact, steps)
    law, log_z, variance = propagate_law(path)
    result = xr.Dataset({"probability": path.enumeration.table(law)})
    if not path.steering.rule.weighted:
        return result
    return result.assign(log_z=log_z, gain_variance=("step", variance))


def distances(result: xr.Dataset, exact: xr.Dataset) -> xr.Dataset:
    """How far a run, or the law from `propagate`, lies from the law that `exact_law` gives.

    Returns
    -------
    xarray.Dataset
        `total_variation`, and the paper's `kl`: KL(exact ‖ result) with both clipped at 10⁻¹⁵,
        which punishes every state that no particle is in.

    References
    ----------
    FluxLite, arXiv:2609.35947.

    Examples
    --------
    >>> chain, target = fl.FiniteChain([[0.4, 0.1], [0.2, 0.3]]), fl.Tilt(2.0)
    >>> run = fl.sample(target, chain, rng=0)
    >>> bool(fl.distances(run, fl.exact_law(target, chain)).total_variation < 0.05)
    True
    """
    if "probability" not in exact:
        raise ValueError(f"exact must come from exact_law, got the variables {list(exact)}")
    truth = exact["probability"].values
    found = _law_of(result)
    if found.shape != truth.shape:
        raise ValueError(f"result must have the shape {truth.shape} of exact, got {found.shape}")
    p, q = (law.clip(SMALLEST) / law.clip(SMALLEST).sum() for law in (truth, found))
    return xr.Dataset(
        {"kl": np.sum(p * np.log(p / q)), "total_variation": abs(truth - found).sum() / 2}
    )


def propagate_law(path: EnumeratedDiffusion) -> tuple[Floats, float, list[float]]:
    """The last law of an infinite population, its log Z, and the increments' variances."""
    law, log_z = path.origin()
    variances = []
    for step in range(path.steps):
        (stage,) = path.stages(step, law[None])
        law, first_half = _reweigh(law, stage.before)
        for jumps in stage.legs:
            law = jumps.evolve(law)
        kept = stage.after > -np.inf
        log_increment = (stage.before + stage.after)[kept]
        variances.append(float(np.cov(log_increment, aweights=law[kept], ddof=0)))
        law, second_half = _reweigh(law, stage.after)
        log_z += first_half + second_half
    return law, log_z, variances


def _reweigh(law: Floats, log_increment: Floats) -> tuple[Floats, float]:
    with np.errstate(divide="ignore"):
        log_law, log_total = normalise(np.log(law) + log_increment)
    return np.exp(log_law), float(log_total)


def _law_of(result: xr.Dataset) -> Floats:
    """The table that `result` holds, or the weighted histogram of its tokens."""
    if "probability" in result:
        return result["probability"].values
    if "tokens" not in result or setting(result, "states") is None:
        raise ValueError(f"result must be a run with tokens or a law, got {list(result)}")
    run = cells.one_result(result)
    tokens = run["tokens"].transpose("position", *SAMPLE_DIMS).values
    law = np.zeros((int(setting(run, "states")),) * len(tokens))
    np.add.at(law, tuple(tokens), cells.weights(run))
    return law
