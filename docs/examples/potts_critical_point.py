"""The critical point of the 3-state Potts model, by finite-size scaling of its Binder cumulant."""

import sys

import numpy as np
from scipy.optimize import curve_fit

import lattice

SIDES, SAMPLES = ([6, 10, 16], 1000) if "--quick" in sys.argv else ([12, 16, 24, 32], 4000)
GUESS = 1.0
OMEGA = 4 / 5  # the exponent of the leading correction to scaling

rng = np.random.default_rng(0)  # one Generator for all points, so that their errors are independent
points = []
for side in SIDES:
    for beta in GUESS + np.linspace(-0.4, 0.4, 5) / side:  # the critical region narrows with size
        model = lattice.Potts(lattice.square(side), beta, states=3)
        binder = lattice.summary(lattice.reference(model, SAMPLES, rng=rng)).binder
        points.append([side, beta, *binder.sel(statistic=["mean", "error"]).values])
sides, betas, binders, errors = np.transpose(points)


def scaling_form(point, beta_c, nu, correction, *polynomial):
    """One curve in (β − β_c)·L^(1/ν) for all sides L, and a correction that fades with L."""
    side, beta = point
    return np.polyval(polynomial, (beta - beta_c) * side ** (1 / nu)) + correction / side**OMEGA


start = [GUESS, 1, 0, 0, 0, 0.1, 0.6]
fit, covariance = curve_fit(scaling_form, (sides, betas), binders, start, errors, True)
(beta_c, nu), (beta_c_error, nu_error) = fit[:2], np.sqrt(covariance.diagonal()[:2])
chi_square = np.sum(((scaling_form((sides, betas), *fit) - binders) / errors) ** 2)

print(f"β_c = {beta_c:.4f} ± {beta_c_error:.4f}   (exact: {np.log(1 + np.sqrt(3)):.4f})")
print(f"ν   = {nu:.2f} ± {nu_error:.2f}       (exact: {5 / 6:.2f})")
print(f"χ²  = {chi_square:.0f} for {len(points) - len(fit)} degrees of freedom")
