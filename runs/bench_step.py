"""Times one D-VCG step, score included, beside the same step in vectorised NumPy.

Run it as `python -m runs.bench_step`.
"""

import time
import tracemalloc
from functools import partial

import numpy as np

import fluxlite_nb as fl
import lattice
from fluxlite_nb.controls.named import rule_for
from fluxlite_nb.paths.diffusion.schemes import ExactDiffusion
from fluxlite_nb.paths.diffusion.spin_walker import SpinWalker
from tests import twins

SITE_UPDATES = 2**21  # in one step
STEPS = 50
ROUNDS = 3


def target_on(side: int) -> lattice.Ising:
    return lattice.Ising(lattice.square(side), beta=0.45, field=0.2)


def ours(score: fl.PatchScore, side: int, control: str, threads: int) -> float:
    """Nanoseconds a site for a whole call of `fl.sample`, with θ adapting in 16 chains."""
    particles = SITE_UPDATES // side**2 // 16
    start = time.perf_counter()
    options = {"control": control, "particles": particles, "steps": STEPS, "threads": threads}
    fl.sample(target_on(side), score, **options, finish=None, rng=0, progress=False)
    return (time.perf_counter() - start) / (STEPS * 16 * particles * side**2) * 1e9


def numpy_twin(score: fl.PatchScore, side: int, site_updates: int) -> float:
    """The same for the twin, which is spared resampling and the result."""
    target, rng = target_on(side), np.random.default_rng(0)
    walker = SpinWalker(target, score)
    path = ExactDiffusion(walker, rule_for("vcg", walker.regime), STEPS)
    x = rng.choice(np.int8([-1, 1]), (site_updates // side**2, side, side))
    weight = np.full((1, len(x)), 1 / len(x))
    seen = twins.look(x, score, target, path.level(0))
    start = time.perf_counter()
    for step in range(STEPS):
        here, there = path.level(step), path.level(step + 1)
        theta = path.rule.choose(seen["source"][None], twins.divergence(seen)[None], weight, 0)[0]
        look = partial(twins.look, score=score, target=target, level=there)
        x, seen, _ = twins.step(
            x, seen, look, theta, here.sigma - there.sigma, lambda p: rng.random(p.shape, "f") < p
        )
    return (time.perf_counter() - start) / (STEPS * x.size) * 1e9


def peak_bytes(score: fl.PatchScore, side: int) -> float:
    tracemalloc.start()
    ours(score, side, "auto", 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / SITE_UPDATES


def main() -> None:
    score = fl.fit(lattice.reference(lattice.Ising(lattice.square(16), 0.4), 4000, rng=0))
    cases = [("vcg", 1), ("vcg", 2), ("fkc", 1), ("heu", 1), ("auto", 1)]
    print("| Lattice | NumPy | vcg | Gain | 2 threads | fkc | heu | auto | Bytes a site |")
    print("|---" * 9 + "|")
    for side in (16, 23, 32, 64):
        best = [min(ours(score, side, *case) for _ in range(ROUNDS)) for case in cases]
        vcg, paired, fkc, heu, auto = best
        # The twin gets whichever batch suits its cache best.
        twin = min(numpy_twin(score, side, size) for size in (2**15, 2**17))
        print(
            f"| {side}×{side} | {twin:.0f} | {vcg:.1f} | {twin / vcg:.1f}× | {vcg / paired:.2f}× "
            f"| {fkc:.1f} | {heu:.1f} | {auto:.1f} | {peak_bytes(score, side):.0f} |"
        )


if __name__ == "__main__":
    main()
