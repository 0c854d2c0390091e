"""Steer DistilBERT to positive sentences, beside D-FKC and best-of-N at equal network calls.

Needs PyTorch and transformers, which downloads both models on first use.
"""

from itertools import combinations

import numpy as np
from scipy import special

import fluxlite_nb as fl
from runs.distilbert import Networks
from runs.experiment import options

BEGINNINGS = ["the movie was long and", "the worst thing about this hotel is", "my dinner was"]
SAMPLERS = {"step by step": {}, "D-FKC": {"scheme": "paper", "control": "fkc", "steps": 16}}
TRIAL_PARTICLES = 16


def steer(networks, denoiser, rng, **settings):
    """One run's sentences, their rewards and their weights, and the calls that it made."""
    networks.calls = 0
    run = fl.sample(fl.Tilt(reward=networks.positivity), denoiser, chains=1, rng=rng, **settings)
    return run.tokens.values[0], run.reward.values[0], run.weight.values[0], networks.calls


def unsteered(networks, denoiser, rng, count):
    """Independent sentences, their rewards, and the calls."""
    networks.calls = 0
    run = fl.sample(fl.Tilt(), denoiser, particles=1, chains=count, rng=rng)
    tokens = run.tokens.values[:, 0].astype(np.int64)
    return tokens, networks.positivity(tokens).numpy().astype(float), networks.calls


def compare(networks, denoiser, budget, repeats, rng):
    """Each method's runs of about `budget` calls, as from `steer`."""
    runs = {}
    for name, settings in SAMPLERS.items():
        runs[name], particles = [], min(TRIAL_PARTICLES, budget)
        spent = steer(networks, denoiser, rng, particles=particles, **settings)[-1]
        for _ in range(repeats):  # copies cost nothing, so each run's size follows the last's cost
            particles = max(1, round(particles * budget / spent))
            runs[name].append(steer(networks, denoiser, rng, particles=particles, **settings))
            spent = runs[name][-1][-1]
    # The first call, on the bare prompt, serves all N.
    count = budget // int((denoiser.template == denoiser.mask).sum())
    draws = [unsteered(networks, denoiser, rng, count) for _ in range(repeats)]
    weighings = {
        "N weighed by e^r": special.softmax,
        "best of N": lambda rewards: np.eye(count)[rewards.argmax()],
        "unsteered": lambda rewards: np.full(count, 1 / count),
    }
    for name, weigh in weighings.items():
        runs[name] = [(tokens, rewards, weigh(rewards), calls) for tokens, rewards, calls in draws]
    return runs


def diversity(sentences, free):
    """The share of one sentence's drawn words that another lacks, over all pairs."""
    words = [sentence[free] for sentence in sentences]
    return np.mean([~np.isin(one, other) for one, other in combinations(words, 2)])


def main():
    quick = options(__doc__).quick
    beginnings, words, budget, repeats = (
        (BEGINNINGS[:1], 2, 6, 2) if quick else (BEGINNINGS, 8, 280, 6)
    )
    networks, rng = Networks(), np.random.default_rng(0)
    rows = {}
    for beginning in beginnings:
        denoiser = networks.denoiser(beginning, words)
        for name, own in compare(networks, denoiser, budget, repeats, rng).items():
            sentences = [rng.choice(tokens, p=weights) for tokens, _, weights, _ in own]
            variety = diversity(sentences, denoiser.template == denoiser.mask)
            rows.setdefault(name, []).append([(w @ r, variety, calls) for _, r, w, calls in own])
            print(f"{name}: {networks.tokenizer.decode(sentences[0][1:-1])}", flush=True)
    print("\n| Method | Calls | Reward | Diversity |\n|---|---|---|---|")
    for name, row in rows.items():
        rewards, variety, calls = np.moveaxis(row, 2, 0)
        error = np.sqrt(rewards.var(axis=1, ddof=1).mean() / rewards.size)
        reward = f"{rewards.mean():.1f} ± {error:.1f}"
        print(f"| {name} | {calls.mean():.0f} | {reward} | {variety.mean():.2f} |")


if __name__ == "__main__":
    main()
