"""Make a training set, fit a score to it from a plain .npy file, and fill in a hidden square."""

import sys

import numpy as np

import fluxlite_nb as fl
import lattice

SIDE, SAMPLES = (8, 4000) if "--quick" in sys.argv else (16, 200_000)

grid = lattice.square(SIDE)
model = lattice.Ising(grid, beta=0.4)
np.save("training.npy", lattice.reference(model, SAMPLES, rng=0).spins)

score = fl.fit(lattice.read_samples("training.npy", grid))  # it sees the spins, and no model

picture = lattice.reference(model, 100, rng=1).spins.values[0, 0]
seen = np.ones(grid.shape, bool)
seen[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4] = False
run = fl.sample(fl.Tilt(reward=fl.Inpainting(picture, seen, sigma=0.1)), score, rng=2)
filled = run.spins.weighted(run.weight).mean(["chain", "draw"]).values

# We know the model here, so we can check: to it, each observation is a field of 1/(2σβ).
posterior = lattice.Ising(grid, model.beta, field=picture * seen / (2 * 0.1 * model.beta))
truth = lattice.reference(posterior, 4000, rng=3).spins.mean(["chain", "draw"]).values
miss = np.sqrt(np.mean((filled - truth)[~seen] ** 2))

print(f"{'picture':{SIDE}}   {'seen':{SIDE}}   filled")
for rows in zip(picture, picture * seen, filled, strict=True):
    print("   ".join("".join(".: +#"[round(2 + 2 * spin)] for spin in row) for row in rows))
print(f"converged: {bool(run.converged)}; the hidden means miss the true posterior's by {miss:.3f}")
