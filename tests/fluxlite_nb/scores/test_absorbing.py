import numpy as np
import pytest
from scipy import special

import fluxlite_nb as fl
import lattice
from tests import listed_models as listed

LAW = listed.random_law(3, 3, seed=0)
SIZE = {"steps": 3, "particles": 8, "chains": 2, "rng": 1}


def absorbing(elsewhere=None, mask=3):
    """The score of `LAW` under absorbing noise. Training never sets it `elsewhere` than masks."""
    conditionals, turn = listed.exact_conditionals(LAW), 3 - mask

    def sedd(x, sigma):
        x = (x[..., None] + turn) % 4
        log_p = conditionals(x[..., 0]) - np.log(np.expm1(sigma))[:, None, None]
        log_p = np.pad(log_p, [(0, 0), (0, 0), (0, 1)])
        ratios = log_p - np.take_along_axis(log_p, x, axis=2)
        if elsewhere is not None:
            ratios = np.where((x == 3) | (x == np.arange(4)), ratios, elsewhere)
        return np.roll(ratios, -turn, axis=2)

    return sedd


@pytest.mark.parametrize("elsewhere", [None, 0, -np.inf, 2])
@pytest.mark.parametrize("mask", [3, 0, 1])
@pytest.mark.parametrize("options", [{}, {"rate": 1}, {"sigma_range": (0.2, 2.5), "batch": 1}])
def test_an_absorbing_score_is_refused_by_name(elsewhere, mask, options):
    score = fl.ExternalScore(absorbing(elsewhere, mask), 3, 4, **options)
    with pytest.raises(ValueError, match=rf"'sedd' .* fl.MaskedDenoiser\(fn, 3, 4, mask={mask}\)"):
        fl.sample(fl.Tilt(), score, **SIZE)


def test_so_is_one_in_a_product_whose_mask_no_particle_holds():
    logits = special.log_softmax(np.random.default_rng(0).normal(size=20_000))

    def sedd(x, sigma):  # as SEDD scales the output at every site
        ratios = np.tile(logits - np.log(np.expm1(sigma[0])), (*x.shape, 1))
        np.put_along_axis(ratios, x[..., None], 0, axis=2)
        return ratios

    both = [fl.ExternalScore(fn, 2, 20_000) for fn in (lambda *a: 0 * sedd(*a), sedd)]
    with pytest.raises(ValueError, match="mask=19999"):
        fl.sample(fl.Tilt(), fl.Product(both), scheme="paper", **SIZE)


def test_the_denoiser_that_the_refusal_names_has_the_right_law():
    denoiser = fl.MaskedDenoiser(lambda x: absorbing(0)(x, np.ones(len(x))), 3, 4, mask=3)
    listed.assert_follows(fl.sample(fl.Tilt(), denoiser, rng=1), LAW)


@pytest.mark.parametrize(
    "log_p",
    [
        lambda sigma: np.array([0, 0, -np.inf]),
        lambda sigma: np.array([-np.inf, -np.inf, 0]),
        lambda sigma: np.array([0, 0, 4]),
        lambda sigma: np.array([0, 0, 1 / sigma + 3]),
        lambda sigma: np.array([0, 0, -1 / sigma - 3]),
    ],
)
def test_a_uniform_score_may_rule_tokens_out_or_be_far_too_sure(log_p):
    buffer = np.empty((27, 3, 3), np.float32)

    def ratios(x, sigma):
        own = log_p(sigma[0])
        buffer[: len(x)] = own - np.nan_to_num(own, neginf=0)[x][..., None]
        return buffer[: len(x)]

    target = lattice.Potts(lattice.chain(3), 0.5, 3)
    run = fl.sample(target, fl.ExternalScore(ratios, 3, 3), rng=1)
    assert abs(run.log_z - lattice.exact_log_z(target)) < 4 * run.log_z_error < 0.4
