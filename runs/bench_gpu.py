"""Times the CUDA path beside one CPU thread, and beside the same D-VCG step in PyTorch.

Run it on a machine with a GPU, as `python -m runs.bench_gpu`. It needs the extras cuda and torch.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import fluxlite_nb as fl
import lattice
from fluxlite_nb.options import Control
from fluxlite_nb.paths.diffusion.schemes import ExactDiffusion
from fluxlite_nb.paths.diffusion.spin_proposal import SpinProposal
from fluxlite_nb.scores.families import FEATURES

CHAINS = 16
CROSS = [(0, -1), (0, 1), (-1, 0), (1, 0)]
SIZES = {"site": 1, "cross": 4, "plus": 5, "3x3": 9, "5x5": 25, "10x10": 100}


def shifted(field: torch.Tensor, offsets: list[tuple[int, int]]) -> torch.Tensor:
    return sum(field.roll((-r, -c), (1, 2)) for r, c in offsets)


def box(field: torch.Tensor, span: range) -> torch.Tensor:
    return shifted(shifted(field, [(0, c) for c in span]), [(r, 0) for r in span])


def patch_sum(name: str, field: torch.Tensor, sign: int) -> torch.Tensor:
    """The sum over each patch of a family, or with `sign` = −1 over the patches of each site."""
    if name in ("site", "cross", "plus"):
        return (field if name != "cross" else 0) + (shifted(field, CROSS) if name != "site" else 0)
    if name == "10x10":
        field = box(field, range(0, 6 * sign, 5 * sign))
    return box(field, range(-1, 2) if name == "3x3" else range(-2, 3))


def patch_model(x: torch.Tensor, theta: np.ndarray, rate: np.ndarray) -> tuple[torch.Tensor, ...]:
    """log p and its rate as [particle, 2], and each flip's log ratio, on an even torus."""
    both, bonds = np.stack([theta, rate], axis=1), x * shifted(x, CROSS)
    totals = bonds.sum((1, 2))[:, None] * x.new_tensor(both[0] / 2)
    ratios = -2 * theta[0] * bonds
    for name, size in SIZES.items():
        sums = np.arange(-size - 2, size + 3)[:, None] / size
        f = sum(both[i] * sums**d for i, (family, d) in enumerate(FEATURES) if family == name)
        up, here, down = f[4:, :1], f[2:-2], f[:-4, :1]
        table = x.new_tensor(np.hstack([here, (up + down) / 2 - here[:, :1], (up - down) / 2]))
        anchors = (slice(None), *[slice(None, None, 2 if name == "10x10" else 1)] * 2)
        found = table[patch_sum(name, x, 1)[anchors].long() + size]
        totals += found[..., :2].sum((1, 2))
        spread = x.new_zeros((*x.shape, 2))
        spread[anchors] = found[..., 2:]
        u, w = patch_sum(name, spread, -1).unbind(-1)
        ratios += u - x * w
    return totals, ratios


def evaluate(x: torch.Tensor, path: ExactDiffusion, step: int) -> tuple[torch.Tensor, ...]:
    """log q and g⁰, ρ, and the rates out and back of backward, anneal, anchor and energy flux."""
    proposal, level = path.proposal, path.level(step)
    gamma, beta, field = proposal.gamma, proposal.target.beta, float(proposal.target.field)
    totals, ratios = patch_model(x, *proposal.score.coefficients(level.sigma))
    ramps = x.new_tensor([level.ramp, level.ramp_rate])
    totals = gamma * totals + beta * field * x.sum((1, 2))[:, None] * ramps
    annealed = (gamma * ratios).exp()
    ratio = annealed * (-2 * level.ramp * beta * field * x).exp()
    odds, energy = torch.stack([ratios.exp(), annealed, ratio]), -beta * x * shifted(x, CROSS)
    factors = x.new_tensor([0.5, gamma / 2, gamma / 2])[:, None, None, None]
    out = torch.cat([factors * odds, energy.relu()[None]])
    return totals, ratio, out, torch.cat([factors / odds, (-energy).relu()[None]])


