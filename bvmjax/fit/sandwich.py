"""The estimator whose validity needs only the mean to be right, and the guard that rests on it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

# A bias of so many standard deviations costs a 95% interval 0.001 of its coverage.
MOST_GAP = 0.1
_ALLOWANCE = 3.0
_MOST_STEPS, _TOLERANCE, _CLEAR = 200, 1e-11, 3.3


class Estimate(NamedTuple):
    """Coefficients, and each row's part in their error."""

    coefficients: np.ndarray
    influences: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        """By the sandwich formula."""
        return self.influences.T @ self.influences

    def of(self, combinations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimate and the variance of each row's combination of the coefficients."""
        variances = np.sum(combinations @ self.covariance * combinations, axis=1)
        return combinations @ self.coefficients, variances


def _residuals(errors: np.ndarray, logarithmic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those whose mean is 0, and their slopes."""
    return (np.expm1(errors), np.exp(errors)) if logarithmic else (errors, np.ones_like(errors))


def gram(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """x' diag(weights) x."""
    return (x.T * weights) @ x


def _solution(x: np.ndarray, y: np.ndarray, weights: np.ndarray, logarithmic: bool) -> np.ndarray:
    """Newton's method, with steps that move no row's fit by more than 1."""
    coefficients = np.linalg.solve(gram(x, weights), (weights * y) @ x)
    for _ in range(_MOST_STEPS if logarithmic else 0):
        residuals, slopes = _residuals((y - x @ coefficients).clip(-30, 30), logarithmic)
        step = np.linalg.solve(gram(x, weights * slopes), (weights * residuals) @ x)
        coefficients += step / max(1, largest := np.abs(x @ step).max())
        if largest < _TOLERANCE:
            break
    return coefficients


def estimate(
    x: np.ndarray, y: np.ndarray, logarithmic: bool, weights: np.ndarray | None = None
) -> Estimate:
    """The b for which the residuals y - x'b, or exp(y - x'b) - 1, are orthogonal to x.

    With no weights the covariance is the usual HC1. With them it is HC3, which allows for each
    row's leverage.
    """
    given = np.ones(len(y)) if weights is None else weights
    coefficients = _solution(x, y, given, logarithmic)
    residuals, slopes = _residuals(y - x @ coefficients, logarithmic)
    influences = np.linalg.solve(gram(x, given * slopes), x.T * given).T
    if weights is None:
        residuals = residuals * np.sqrt(len(y) / (len(y) - x.shape[1]))
    else:
        leverages = slopes * np.sum(influences * x, axis=1)
        residuals = residuals / np.maximum(1 - leverages, 1e-4)
    return Estimate(coefficients, influences * residuals[:, None])


def _allowance(influences: np.ndarray) -> np.ndarray:
    """The factor on each column's variance where a few skewed rows decide it.

    By the Edgeworth expansion of a t statistic, a 95% interval needs about 1 + 2 skewness^2 / n.
    A sample seldom shows its whole skewness, so this takes the bound that the kurtosis sets on it,
    and half as much again because the weights are estimated from the same rows.
    """
    squares = influences**2
    return 1 + _ALLOWANCE * np.sum((squares / squares.sum(axis=0).clip(min=1e-300)) ** 2, axis=0)


def guarded(draws: np.ndarray, efficient: Estimate) -> np.ndarray:
    """Draws of the coefficients, changed as little as keeps every combination of them honest.

    The theory says that the posterior is that of the efficient estimator, but only where the model
    is nearly right. So the draws are widened along each direction in which they are narrower than
    the sandwich, and moved to within `MOST_GAP` of their standard deviations from the estimate.
    """
    mean, covariance, target = draws.mean(axis=0), np.cov(draws.T), efficient.covariance
    # Chains that are stuck have no spread, and are reported as such.
    covariance = covariance + 1e-12 * np.diag(np.diag(covariance + target))
    ratios, to_axes = linalg.eigh(target, covariance)
    ratios *= _allowance(efficient.influences @ to_axes)
    from_axes, widths = to_axes.T @ covariance, np.sqrt(np.maximum(ratios, 1))
    gap = mean - efficient.coefficients
    kept = MOST_GAP / max(float(np.linalg.norm(gap @ to_axes / widths)), MOST_GAP)
    return efficient.coefficients + kept * gap + ((draws - mean) @ to_axes * widths) @ from_axes


def matters(
    column: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    logarithmic: bool = False,
    weights: np.ndarray | None = None,
) -> bool:
    """Whether a column that is added to the regressors clearly explains some of y."""
    rest = column - x @ np.linalg.lstsq(x, column)[0]
    if not rest.std() > 1e-6 * column.std() > 0:
        return False
    found = estimate(np.column_stack([x, rest / rest.std()]), y, logarithmic, weights)
    return found.coefficients[-1] ** 2 > _CLEAR**2 * found.covariance[-1, -1]
