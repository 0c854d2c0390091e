"""Our share of a step's time and memory beside DistilBERT's, at 128 tokens and 8 particles.

DistilBERT is timed once. Each run then steers a stand-in that gives an array of the same size, and
all of a run's time outside the stand-in counts as ours. Under uniform noise a few long steps stand
for the whole run: they cost us more than short ones. Needs PyTorch and transformers.
"""

import time
import timeit
import tracemalloc

import numpy as np

import fluxlite_nb as fl
from runs.distilbert import Networks

LENGTH, STATES, PARTICLES, STEPS = 128, 30_522, 8, 6
ANNEALED = fl.Tilt(1.5)
REWARDED = fl.Tilt(reward=lambda x: (x % 2).mean(axis=1))
INPAINTED = fl.Tilt(reward=fl.Inpainting(np.arange(LENGTH), np.arange(LENGTH) % 2 == 0))
CASES = [
    ("masked", "γ = 1.5", ANNEALED, "auto"),
    ("masked", "a reward on complete states", REWARDED, "auto"),
    *(("uniform", "γ = 1.5", ANNEALED, control) for control in ("auto", "vcg", "fkc", "heu", "pr")),
    ("uniform", "a reward on complete states", REWARDED, "auto"),
    ("uniform", "inpainting", INPAINTED, "auto"),
]
OTHER_SHAPES = [(512, 256, 2), (301, 437, 3), (512, 256, 10), (64, 256, 129), (3, 37, 50_257)]


class StandIn:
    """Gives fresh random logits, as a score or a denoiser, and counts its own time and calls."""

    def __init__(self, particles, length, states):
        self.logits = np.random.default_rng(0).standard_normal((length, states), np.float32)
        self.particles, self.seconds, self.calls = particles, 0.0, 0

    def __call__(self, x, *sigma):
        start = time.perf_counter()
        logits = np.tile(self.logits, (len(x), 1, 1))
        np.put_along_axis(logits, x[..., None], 0, axis=2)
        self.seconds, self.calls = self.seconds + time.perf_counter() - start, self.calls + 1
        return logits

    def steer(self, noise, target, control, steps):
        """Our seconds for each call."""
        wrap, mask = (fl.ExternalScore, []) if noise == "uniform" else (fl.MaskedDenoiser, [0])
        model = wrap(self, *self.logits.shape, *mask)
        size = {"steps": steps, "particles": self.particles, "chains": 1}
        self.seconds, self.calls, start = 0.0, 0, time.perf_counter()
        fl.sample(target, model, control=control, rng=0, progress=False, **size)
        return (time.perf_counter() - start - self.seconds) / self.calls

    def measure(self, *case):
        """The same for a longer run, and the peak memory in units of one call's output."""
        brief, steps = (2, STEPS) if case[0] == "uniform" else (None, None)
        self.steer(*case, steps=brief)  # compiles and imports
        tracemalloc.start()
        self.steer(*case, steps=brief)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return self.steer(*case, steps=steps), peak / (self.particles * self.logits.nbytes)


def forward_seconds():
    """The best of three calls of DistilBERT."""
    networks, x = Networks(), np.random.default_rng(0).integers(STATES, size=(PARTICLES, LENGTH))
    return min(timeit.repeat(lambda: networks.logits(x), number=1, repeat=3))


def main():
    network, stand_in = forward_seconds(), StandIn(PARTICLES, LENGTH, STATES)
    print(f"DistilBERT takes {1e3 * network:.0f} ms a call.\n")
    print("| Noise | Target | Control | Ours, ms a call | Our share | Peak memory / output |")
    print("|---" * 6 + "|")
    for noise, name, target, control in CASES:
        ours, peak = stand_in.measure(noise, target, control)
        figures = f"{1e3 * ours:.0f} | {ours / (network + ours):.1%} | {peak:.2f}"
        print(f"| {noise} | {name} | {control} | {figures} |", flush=True)
    print("\n| Particles × sites × states, uniform noise | ns a site | ns a ratio |\n|---|---|---|")
    for particles, length, states in OTHER_SHAPES:
        site = 1e9 * StandIn(particles, length, states).measure("uniform", ANNEALED, "auto")[0]
        site /= particles * length
        print(f"| {particles} × {length} × {states} | {site:.0f} | {site / states:.1f} |")


if __name__ == "__main__":
    main()
