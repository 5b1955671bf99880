"""How far a random number of bins must range, so that no posterior has mass beyond.

Measure each evidence against the likelihood of the truth. That of k bins is at most what a
perfect fit would give, less the price of k parameters. The best one is at least that of any one
size, less its misfit. The range ends where the first bound has fallen far below the second.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bvmjax.models.partitions import common_edges
from bvmjax.priors import RandomSize
from bvmjax.priors.random_size import GUARD_SHARE, AbstractSizeLaw
from bvmjax.study.errors import StudyError
from bvmjax.study.fits import AbstractFits, Fit
from bvmjax.study.resolutions import FINEST, USUAL

# The common refinement of all sizes up to k has 0.3 k^2 cells.
MOST_BINS, MOST_DYADIC_BINS = 2**12, FINEST
# A posterior mass of 1e-6, times the chance of 1e-6 that a likelihood ratio exceeds 1e6.
_MARGIN = 12 * math.log(10)
_STANDARD_DEVIATIONS = 5
_LIKELY_SHARE, _MOST_LIKELY_SIZES = 0.99, 12


def _bounds(fits: AbstractFits, sizes: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on the log-evidence. Only powers of two have a lower one."""
    powers = 2 ** np.arange(int(sizes[-1] - 1).bit_length() + 1)
    misfit, price, sd = np.transpose([fit[:3] for fit in fits(powers.tolist(), reach)])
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


def largest_size(law: AbstractSizeLaw, fits: AbstractFits | None, n: int) -> int:
    """The end of the range. Without fits, it is for truths that are drawn from the prior."""
    reaches = fits.reaches if fits else (MOST_DYADIC_BINS,)
    most = reaches[-1] if law.dyadic else MOST_BINS
    if most < law.last < math.inf:
        raise StudyError(f"weights: reach {law.last} bins, and the most is {most}; give fewer")
    for resolution in reaches:
        reach = min(most, resolution)
        sizes = law.support(reach)
        if reach < law.last < math.inf:
            continue
        lower, upper = _bounds(fits, sizes, resolution) if fits else np.zeros((2, sizes.size))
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


def _evidence_variance(first: Fit, second: Fit, n: int) -> float:
    """Of the difference between two log-evidences."""
    sizes = first.values.size, second.values.size
    edges = common_edges(sizes)
    widths, middles = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    one, other = ((middles * size).astype(int) for size in sizes)
    masses = widths * (first.density[one] + second.density[other]) / 2
    linear = n * masses @ (first.values[one] - second.values[other]) ** 2
    return linear + sum(sizes) / 2 - math.prod(sizes) * widths @ widths


def likely_sizes(prior: RandomSize, fits: AbstractFits, n: int) -> LikelySizes:
    """Each size has the odds with which it beats the best, where evidences are normal."""
    sizes = np.array(prior.sizes)
    reach = next((r for r in fits.reaches if r >= max(USUAL, 8 * sizes[-1])), fits.reaches[-1])
    each = fits(sizes.tolist(), reach)
    scores = np.asarray(prior.log_weights) - [fit.misfit + fit.price for fit in each]
    variances = np.array([_evidence_variance(fit, each[np.argmax(scores)], n) for fit in each])
    # The mean of a logistic function under a normal law is close to a normal probability.
    gaps = (scores - scores.max()) / np.sqrt(variances + 8 / math.pi)
    weights = special.softmax(special.log_ndtr(gaps) - special.log_ndtr(-gaps))
    order = np.argsort(-weights)
    kept = np.sort(order[: np.searchsorted(np.cumsum(weights[order]), _LIKELY_SHARE) + 1])
    groups = np.array_split(kept, min(kept.size, _MOST_LIKELY_SIZES))
    shares = np.array([weights[group].sum() for group in groups])
    return LikelySizes(sizes[[group[group.size // 2] for group in groups]], shares / shares.sum())