def torch_run(path: ExactDiffusion, particles: int, device: str) -> torch.Tensor:
    """The log-weights of exact D-VCG steps, less a constant. It is spared resampling."""

    def rates(ratio: torch.Tensor, out: torch.Tensor, back: torch.Tensor) -> list[torch.Tensor]:
        bath = 1 / (1 + ratio)
        return [
            theta.matmul(r.flatten(1)).view_as(x) + bath * k for r, k in ((out, ratio), (back, 1))
        ]

    def flip_probability(out: torch.Tensor, back: torch.Tensor) -> torch.Tensor:
        return -out / (out + back) * (-dt * (out + back)).expm1()

    x = 2.0 * torch.randint(2, (particles, *path.proposal.graph.shape), device=device) - 1
    totals, ratio, out, back = evaluate(x, path, 0)
    log_weight, even = x.new_zeros(particles), np.full((1, particles), 1 / particles)
    for step in range(path.steps):
        dt = path.level(step).sigma - path.level(step + 1).sigma
        sums = totals[:, 1], (out - ratio * back).sum((2, 3)).T
        theta = x.new_tensor(path.rule.choose(*(a.cpu().numpy()[None] for a in sums), even, 0)[0])
        forward = flip_probability(*rates(ratio, out, back))
        flipped = torch.rand_like(x) < forward
        x = torch.where(flipped, -x, x)
        totals, ratio, out, back = evaluate(x, path, step + 1)
        there, home = rates(ratio, out, back)
        backward = flip_probability(ratio * home, there / ratio)
        odds = torch.where(flipped, backward / forward, (1 - backward) / (1 - forward))
        log_weight += odds.log().sum((1, 2))
    return (log_weight + totals[:, 0]).cpu()


def seconds(job: Callable[[], object]) -> float:
    """The best of three calls, of which the first also compiles."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def per_update(job: Callable[[int], object], rounds: int, sites: int) -> float:
    """Nanoseconds a site. It is the cost of `rounds` more, so setting up does not count."""
    short, long = (seconds(partial(job, count)) for count in (rounds, 2 * rounds))
    return (long - short) / (rounds * sites) * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide all sizes, for a dry run")
    shrink = parser.parse_args().shrink
    score = fl.fit(lattice.reference(lattice.Ising(lattice.square(16), 0.4), 4000, rng=0))
    side, rounds = max(10, 64 // shrink), max(2, 100 // shrink)
    target = lattice.Ising(lattice.square(side), beta=0.45, field=0.2)
    huge = lattice.Ising(lattice.square(max(4, 1024 // shrink)), beta=0.44)
    common = {"rng": 0, "threads": 1, "progress": False}
    many, few = (CHAINS * math.ceil(size / shrink / CHAINS) for size in (4096, 256))

    def run(score: object, control: str, device: str) -> float:
        size = many if device == "cuda" else few  # a thread's speed does not depend on it
        options = {"control": control, "particles": size // CHAINS, "device": device, **common}
        job = partial(fl.sample, target, score, finish=None, **options)
        return per_update(lambda steps: job(steps=steps), rounds, size * side**2)

    def reference(device: str) -> float:
        job = partial(lattice.reference, huge, 2, chains=2, thin=1, device=device, **common)
        return per_update(lambda sweeps: job(burn_in=sweeps), rounds, 2 * huge.graph.n_sites)

    def baseline(steps: int) -> None:
        proposal = SpinProposal(target, score)
        torch_run(
            ExactDiffusion(proposal, Control.of("vcg").rule(proposal.regime), steps), many, where
        )

    cases = {
        "Diffusion, vcg": partial(run, score, "vcg"),
        "Diffusion, auto": partial(run, score, "auto"),
        "Temperature, pr": partial(run, None, "pr"),
        "Temperature, auto": partial(run, None, "auto"),
        "Swendsen–Wang": reference,
    }
    print("| Job | GPU, ns a site | One thread | Speedup |\n|---|---|---|---|")
    gpu = {}
    for name, case in cases.items():
        gpu[name], cpu = case("cuda"), case("cpu")
        print(f"| {name} | {gpu[name]:.3g} | {cpu:.3g} | {cpu / gpu[name]:.3g}× |", flush=True)
    where = "cuda" if torch.cuda.is_available() else "cpu"
    plain = per_update(baseline, rounds, many * side**2)
    speedup = plain / gpu["Diffusion, vcg"]
    print(
        f"\nPyTorch on the device {where}: {plain:.3g} ns a site, {speedup:.3g}× the time of vcg."
    )
    size = {"chains": 1, "particles": max(1, 500 // shrink), "steps": 2000 // shrink}
    small = lattice.Ising(lattice.square(16), beta=0.45, field=0.2)
    paper = partial(fl.sample, small, score, control="vcg", device="cuda", **size, **common)
    print(f"A run of the paper's size: {seconds(paper):.3g} s.")


if __name__ == "__main__":
    main()
