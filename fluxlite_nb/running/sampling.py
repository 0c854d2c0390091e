"""`sample`: plan a run, make it, and check it."""

from concurrent.futures import Executor
from typing import Any

import xarray as xr

from lattice.datasets import announced
from lattice.moves import Move
from lattice.runtime import store, streams
from lattice.runtime.jobs import Execution

from ..options import Options
from .jobs import SampleJob


def sample(
    target: Any,
    score: Any = None,
    *,
    path: str = "auto",
    control: Any = "auto",
    scheme: str = "exact",
    particles: int | None = None,
    chains: int = 16,
    steps: int | None = None,
    tolerance: float = 0.1,
    budget: float | None = None,
    moves: str | Move | None = None,
    finish: str | None = "auto",
    ess_threshold: float = 0.5,
    record: int | None = None,
    output: store.StrPath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rng: streams.Seed = None,
    threads: int | None = None,
    device: str = "auto",
    executor: Executor | None = None,
) -> xr.Dataset:
    """Draw weighted samples of `target`, and estimate its log Z, by sequential Monte Carlo.

    Parameters
    ----------
    target : lattice.Ising, lattice.Potts or Tilt
    score : optional
        The diffusion model to steer. Without one, the target's Hamiltonian leads the way.
    path : {"auto", "temperature", "guided"}
        With no score: anneal from β = 0, which gives curves along β; or reveal a two-dimensional
        lattice or a narrow graph behind a look-ahead, in a time linear in its size. "auto" anneals
        if that is planned to take under ten seconds, or if `steps`, `moves`, `control` or `record`
        is given, and else takes the faster. The attribute `path` says what ran.
    control : str or control object
        How jump rates are chosen: "auto", or the paper's "vcg", "fkc", "heu", "pr" or "pg", or
        an object such as `VCG(bases=...)`.
    scheme : {"exact", "paper"}
        Exact weights, or the paper's first-order weights, grid and ramp, which are biased.
    particles, steps : int, optional
        Particles in each chain, and steps along the path. A pilot run plans whichever is not
        given. With both given, the control adapts on the run's own particles.
    chains : int
        Independent chains, whose spread gives the errors.
    tolerance : float
        The largest acceptable error of log Z.
    budget : float, optional
        The most processor seconds to plan for, over all pilots and attempts. They are counted by a
        table of costs, never by the clock. By default 0.3 for each site, from 120 to 10,000; or 120
        if the job cannot anneal. At the limit, the best result so far is returned with its verdict.
    moves : str or lattice.Move, optional
        The moves on the temperature path: a name in `lattice.moves.NAMED`, or your own.
    finish : {"auto", None}
        Whether a steered run may end on the temperature path. A named control implies None.
    ess_threshold : float
        A chain resamples when its ESS falls below this share of its particles.
    record : int, optional
        How many frames of the particles to keep, at most one a step. See `trace_back`.
    output : path, optional
        A netCDF file that frames stream to. The run then keeps checkpoints, for `resume`.
    overwrite : bool
        Whether `output` may replace a file, or a cut run.
    progress : bool, optional
        Whether to show a progress bar; by default, on a terminal.
    rng : int or numpy.random.Generator, optional
        One seed gives the same result on any number of threads.
    threads : int, optional
        By default, all cores.
    device : {"auto", "cpu", "cuda"}
        "auto" takes a CUDA GPU for a large job, if there is one. Devices agree in law only.
    executor : concurrent.futures.Executor, optional
        Runs each chain as a task, on one thread unless `threads` is given. The result is the same.

    Returns
    -------
    xarray.Dataset
        Always average with its `weight`. If `converged` is false, the attribute `reason` says why,
        and so does a `lattice.ConvergenceWarning`.

    References
    ----------
    FluxLite, arXiv:2609.35947, for the controls of the diffusion path.
    Hukushima and Iba, AIP Conf. Proc. 690, 200 (2003), for population annealing.
    Del Moral, Doucet and Jasra, J. R. Stat. Soc. B 68, 411 (2006), for backward kernels.

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.4)
    >>> run = fl.sample(model, rng=0)
    >>> bool(run.converged), bool(abs(run.log_z - lattice.exact_log_z(model)) < 0.1)
    (True, True)
    """
    options = Options(
        path=path,
        control=control,
        scheme=scheme,
        particles=particles,
        chains=chains,
        steps=steps,
        tolerance=tolerance,
        budget=budget,
        moves=moves,
        finish=finish,
        ess_threshold=ess_threshold,
        seed=streams.resolve_seed(rng),
    )
    job = SampleJob(target, score, options, 0 if record is None else record)
    execution = Execution.checked(executor, progress, threads, device)
    return announced(job.start(execution, output, overwrite))
