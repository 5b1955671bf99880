"""Data like a regression's: its regressors and fitted mean, with errors of several kinds."""

import functools
from collections.abc import Sequence

import numpy as np

from bvmjax.fit import chains
from bvmjax.fit.coverage import Scenario, Trial
from bvmjax.fit.settings import Settings
from bvmjax.fit.solving import Solution

_V_FLOOR, _V_REACH = 0.3, 3.0


def _v_shape(regressor: np.ndarray) -> np.ndarray:
    """The log of a factor on the scale that no log-linear model has. Its mean square is 1."""
    distances = np.abs(regressor - regressor.mean()) / regressor.std()
    factors = _V_FLOOR + np.minimum(distances, _V_REACH)
    return np.log(factors / np.sqrt(np.mean(factors**2)))


def around(
    solution: Solution, names: Sequence[str], regressor: np.ndarray | None, settings: Settings
) -> dict[str, Scenario]:
    """The heteroskedastic errors grow on both sides of the `regressor`'s mean."""
    layout, parts = solution.layout, solution.sampled["baseline"].parts
    family, coefficients = layout.family, solution.in_basis["augmented"].mean(axis=0)
    means, fitted = layout.basis @ coefficients, layout.scale @ parts.scale.mean(axis=0)
    shapes = parts.shapes.mean(axis=0)

    def trial(skewed: bool, log_scales: np.ndarray, rng: np.random.Generator) -> Trial:
        levels = rng.uniform(2.0**-53, 1, len(means))
        if skewed:
            errors = family.skewed_errors(levels, log_scales)
        else:
            errors = family.errors(family.standard_quantile(levels, shapes), log_scales)
        found = Solution(rng, layout, means + solution.unit * errors, chains.brief(settings))
        failed = [name for name, each in found.sampled.items() if not each.chains.converged]
        return Trial(found.summaries(settings.level), failed)

    kinds = {"fitted": (False, fitted), "skewed": (True, fitted)}
    if regressor is not None:
        bent = fitted + _v_shape(regressor)
        kinds |= {"heteroskedastic": (False, bent), "both": (True, bent)}
    truth = layout.to_basis @ coefficients
    return {
        name: Scenario(names, truth, functools.partial(trial, *kind))
        for name, kind in kinds.items()
    }
