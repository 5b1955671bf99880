"""The efficient limit for a density."""

from typing import Any

import numpy as np

from bvmjax import core, models
from bvmjax.core.geometry import least_mass
from bvmjax.models.partitions import common_edges
from bvmjax.study.limits.estimators import (
    CountEstimator,
)
from bvmjax.study.limits.rulers import BinRuler
from bvmjax.study.limits.shared import AbstractLadderEfficiency, Limit, on_device, settled
from bvmjax.study.parts import Parts
from bvmjax.study.resolutions import cell_sums, running_sums

# The skewness, and a third of the excess kurtosis, that psi_hat may lose to its normal part.
_LOST_SKEWNESS = 0.02
_MOST_PIECES = 2**12
# A bootstrap's spread comes from the sample too, and this much noise in it is worth 0.0003 of
# coverage.
_LOST_BY_BOOTSTRAP, _MOST_BOOTSTRAP_PIECES = 0.002, 2**14


def _variance(masses: np.ndarray, values: np.ndarray, factor: int) -> np.ndarray:
    """The variance of the values' averages over `factor` cells, whose masses are equal."""
    averages = values.reshape(*values.shape[:-1], -1, factor).mean(axis=-1)
    weights = masses.reshape(-1, factor).sum(axis=1)
    return (averages - (averages @ weights)[..., None]) ** 2 @ weights


class DensityEfficiency(AbstractLadderEfficiency):
    """For a density."""

    experiments = models.MultinomialExperiment

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._estimators: dict[tuple[int, tuple[int, ...]], CountEstimator] = {}

    def _expand(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """On these cells, the influence functions and last the centred log f0. Their variances."""
        rungs = []
        for rung, density in zip((8, 4, 2, 1), self.truth.ladder(cells), strict=True):
            masses = np.asarray(density.weights).clip(min=least_mass(np.float64))
            logs = np.log(masses)
            functions = np.vstack([self._influences(density), logs - masses @ logs])
            rungs.append(_variance(masses, functions, rung))
        return functions, np.array(list(map(settled, np.transpose(rungs))))

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        masses = self.truth.resolving(experiment.sizes[-1])
        functions, variances = self.expanded(masses.size)
        running = [running_sums(masses), running_sums(masses * functions[-1])]
        ruler = BinRuler(True, *on_device(running, variances[-1]))
        if (data := (n, experiment.sizes)) not in self._estimators:
            self._estimators[data] = self.estimator(n, experiment)[0]
        return Limit(self._estimators[data], ruler, variances[:-1])

    def estimator(
        self, n: int, experiment: Any, bootstrapped: np.ndarray | None = None
    ) -> tuple[CountEstimator, bool]:
        """Cells are cut into pieces until what is left within them is as good as normal.

        With it comes whether that was reached. Functionals that are `bootstrapped` need more.
        """
        sizes = experiment.sizes
        masses = self.truth.resolving(sizes[-1])
        influences, variances = (each[:-1] for each in self.expanded(masses.size))
        edges, pieces = common_edges(sizes), 1
        midpoints = (np.arange(masses.size) + 0.5) / masses.size
        while True:
            weights = cell_sums(masses, edges)[0].clip(min=1e-300)
            means = np.vstack([cell_sums(masses * each, edges) for each in influences]) / weights
            means = means.clip(influences.min(axis=1)[:, None], influences.max(axis=1)[:, None])
            within = influences - means[:, np.searchsorted(edges, midpoints) - 1]
            scaled = within / np.sqrt(np.where(variances > 0, n * variances, np.inf))[:, None]
            # An empty cell's influence can be vast, and its power must not overflow.
            squares = scaled.clip(-1e50, 1e50) ** 2
            skewness = n * np.abs((squares * scaled) @ masses) + n * squares**2 @ masses / 3
            resolved, most = not np.any(skewness > _LOST_SKEWNESS), _MOST_PIECES
            if bootstrapped is not None:
                # The variance that the pieces hide of the sample's variance, over its square.
                hidden = 4 * squares @ masses + n * squares**2 @ masses
                lost = np.maximum(skewness, hidden)[bootstrapped]
                resolved, most = not np.any(lost > _LOST_BY_BOOTSTRAP), _MOST_BOOTSTRAP_PIECES
            if resolved or 2 * weights.size > most:
                break
            edges = np.interp(np.arange(2 * edges.size - 1) / 2, np.arange(edges.size), edges)
            pieces *= 2

        spreads = np.vstack([cell_sums(masses * each**2, edges) for each in within]) / weights
        spreads = spreads.clip(0, np.max(within**2, axis=1)[:, None])
        # What even the fine cells leave out is shared evenly.
        spreads += (variances - (means**2 + spreads) @ weights).clip(min=0)[:, None]
        shares = weights.reshape(-1, pieces)
        totals = np.asarray(experiment.probabilities)[:, None]
        exact = totals * shares / shares.sum(axis=1, keepdims=True)
        fields = on_device(n, self.parts.true_values, exact, means, spreads)
        return CountEstimator(*fields), resolved
