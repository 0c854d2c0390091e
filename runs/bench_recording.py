"""What recording a frame every 25 steps costs a steered run, in time and on disk.

Run it as `python -m runs.bench_recording`.
"""

import tempfile
import time
from pathlib import Path

import fluxlite_nb as fl
import lattice

STEPS, STRIDE, REPEATS = 200, 25, 3
SPINS = 2**19  # in all particles together


def measure(
    target: lattice.Ising, score: fl.PatchScore, path: Path, record: int
) -> tuple[float, int]:
    """The CPU seconds of one run on one thread, and the bytes of its file."""
    particles = SPINS // (4 * target.graph.n_sites)
    size = {"chains": 4, "particles": particles, "steps": STEPS, "record": record}
    began = time.process_time()
    fl.sample(target, score, control="vcg", **size, output=path, overwrite=True, rng=0, threads=1)
    return time.process_time() - began, path.stat().st_size


def main(path: Path) -> None:
    score = fl.fit(lattice.reference(lattice.Ising(lattice.square(16), 0.4), 4000, rng=0))
    frames = STEPS // STRIDE
    print("| Lattice | β | Plain, s | Recorded, s | Overhead | Bits a recorded spin |")
    print("|---|---|---|---|---|---|")
    for side, beta in ((16, 0.3), (16, 0.5), (64, 0.3)):
        target = lattice.Ising(lattice.square(side), beta)
        pairs = [[measure(target, score, path, n) for n in (0, frames)] for _ in range(REPEATS)]
        (plain, small), (recorded, large) = map(min, zip(*pairs, strict=True))
        bits = 8 * (large - small) / (frames * SPINS)
        print(
            f"| {side}×{side} | {beta} | {plain:.2f} | {recorded:.2f} "
            f"| {recorded / plain - 1:.1%} | {bits:.2f} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "run.nc"))
