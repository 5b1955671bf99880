"""Statistical comparisons. Each fails by chance about once in 15,000 times."""

import numpy as np
import pytest
from scipy import stats

STANDARD_ERRORS = 4.0
SIGNIFICANCE = 2 * stats.norm.sf(STANDARD_ERRORS)


def agrees(estimate, expected, *standard_errors, rounding=0.0):
    """Whether two figures differ by no more than their errors explain."""
    allowed = STANDARD_ERRORS * np.sqrt(sum(np.square(error) for error in standard_errors))
    return bool(np.all(np.abs(np.asarray(estimate) - expected) <= allowed + rounding))


def mean_agrees(values, expected):
    """The t-test, of each column."""
    values = np.asarray(values, float)
    widening = stats.t.isf(SIGNIFICANCE / 2, len(values) - 1) / STANDARD_ERRORS
    return agrees(values.mean(axis=0), expected, widening * stats.sem(values))


def follows(draws, cdf):
    """Whether independent draws pass the Kolmogorov-Smirnov test of a continuous law."""
    return stats.ks_1samp(np.asarray(draws), cdf, method="asymp").pvalue > SIGNIFICANCE


def follows_discrete(draws, law):
    """The same for whole numbers, which are spread uniformly over their steps of the CDF."""
    values, inverse = np.unique(np.asarray(draws), return_inverse=True)
    below, through = law.cdf(values - 1)[inverse], law.cdf(values)[inverse]
    spread = np.random.default_rng(0).random(inverse.size)
    return follows(below + spread * (through - below), stats.uniform.cdf)


def matches(row, coverage, bias, replications, bias_unit=0.0):
    """Whether rows of a summary agree with figures from that many other replications."""
    pooled = (row.coverage * row.replications + np.multiply(coverage, replications)) / (
        row.replications + replications
    )
    error = np.sqrt(pooled * (1 - pooled) * (1 / row.replications + 1 / replications))
    their_error = row.empirical_sd / np.sqrt(replications)
    return agrees(row.coverage, coverage, error, rounding=5e-4) and agrees(
        row.bias, bias, row.bias_se, their_error, rounding=bias_unit / 2
    )


def close(expected, **tolerances):
    """`pytest.approx`, which does not take JAX's arrays."""
    return pytest.approx(np.asarray(expected), **tolerances)
