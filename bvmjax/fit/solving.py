"""The three answers to one regression: frequentist, baseline and augmented.

The regressors are made orthonormal, and the response a residual of unit size. So the priors follow
the data when a column is rescaled or shifted.
"""

import functools
from typing import NamedTuple

import numpy as np

from bvmjax.fit import chains, modes, sandwich
from bvmjax.fit.families import AbstractFamily
from bvmjax.fit.kernels import on_device
from bvmjax.fit.scaled import Parts, Posterior, orthonormalising, scale_prior
from bvmjax.fit.summaries import of_draws, of_normal

# Prior standard deviations: in units of the residuals, and for delta in those of the scale.
COEFFICIENT_SD, DELTA_SD = 10.0, 0.4
# Beyond, one row would leave nothing of the others in a sum.
_MOST_LOG_WEIGHT = 20


class Layout:
    """What does not depend on the response. `scale` is a design that starts with a constant."""

    def __init__(
        self, family: AbstractFamily, x: np.ndarray, scale: np.ndarray, interest: np.ndarray
    ) -> None:
        self.family, self.to_basis, self.to_scale = family, orthonormalising(x), scale_prior(scale)
        self.basis, self.scale = x @ self.to_basis, scale @ self.to_scale
        # In this order, shifting a regressor changes no direction.
        self._protected = self.to_basis[np.flatnonzero(interest)[::-1]].T
        self._level = np.zeros((x.shape[1], 0))
        if (interest & (np.ptp(x, axis=0) == 0)).any():
            # The intercept's own direction is one level of a factor. Were that level alone free to
            # be skewed, a skew that all share would bias the factor's effects.
            level = self.basis.mean(axis=0)[:, None]
            known = np.linalg.qr(self._protected).Q
            self._level = level[:, : int(np.linalg.norm(known.T @ level) < 1 - 1e-9)]
        self.rank = self._protected.shape[1] + self._level.shape[1]
        self.dimension = x.shape[1] + scale.shape[1] + self.rank + len(family.shape_names)
        self._columns = on_device([COEFFICIENT_SD * self.basis.T, self.scale.T])

    def directions(self, log_scales: np.ndarray) -> np.ndarray:
        """From the basis to x~, the weighted residuals of regressors of interest on the rest."""
        gram = sandwich.gram(self.basis, self.weights(log_scales))
        raw = np.hstack([np.linalg.solve(gram, self._protected), self._level])
        return DELTA_SD * raw @ orthonormalising(self.basis @ raw * np.exp(-log_scales)[:, None])

    def weights(self, log_scales: np.ndarray) -> np.ndarray:
        """The efficient ones."""
        logs = self.family.log_variance(log_scales)
        return np.exp((np.median(logs) - logs).clip(-_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT))

    def posterior(self, responses: np.ndarray, directions: np.ndarray | None = None) -> Posterior:
        """With no directions it is the baseline's, in which delta keeps its prior."""
        shape = (self.rank, len(responses))
        tilts = np.zeros(shape) if directions is None else (self.basis @ directions).T
        own, tilts = on_device((responses, tilts))
        return Posterior(self.family, own, [*self._columns, tilts])


class Sampled(NamedTuple):
    """One model's posterior. `directions` are as in `Layout`."""

    posterior: Posterior
    chains: chains.Chains
    directions: np.ndarray

    @property
    def parts(self) -> Parts:
        """Of the pooled draws."""
        return self.posterior.parts(self.chains.pooled)


class Solution:
    """For `y` on the scale of x'beta. `plain` is the frequentist estimate in the basis."""

    def __init__(
        self, rng: np.random.Generator, layout: Layout, y: np.ndarray, effort: chains.Effort
    ) -> None:
        self.layout, self.y, logarithmic = layout, y, layout.family.logarithmic
        self.plain = sandwich.estimate(layout.basis, y, logarithmic)
        residuals = y - layout.basis @ self.plain.coefficients
        self.unit = 1.0 if logarithmic else float(np.sqrt(np.mean(residuals**2)))

        base = layout.posterior(residuals / self.unit)
        near = modes.laplace(base, base.guess())
        directions = layout.directions(layout.scale @ base.parts(near.centre).scale)
        full = layout.posterior(residuals / self.unit, directions)
        wider = modes.laplace(full, modes.Normal(near.centre, full.guess().root))

        def watched(positions: np.ndarray) -> np.ndarray:
            mean, *others = base.parts(positions)
            return np.concatenate([mean @ layout.to_basis.T, *others], axis=-1)

        self.sampled = {
            "baseline": Sampled(
                base, chains.sample(rng, base, near, watched, effort), 0 * directions
            ),
            "augmented": Sampled(
                full, chains.sample(rng, full, wider, watched, effort), directions
            ),
        }

    def coefficients(self, sampled: Sampled) -> np.ndarray:
        """A model's own draws of those of the orthonormal regressors."""
        return self.plain.coefficients + self.unit * COEFFICIENT_SD * sampled.parts.mean

    @functools.cached_property
    def log_scales(self) -> np.ndarray:
        """Each row's posterior mean under the augmented model, in the `unit`."""
        return self.layout.scale @ self.sampled["augmented"].parts.scale.mean(axis=0)

    @functools.cached_property
    def in_basis(self) -> dict[str, np.ndarray]:
        """The baseline's draws, and the augmented model's after and before the guard."""
        layout, (base, full) = self.layout, map(self.coefficients, self.sampled.values())
        weights = layout.weights(self.log_scales)
        efficient = sandwich.estimate(layout.basis, self.y, layout.family.logarithmic, weights)
        return {"baseline": base, "augmented": sandwich.guarded(full, efficient), "unguarded": full}

    @functools.cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """The same of beta."""
        return {name: each @ self.layout.to_basis.T for name, each in self.in_basis.items()}

    def summaries(self, level: float) -> dict[str, np.ndarray]:
        """Each method's, of beta."""
        plain = of_normal(*self.plain.of(self.layout.to_basis), level)
        bayesian = {name: of_draws(self.draws[name], level) for name in self.sampled}
        return bayesian | {"frequentist": plain}

    def log_bayes_factor(self, rng: np.random.Generator) -> float:
        """For delta = 0."""
        base, full = (
            modes.log_evidence(rng, each.posterior, each.chains.pooled, each.chains.near)
            for each in self.sampled.values()
        )
        return base - full
