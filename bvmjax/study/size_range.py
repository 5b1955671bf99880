"""How far a random number of bins must range, so that no posterior has mass beyond.

Measure each evidence against the likelihood of the truth. That of k bins is at most what a
perfect fit would give, less the price of k parameters. The best one is at least that of any one
size, less its misfit. The range ends where the first bound has fallen far below the second.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bvmjax.models.density import common_edges
from bvmjax.priors import Histograms, RandomSize
from bvmjax.priors.random_size import GUARD_SHARE, AbstractSizeLaw
from bvmjax.study.errors import StudyError
from bvmjax.study.resolutions import FINEST, Resolutions, cell_sums

# The common refinement of all sizes up to k has 0.3 k^2 cells.
MOST_BINS, MOST_DYADIC_BINS = 2**12, FINEST
# A posterior mass of 1e-6, times the chance of 1e-6 that a likelihood ratio exceeds 1e6.
_MARGIN = 12 * math.log(10)
_STANDARD_DEVIATIONS = 5
_LIKELY_SHARE, _MOST_LIKELY_SIZES = 0.99, 32
_SMALL_COUNT, _POISSON_TERMS = 20.0, 64


def _expected_log_gamma(concentration: float, means: np.ndarray) -> float:
    """The sum of E log Gamma(concentration + N), over Poisson counts N with these means."""
    large, small = means[means >= _SMALL_COUNT], means[means < _SMALL_COUNT]
    total = np.sum(special.gammaln(concentration + large) + large / (concentration + large) / 2)
    masses = np.exp(-small)
    for count in range(_POISSON_TERMS if small.size else 0):
        total += masses.sum() * math.lgamma(concentration + count)
        masses *= small / (count + 1)
    return total


def _misfit_and_price(
    family: Histograms, masses: np.ndarray, negative_entropy: float, n: int
) -> tuple[float, float, float]:
    """n times the divergence from the truth to its histogram, and the price's mean and sd."""
    size, a = masses.size, family.concentration_at(masses.size)
    fit = n * special.xlogy(masses, size * masses).sum()
    # Beyond this the prior is the uniform density to any n, and log Gamma would lose its digits.
    a = min(a, 1e6 * n)
    log_evidence = (
        n * math.log(size)
        + (_expected_log_gamma(a, n * masses) - size * math.lgamma(a))
        - (math.lgamma(size * a + n) - math.lgamma(size * a))
    )
    price, rounding = fit - log_evidence, 1e-15 * math.lgamma(size * a + n + 2)
    sd = math.sqrt((size - 1) / 2 * (1 + math.log(min(a, 1)) ** 2)) + rounding
    return max(n * negative_entropy - fit, 0.0), price, sd


def _bounds(
    family: Histograms, sizes: np.ndarray, masses: np.ndarray, negative_entropy: float, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on the log-evidence. Only powers of two have a lower one."""
    powers = 2 ** np.arange(int(sizes[-1] - 1).bit_length() + 1)
    coarsened = (masses.reshape(power, -1).sum(axis=1) for power in powers)
    misfit, price, sd = np.transpose(
        [_misfit_and_price(family, each, negative_entropy, n) for each in coarsened]
    )
    lower = -misfit - price - _STANDARD_DEVIATIONS * np.sqrt(2 * misfit + sd**2)
    least_price = np.maximum(price - _STANDARD_DEVIATIONS * sd, 0.0)
    return (
        np.where(np.isin(sizes, powers), np.interp(sizes, powers, lower), -np.inf),
        -sizes * np.interp(np.log(sizes), np.log(powers), least_price / powers),
    )


def _end(
    law: AbstractSizeLaw, sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> int | None:
    """The first size at which the guard band holds nothing that matters, if `sizes` reach it."""
    log_prior = law.log_weights(sizes)
    last_that_matters = sizes[log_prior + upper >= np.max(log_prior + lower) - _MARGIN].max()
    ends = sizes[((1 - GUARD_SHARE) * sizes > last_that_matters) | (sizes == law.last)]
    return int(ends[0]) if ends.size else None


def largest_size(
    family: Histograms, law: AbstractSizeLaw, truth: Resolutions | None, n: int
) -> int:
    """The end of the range. Without a truth, it is for truths that are drawn from the prior."""
    most = MOST_DYADIC_BINS if law.dyadic else MOST_BINS
    if most < law.last < math.inf:
        raise StudyError(f"weights: reach {law.last} bins, and the most is {most}; give fewer")
    for masses in truth.resolutions() if truth else [None]:
        reach = most if masses is None else min(most, masses.size)
        sizes = law.support(reach)
        if reach < law.last < math.inf:
            continue
        if truth is None or masses is None:
            lower = upper = np.zeros(sizes.size)
        else:
            lower, upper = _bounds(family, sizes, masses, truth.negative_entropy, n)
        if end := _end(law, sizes, lower, upper):
            return end
        if reach == most:
            break
    mend = "lower n or the rate" + ("" if law.dyadic else ", or set dyadic = true")
    raise StudyError(f"at n = {n} the posterior may need more than {most} bins, the most; {mend}")


class LikelySizes(NamedTuple):
    """The set K_n on which the posterior of the size settles, and the weight of each size."""

    sizes: np.ndarray
    weights: np.ndarray


def _evidence_variance(first: np.ndarray, second: np.ndarray, n: int) -> float:
    """Of the difference between the log-evidences of two histograms with these masses."""
    edges = common_edges([first.size, second.size])
    widths, middles = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    one, other = (each.size * each[(middles * each.size).astype(int)] for each in (first, second))
    linear = 4 * n * widths @ (np.sqrt(one) - np.sqrt(other)) ** 2
    return linear + (first.size + second.size) / 2 - first.size * second.size * widths @ widths


def likely_sizes(prior: RandomSize, truth: Resolutions, n: int) -> LikelySizes:
    """Each size has the odds with which it beats the best, where evidences are normal."""
    assert isinstance(prior.family, Histograms)
    sizes, fine = np.array(prior.sizes), truth.resolving(prior.sizes[-1])
    masses = [part.clip(min=0) for part in cell_sums(fine, *(common_edges([k]) for k in sizes))]
    misfit, price, _ = np.transpose(
        [_misfit_and_price(prior.family, each, truth.negative_entropy, n) for each in masses]
    )
    scores = np.asarray(prior.log_weights) - misfit - price
    best = masses[np.argmax(scores)]
    variances = np.array([_evidence_variance(each, best, n) for each in masses])
    # The mean of a logistic function under a normal law is close to a normal probability.
    gaps = (scores - scores.max()) / np.sqrt(variances + 8 / math.pi)
    weights = special.softmax(special.log_ndtr(gaps) - special.log_ndtr(-gaps))
    order = np.argsort(-weights)
    kept = np.sort(order[: np.searchsorted(np.cumsum(weights[order]), _LIKELY_SHARE) + 1])
    groups = np.array_split(kept, min(kept.size, _MOST_LIKELY_SIZES))
    shares = np.array([weights[group].sum() for group in groups])
    return LikelySizes(sizes[[group[group.size // 2] for group in groups]], shares / shares.sum())
