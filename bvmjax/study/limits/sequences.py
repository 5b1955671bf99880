"""The efficient limit in white noise."""

import functools
import math
from typing import Any

import numpy as np

from bvmjax import core, models
from bvmjax.functionals import SquaredNorm
from bvmjax.numerics.compiling import compiled_quickly
from bvmjax.study.limits.estimators import (
    SequenceEstimator,
)
from bvmjax.study.limits.rulers import SequenceRuler
from bvmjax.study.limits.shared import AbstractLadderEfficiency, Limit, on_device, settled
from bvmjax.study.resolutions import USUAL

_squared_norm = compiled_quickly(SquaredNorm())


class SequenceEfficiency(AbstractLadderEfficiency):
    """In white noise."""

    experiments = models.WhiteNoiseExperiment

    def _expand(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The influence functions on `size` coefficients, and their variances on all."""
        ladder = list(self.truth.ladder(size))
        influences = list(map(self._influences, ladder))
        ends = [math.ceil(size / 2**rung) for rung in reversed(range(len(ladder)))]
        sums = [np.sum(x[:, :end] ** 2, axis=1) for x, end in zip(influences, ends, strict=True)]
        return influences[-1], np.array(list(map(settled, np.transpose(sums))))

    @functools.cached_property
    def _squared_norm(self) -> float:
        return float(_squared_norm(self.truth.parameter))

    def _tail(self, size: int, known: np.ndarray) -> float:
        """The squared norm beyond `size` coefficients. Past those known, it goes as a power."""
        half, last = (
            max(self._squared_norm - np.sum(known[:end] ** 2), 0.0)
            for end in (known.size // 2, size)
        )
        if size <= known.size or not 0 < last < half:
            return last
        return last * (size / known.size) ** math.log2(last / half)

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        held, own = experiment.signal.size, getattr(self.truth.parameter, "values", np.zeros(0))
        size = max(USUAL, held, 8 * own.size)
        influences, variances = self.expanded(size)
        signal = self.truth.at(size)
        centres, slopes = self.parts.true_values.copy(), influences[:, :held].copy()
        squares, rest = np.zeros_like(slopes), variances - np.sum(slopes**2, axis=1)

        # Section 3 estimates the squared norm by the sum of Y_k^2 - 1/n up to n / log n.
        terms = math.floor(n / math.log(max(n, 2)))
        used = min(terms, held)
        for row, functional in enumerate(self.parts.functionals):
            if isinstance(functional, SquaredNorm):
                slopes[row, used:], squares[row, :used] = 0.0, 1.0
                centres[row] -= self._tail(terms, signal) + used / n
                between = self._tail(used, signal) - self._tail(terms, signal)
                rest[row] = 4 * between + 2 * (terms - used) / n

        sds = np.sqrt(rest.clip(min=0) / n)
        estimator = SequenceEstimator(experiment.signal, *on_device(centres, slopes, squares, sds))
        size = prior.sizes[-1]
        ruler = SequenceRuler(*on_device(signal[:size], self._tail(size, signal)))
        return Limit(estimator, ruler, variances)
