"""A regression's mean, and the range of a new response, at given regressors."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from bvmjax.fit import summaries
from bvmjax.fit.blocks import in_blocks
from bvmjax.fit.families import AbstractFamily
from bvmjax.fit.kernels import Kernel
from bvmjax.fit.solving import Sampled, Solution

RANGE = ["prediction_lower", "prediction_upper"]
_ROWS_AT_ONCE, _GOLDEN = 32, (5**0.5 - 1) / 2


def means(solution: Solution, x: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Each method's `summaries.COLUMNS` for the mean response."""
    layout, plain = solution.layout, solution.plain
    link = np.exp if layout.family.logarithmic else np.asarray
    basis = x @ layout.to_basis
    blocks = in_blocks(basis, _ROWS_AT_ONCE)
    found = {
        method: np.vstack([summaries.of_draws(link(draws @ rows.T), level) for rows in blocks])
        for method, draws in solution.in_basis.items()
        if method != "unguarded"
    }
    linear = summaries.of_normal(*plain.of(basis), level)
    found["frequentist"] = np.column_stack([link(linear[:, 0]), linear[:, 1], link(linear[:, 2:])])
    if layout.family.logarithmic:
        found["frequentist"][:, 1] *= found["frequentist"][:, 0]
    return found


@Kernel
def _log_tilts(family: AbstractFamily, *per_draw: Array) -> Array:
    return jax.vmap(family.log_densities)(*per_draw)[2]


def _range(
    solution: Solution, sampled: Sampled, x: np.ndarray, scale: np.ndarray, level: float
) -> np.ndarray:
    """Each draw adds one error of the base model, which the tilt weighs. Together they are
    stratified."""
    layout, parts = solution.layout, sampled.parts
    family, count = layout.family, len(parts.mean)
    levels = (np.argsort(np.argsort(np.arange(count) * _GOLDEN % 1)) + 0.5) / count
    standard = family.standard_quantile(levels, parts.shapes)[:, None]
    coefficients, tilting = solution.coefficients(sampled), parts.delta @ sampled.directions.T
    found = []
    rows = np.hstack([x @ layout.to_basis, scale @ layout.to_scale])
    for block in in_blocks(rows, _ROWS_AT_ONCE):
        padded = np.pad(block, ((0, _ROWS_AT_ONCE - len(block)), (0, 0)), "edge")
        basis, own_scale = np.split(padded.T, [x.shape[1]])
        log_scales = parts.scale @ own_scale
        errors = family.errors(standard, log_scales)
        logs = _log_tilts(family, errors, log_scales, tilting @ basis, parts.shapes)
        responses = coefficients @ basis + solution.unit * errors
        # Far from the data a scale can overflow, and the range is then unknown.
        usable = np.isfinite(logs + responses).all(axis=0)
        ends = np.quantile(
            np.where(usable, responses, 0.0),
            summaries.tails(level),
            axis=0,
            weights=np.exp(np.where(usable, logs, 0.0)),
            method="inverted_cdf",
        )
        found.append(np.where(usable, ends, np.nan).T[: len(block)])
    return np.exp(np.vstack(found)) if family.logarithmic else np.vstack(found)


def table(
    solution: Solution, x: np.ndarray, scale: np.ndarray, level: float
) -> dict[str, pd.DataFrame]:
    """For each method. The frequentist one has no law for a new response."""
    with np.errstate(all="ignore"):
        found = {
            name: pd.DataFrame(each, columns=summaries.COLUMNS)
            for name, each in means(solution, x, level).items()
        }
        for name, sampled in solution.sampled.items():
            found[name][RANGE] = _range(solution, sampled, x, scale, level)
    return found
