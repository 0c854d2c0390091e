"""A small U-Net score for Ising spins, trained by denoising score entropy."""

import numpy as np
import torch
from torch import nn

import fluxlite_nb as fl
import lattice

LEAST_SIGNAL, MOST_SIGNAL = 0.01, 0.99  # training draws a = e^(−σ) evenly from this range
BATCH = 32


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="circular"), nn.SiLU()
    )


class UNet(nn.Module):
    """Gives each flip's log ratio on a torus whose sides are multiples of 4."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.down = nn.ModuleList([_block(3, width), _block(width, width), _block(width, width)])
        self.up = nn.ModuleList([_block(width, width), _block(width, width)])
        self.head = nn.Sequential(nn.Conv2d(width, width, 1), nn.SiLU(), nn.Conv2d(width, 1, 1))

    def forward(self, spins: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
        """`spins` are ±1 as [B, row, col], and the signal `a` is [B, 1, 1]."""
        hidden = torch.stack([spins, a * spins, a.expand_as(spins)], dim=-1).permute(0, 3, 1, 2)
        skips = [self.down[0](hidden)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.avg_pool2d(skips[-1], 2)))
        hidden = skips.pop()
        for block in self.up:
            hidden = block(skips.pop() + nn.functional.interpolate(hidden, scale_factor=2))
        # The network guesses each clean spin's mean from the others, and the noise shrinks it by a.
        return -2 * torch.atanh(a * spins * torch.tanh(self.head(hidden)[:, 0]))


def score_entropy(net: UNet, clean: torch.Tensor) -> torch.Tensor:
    """The denoising score entropy of a site, up to a constant."""
    a = torch.empty(len(clean), 1, 1).uniform_(LEAST_SIGNAL, MOST_SIGNAL)
    kept = torch.where(torch.rand(clean.shape) < (1 + a) / 2, 1.0, -1.0)
    log_ratio = net(clean * kept, a)
    return (log_ratio.exp() - (1 - a * kept) / (1 + a * kept) * log_ratio).mean()


def train(spins: np.ndarray, updates: int, seed: int = 0) -> UNet:
    """Fit a U-Net to ±1 `spins` [sample, row, col] drawn in zero field."""
    torch.manual_seed(seed)
    net, data = UNet(), torch.tensor(spins, dtype=torch.float32)
    data = torch.cat([data, -data])
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=updates)
    for _ in range(updates):
        optimizer.zero_grad()
        score_entropy(net, data[torch.randint(len(data), (BATCH,))]).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        schedule.step()
    return net.eval()


def as_score(net: UNet, trained_on: lattice.Ising) -> fl.ExternalScore:
    """`net` in the form that `fl.sample` takes."""
    shape = trained_on.graph.shape

    @torch.no_grad()
    def log_ratios(x: np.ndarray, sigma: np.ndarray) -> torch.Tensor:
        up = torch.tensor(x, dtype=torch.float32)
        a = torch.tensor(np.exp(-sigma), dtype=torch.float32)
        flip = net((2 * up - 1).view(-1, *shape), a.view(-1, 1, 1)).reshape(x.shape)
        return torch.stack([up * flip, (1 - up) * flip], dim=-1)

    trained = (-np.log(MOST_SIGNAL), np.inf)
    return fl.ExternalScore(log_ratios, shape, 2, trained_on, sigma_range=trained, batch=64)
