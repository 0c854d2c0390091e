"""Our share of a step's time and memory beside DistilBERT's, at 128 tokens and 8 particles.

A few long steps stand for the whole run: they cost us more than short ones, and the network the
same. Needs PyTorch and transformers.
"""

import time
import tracemalloc
from dataclasses import replace

import numpy as np

import fluxlite_nb as fl
from runs.distilbert import Networks

LENGTH, PARTICLES, STEPS = 128, 8, 6


def steer(target, denoiser, steps=STEPS):
    # Without resampling, no particle is a copy that the network could skip.
    fl.sample(target, denoiser, steps=steps, particles=PARTICLES, chains=1, ess_threshold=0, rng=0)


def seconds(target, denoiser):
    """The time of one step inside the denoiser, and outside it."""
    spent = []

    def timed(x):
        start = time.perf_counter()
        logits = denoiser.fn(x)
        spent.append(time.perf_counter() - start)
        return logits

    start = time.perf_counter()
    steer(target, replace(denoiser, fn=timed))
    return sum(spent) / STEPS, (time.perf_counter() - start - sum(spent)) / STEPS


def peak_memory(target, denoiser):
    """The most that is held at once, the output included, in units of that output."""
    tracemalloc.start()
    steer(target, denoiser, steps=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (PARTICLES * LENGTH * denoiser.states * 4)


def main():
    denoiser = Networks().denoiser("", LENGTH - 3)
    # The tracer sees only NumPy's memory, so for that a NumPy array stands in for the output.
    blank = replace(denoiser, fn=lambda x: np.zeros((*x.shape, denoiser.states), np.float32))
    targets = {
        "γ = 1.5": fl.Tilt(1.5),
        "a reward on complete states": fl.Tilt(reward=lambda x: (x % 2).mean(axis=1)),
    }
    print("| Target | DistilBERT, ms | Ours, ms | Our share | Peak memory / output |")
    print("|---" * 5 + "|")
    for name, target in targets.items():
        steer(target, blank, steps=1)  # compiles and imports
        network, ours = seconds(target, denoiser)
        times = f"{1e3 * network:.0f} | {1e3 * ours:.0f} | {ours / (network + ours):.1%}"
        print(f"| {name} | {times} | {peak_memory(target, blank):.2f} |")


if __name__ == "__main__":
    main()
