"""Train a small U-Net on 16×16 Ising samples, then steer it in temperature and field.

D-FKC and D-VCG are compared under the paper's weights and exact ones, beside the patch score.
Needs PyTorch. The network is kept in the output folder, and a later run reuses it.
"""

import torch

import fluxlite_nb as fl
import lattice
from runs import unet
from runs.experiment import options

TRAIN_BETA = 0.4
TARGETS = [(0.3, 0.0), (0.45, 0.0), (0.45, 0.2)]  # β and h
SAMPLERS = [
    ("paper", "fkc"),
    ("paper", "vcg"),
    ("exact", "fkc"),
    ("exact", "vcg"),
    ("exact", "auto"),
]
FULL = {"side": 16, "samples": 20_000, "updates": 5000, "steps": 96, "particles": 64, "chains": 8}
QUICK = {"side": 4, "samples": 1000, "updates": 60, "steps": 12, "particles": 32, "chains": 8}


def scores(size, weights):
    """The U-Net and, in a full run, the patch score, from the same samples."""
    model = lattice.Ising(lattice.square(size["side"]), TRAIN_BETA)
    data = lattice.reference(model, size["samples"], rng=0)
    if not weights.exists():
        spins = data.spins.values.reshape(-1, *model.graph.shape)
        torch.save(unet.train(spins, size["updates"]).state_dict(), weights)
    net = unet.UNet()
    net.load_state_dict(torch.load(weights, weights_only=True))
    patch = {} if size is QUICK else {"patch": fl.fit(data)}
    return {"U-Net": unet.as_score(net, model), **patch}


def errors(run, reference, true_log_z):
    """The error of the energy per site, that of log Z, and the row correlations' mean square."""
    energy, truth = (lattice.summary(each).energy_per_site for each in (run, reference))
    miss = energy.sel(statistic="mean") - truth.sel(statistic="mean")
    log_z = "none"
    if "log_z" in run:
        log_z = f"{run.log_z - true_log_z:+.2f} ± {run.log_z_error:.2f}"
    mse = lattice.compare(run, reference).correlation_mse
    return f"{miss:+.3f} ± {energy.sel(statistic='error'):.3f} | {log_z} | {mse:.1e}"


def main():
    args = options(__doc__)
    size = QUICK if args.quick else FULL
    steered = scores(size, args.output / f"unet_{size['side']}.pt")
    budget = {name: size[name] for name in ("steps", "particles", "chains")}
    print("| β, h | Score | Weights | Control | Energy error | log Z error | Correlation MSE |")
    print("|---" * 7 + "|")
    for beta, field in TARGETS[1:2] if args.quick else TARGETS:
        target = lattice.Ising(lattice.square(size["side"]), beta, field=field)
        reference = lattice.reference(target, size["samples"], rng=1)
        # No formula gives log Z in a field, so there it comes from a long annealing run.
        log_z = (
            fl.sample(target, tolerance=0.02, rng=1).log_z if field else lattice.exact_log_z(target)
        )
        for name, score in steered.items():
            for scheme, control in SAMPLERS:
                run = fl.sample(target, score, scheme=scheme, control=control, rng=2, **budget)
                setting = f"{beta}, {field} | {name} | {scheme} | {control}"
                print(f"| {setting} | {errors(run, reference, log_z)} |", flush=True)


if __name__ == "__main__":
    main()
