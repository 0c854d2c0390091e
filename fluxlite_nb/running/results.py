"""A finished run as an xarray Dataset."""

from typing import Any

import numpy as np
import xarray as xr

from lattice.datasets import SAMPLE_DIMS, Contents, with_verdict

from ..options import Options
from ..smc.outcome import Outcome, pooled_log_z, pooled_log_z_error
from ..smc.planning import Plan


def assemble(
    outcome: Outcome, plan: Plan, options: Options, failed_checks: list[str]
) -> xr.Dataset:
    """The samples with their weights, log Z, the history, and all that repeats the run."""
    path, history = plan.path, outcome.history
    samples, report = path.describe(outcome.values), path.report(history)
    extinct = outcome.log_z == -np.inf
    variables: dict[str, Any] = {
        "weight": (SAMPLE_DIMS, outcome.weight),
        "origin": (SAMPLE_DIMS, outcome.origin.astype(np.int32)),
        # With no log Z, the chains' weights mean something only beside one another.
        "chain_log_z": (
            "chain",
            outcome.chain_log_z - (0 if path.normalised or extinct else outcome.log_z),
        ),
        "ess": (("chain", "step"), history["ess"], {"long_name": "ESS / particles"}),
        "resampled": (("chain", "step"), history["resampled"]),
    }
    if path.normalised and not extinct:
        variables.update(
            log_z=outcome.log_z,
            log_z_error=outcome.log_z_error,
            path_log_z=("step", pooled_log_z(history["log_z"])),
            path_log_z_error=(
                "step",
                np.maximum(pooled_log_z_error(history["log_z"]), outcome.least_error),
            ),
        )
    run = Contents({**samples.variables, **variables, **report.variables}, samples.attrs)
    sizes = {"particles": options.particles, "steps": options.steps}
    run = run.assign_attrs(**report.attrs).assign_attrs(
        control=str(options.control),
        scheme=options.scheme,
        particles=plan.particles,
        chains=options.chains,
        steps=path.steps,
        planned=" ".join(name for name, size in sizes.items() if size is None),
        tolerance=options.tolerance,
        finish=options.finish or "none",
        ess_threshold=options.ess_threshold,
        seed=options.seed,
    )
    return with_verdict(run, failed_checks)
