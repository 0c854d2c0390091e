"""Steer DistilBERT to positive sentences, beside D-FKC and best-of-N at equal network calls.

Needs PyTorch and transformers, which downloads both models on first use.
"""

from itertools import combinations

import numpy as np

import fluxlite_nb as fl
from runs.distilbert import Networks
from runs.experiment import options

BEGINNINGS = ["the movie was long and", "the worst thing about this hotel is", "my dinner was"]


def steer(networks, denoiser, rng, **settings):
    """One run's sentences, their rewards and their weights."""
    run = fl.sample(fl.Tilt(reward=networks.positivity), denoiser, chains=1, rng=rng, **settings)
    return run.tokens.values[0], run.reward.values[0], run.weight.values[0]


def unsteered(networks, denoiser, rng, count):
    """Independent sentences, each revealed in an order of its own, and their rewards."""
    run = fl.sample(fl.Tilt(), denoiser, particles=1, chains=count, rng=rng)
    tokens = run.tokens.values[:, 0].astype(np.int64)
    return tokens, networks.positivity(tokens).numpy()


def trial(networks, denoiser, particles, rng):
    """For each method: one sentence, the mean reward of such a sentence, and the calls made."""
    found = {}

    def record(name, tokens, rewards, weights):
        found[name] = tokens[rng.choice(len(tokens), p=weights)], weights @ rewards, networks.calls
        networks.calls = 0

    networks.calls, words = 0, int((denoiser.template == denoiser.mask).sum())
    record("step by step", *steer(networks, denoiser, rng, particles=particles))
    paper = {"scheme": "paper", "control": "fkc", "steps": 2 * words}
    record("D-FKC", *steer(networks, denoiser, rng, particles=particles, **paper))
    # The first call, on the bare prompt, serves all N.
    tokens, rewards = unsteered(networks, denoiser, rng, max(found["step by step"][2] // words, 1))
    record("best of N", tokens, rewards, np.eye(len(tokens))[rewards.argmax()])
    found["unsteered"] = tokens[0], rewards.mean(), words
    return found


def diversity(sentences, free):
    """The share of one sentence's drawn words that another lacks, over all pairs."""
    words = [sentence[free] for sentence in sentences]
    return np.mean([~np.isin(one, other) for one, other in combinations(words, 2)])


def main():
    quick = options(__doc__).quick
    beginnings, words, particles, repeats = (
        (BEGINNINGS[:1], 2, 2, 2) if quick else (BEGINNINGS, 8, 8, 4)
    )
    networks, rng = Networks(), np.random.default_rng(0)
    rows = {}
    for beginning in beginnings:
        denoiser = networks.denoiser(beginning, words)
        trials = [trial(networks, denoiser, particles, rng) for _ in range(repeats)]
        for name in trials[0]:
            sentences, rewards, calls = zip(*(each[name] for each in trials), strict=True)
            variety = diversity(sentences, denoiser.template == denoiser.mask)
            rows.setdefault(name, []).append((rewards, variety, calls))
            print(f"{name}: {networks.tokenizer.decode(sentences[0][1:-1])}", flush=True)
    print("\n| Method | Calls | Reward | Diversity |\n|---|---|---|---|")
    for name, row in rows.items():
        rewards, variety, calls = map(np.array, zip(*row, strict=True))
        error = np.sqrt(rewards.var(axis=1, ddof=1).mean() / rewards.size)
        reward = f"{rewards.mean():.1f} ± {error:.1f}"
        print(f"| {name} | {calls.mean():.0f} | {reward} | {variety.mean():.2f} |")


if __name__ == "__main__":
    main()
