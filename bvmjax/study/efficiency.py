"""The efficient limit of a study's functionals: its variances, estimators and norm."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bvmjax import core, models
from bvmjax.core.geometry import FUNCTIONS, at_resolution, coordinates
from bvmjax.core.maps import as_bins
from bvmjax.functionals import SquaredNorm
from bvmjax.models.partitions import common_edges
from bvmjax.numerics.markov import REACH
from bvmjax.samplers.interface import parameter_shape
from bvmjax.study.compiling import Frozen, compiled_quickly
from bvmjax.study.errors import StudyError
from bvmjax.study.estimators import (
    AbstractEstimator,
    ChainEstimator,
    CountEstimator,
    ScoreEstimator,
    SequenceEstimator,
)
from bvmjax.study.parts import Parts
from bvmjax.study.resolutions import USUAL, cell_sums, extrapolate, running_sums
from bvmjax.study.rulers import AbstractRuler, BinRuler, GeometryRuler, SequenceRuler
from bvmjax.study.user_code import blamed
from bvmjax.theory import expand

_VARIANCE_TOLERANCE = 0.01
# The skewness, and a third of the excess kurtosis, that psi_hat may lose to its normal part.
_LOST_SKEWNESS = 0.02
_MOST_PIECES = 2**12
_MAP_BINS = 2**15
_SCORE_NUMBERS, _SCORE_RANGE = 2**26, (64, 4096)


class UnavailableError(StudyError):
    """The theory does not apply to a cell. The message says why."""


class Limit(NamedTuple):
    """Of one cell. `geometry` is at the prior's resolution, if only simulation can find it."""

    estimator: AbstractEstimator
    ruler: AbstractRuler
    variances: np.ndarray
    geometry: core.AbstractGeometry | None = None


def _settled(values: list[float]) -> float:
    """The limit along a ladder, or NaN where it is infinite or out of reach."""
    limit, error = extrapolate(values)
    return limit if error <= _VARIANCE_TOLERANCE * abs(limit) + 1e-24 else math.nan


@compiled_quickly
def _influences(model: core.AbstractModel, centre: Any, functionals: list[Any]) -> Array:
    geometry = model.geometry(centre, 1.0)
    return jnp.stack([expand(geometry, functional).influence for functional in functionals])


class AbstractEfficiency(abc.ABC):
    """For one study. What its cells share is computed once."""

    experiments: ClassVar[type] = object

    def __init__(self, parts: Parts) -> None:
        self.parts, self.truth = parts, parts.resolutions
        self.expanded = functools.cache(self._expand)

    def _expand(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        """For a cell whose data come from `experiment`."""
        if self.truth.parameter is None:
            raise UnavailableError("the truth has no `parameter`")
        if not isinstance(experiment, self.experiments):
            raise UnavailableError("the truth's data are not those of the model")
        try:
            with blamed("the model or a functional cannot be differentiated at the truth"):
                return self._limit(n, experiment, prior)
        except StudyError as error:
            raise UnavailableError(str(error)) from None

    @abc.abstractmethod
    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit: ...

    def _influences(self, centre: Any) -> np.ndarray:
        return np.asarray(_influences(self.parts.model, centre, self.parts.functionals))


class SequenceEfficiency(AbstractEfficiency):
    """In white noise."""

    experiments = models.WhiteNoiseExperiment

    def _expand(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The influence functions on `size` coefficients, and their variances on all."""
        ladder = list(self.truth.ladder(size))
        influences = list(map(self._influences, ladder))
        ends = [math.ceil(size / 2**rung) for rung in reversed(range(len(ladder)))]
        sums = [np.sum(x[:, :end] ** 2, axis=1) for x, end in zip(influences, ends, strict=True)]
        return influences[-1], np.array(list(map(_settled, np.transpose(sums))))

    @functools.cached_property
    def _squared_norm(self) -> float:
        return float(compiled_quickly(SquaredNorm())(self.truth.parameter))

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
        norms = [isinstance(each, SquaredNorm) for each in self.parts.functionals]
        slopes[norms, used:], squares[norms, :used] = 0.0, 1.0
        centres[norms] -= self._tail(terms, signal) + used / n
        rest[norms] = 4 * (self._tail(used, signal) - self._tail(terms, signal))
        rest[norms] += 2 * (terms - used) / n

        sds = np.sqrt(rest.clip(min=0) / n)
        estimator = SequenceEstimator(experiment.signal, *_arrays(centres, slopes, squares, sds))
        size = prior.sizes[-1]
        ruler = SequenceRuler(*_arrays(signal[:size], self._tail(size, signal)))
        return Limit(estimator, ruler, variances)


def _variance(masses: np.ndarray, values: np.ndarray, factor: int) -> np.ndarray:
    """The variance of the values' averages over `factor` cells, whose masses are equal."""
    averages = values.reshape(*values.shape[:-1], -1, factor).mean(axis=-1)
    weights = masses.reshape(-1, factor).sum(axis=1)
    return (averages - (averages @ weights)[..., None]) ** 2 @ weights


class DensityEfficiency(AbstractEfficiency):
    """For a density."""

    experiments = models.MultinomialExperiment

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._estimators: dict[int, CountEstimator] = {}

    def _expand(self, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """On these cells, the influence functions and last the centred log f0. Their variances."""
        rungs = []
        for rung, density in zip((8, 4, 2, 1), self.truth.ladder(cells), strict=True):
            masses = np.asarray(density.weights)
            logs = np.log(masses.clip(min=1e-100))
            functions = np.vstack([self._influences(density), logs - masses @ logs])
            rungs.append(_variance(masses, functions, rung))
        return functions, np.array(list(map(_settled, np.transpose(rungs))))

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        masses = self.truth.resolving(experiment.sizes[-1])
        functions, variances = self.expanded(masses.size)
        running = [running_sums(masses), running_sums(masses * functions[-1])]
        ruler = BinRuler(True, *_arrays(running, variances[-1]))
        if n not in self._estimators:
            self._estimators[n] = self._estimator(n, experiment.sizes, experiment.probabilities)
        return Limit(self._estimators[n], ruler, variances[:-1])

    def _estimator(self, n: int, sizes: tuple[int, ...], probabilities: Array) -> CountEstimator:
        """Cells are cut into pieces until what is left within them is as good as normal."""
        masses = self.truth.resolving(sizes[-1])
        influences, variances = (each[:-1] for each in self.expanded(masses.size))
        edges, pieces = common_edges(sizes), 1
        midpoints = (np.arange(masses.size) + 0.5) / masses.size
        while True:
            weights = cell_sums(masses, edges)[0].clip(min=1e-300)
            means = np.vstack([cell_sums(masses * each, edges) for each in influences]) / weights
            means = means.clip(influences.min(axis=1)[:, None], influences.max(axis=1)[:, None])
            within = influences - means[:, np.searchsorted(edges, midpoints) - 1]
            scaled = within / np.sqrt(n * variances + 1e-300)[:, None]
            squares = scaled**2
            skewness = n * np.abs((squares * scaled) @ masses) + n * squares**2 @ masses / 3
            if not np.any(skewness > _LOST_SKEWNESS) or 2 * weights.size > _MOST_PIECES:
                break
            edges = np.interp(np.arange(2 * edges.size - 1) / 2, np.arange(edges.size), edges)
            pieces *= 2

        spreads = np.vstack([cell_sums(masses * each**2, edges) for each in within]) / weights
        spreads = spreads.clip(0, np.max(within**2, axis=1)[:, None])
        # What even the fine cells leave out is shared evenly.
        spreads += (variances - (means**2 + spreads) @ weights).clip(min=0)[:, None]
        shares = weights.reshape(-1, pieces)
        exact = np.asarray(probabilities)[:, None] * shares / shares.sum(axis=1, keepdims=True)
        return CountEstimator(*_arrays(n, self.parts.true_values, exact, means, spreads))


@eqx.filter_jit
def _map_expansions(model: Any, truth: core.AbstractMap, functionals: list) -> tuple[Any, ...]:
    """On so many bins, what they miss of a smooth influence function is under 1e-6 of V."""
    geometry = model.geometry(truth, 1.0, core.Bins(_MAP_BINS, truth.bound + REACH))
    expansions = [expand(geometry, functional) for functional in functionals]
    return (
        [dataclasses.replace(geometry.centre, heights=each.influence) for each in expansions],
        jnp.stack([each.efficient_variance for each in expansions]),
        truth.integrate(jnp.square, truth.stationary()),
    )


class MapEfficiency(AbstractEfficiency):
    """For an autoregression."""

    experiments = models.ChainExperiment

    @functools.cached_property
    def _expansions(self) -> tuple[Any, ...]:
        return _map_expansions(self.parts.model, self.truth.parameter, self.parts.functionals)

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        influences, variances, square = self._expansions
        masses, heights = self.truth.steps(as_bins(prior.sizes[-1]).half_width)
        running = [running_sums(masses), running_sums(masses * heights)]
        estimator = ChainEstimator(jnp.asarray(self.parts.true_values), influences)
        ruler = BinRuler(False, *_arrays(running, square))
        return Limit(estimator, ruler, np.asarray(variances))


@compiled_quickly
def _local(model: Any, centre: Any, n: int, size: int, experiment: Any, functionals: list) -> Any:
    """Given an experiment, the centre first moves by Newton's step toward its likeliest point."""

    def geometry_at(parameter: Any) -> core.AbstractGeometry:
        sized = isinstance(parameter, FUNCTIONS)
        return model.geometry(parameter, n, size if sized else None)

    geometry = geometry_at(centre)
    if experiment is not None:
        key = jax.random.key(0, impl="threefry2x32")
        numbers = sum(x.size for x in jax.tree.leaves(jax.eval_shape(experiment.simulate, key)))
        keys = jax.random.split(key, int(np.clip(_SCORE_NUMBERS // numbers, *_SCORE_RANGE)))
        scores = jax.lax.map(
            lambda each: geometry.score(model.reduce(experiment.simulate(each), size)), keys
        )
        geometry = geometry_at(geometry.point(geometry.representer(scores.mean(axis=0)) / n**0.5))
    expansions = [expand(geometry, functional) for functional in functionals]
    return Frozen(expansions), jnp.stack([each.efficient_variance for each in expansions])


class ModelEfficiency(AbstractEfficiency):
    """For the user's model, within the parameters that the prior can give."""

    def _limit(self, n: int, experiment: Any, prior: core.AbstractPrior) -> Limit:
        if not isinstance(prior, core.AbstractFixedPrior):
            raise UnavailableError("in your own model, the prior must have a fixed size")
        parameter = self.truth.parameter
        centre, template = at_resolution(parameter, prior.size), parameter_shape(prior)
        if jax.tree.map(jnp.shape, centre) != jax.tree.map(jnp.shape, template):
            raise UnavailableError("the truth's parameter is not shaped like the prior's")
        own = (
            0
            if self.truth.infinite or isinstance(parameter, core.AbstractMap)
            else coordinates(parameter).size
        )
        is_density = isinstance(parameter, core.AbstractDensity)
        inside = own > 0 and (
            prior.size % own == 0 if is_density else own <= coordinates(centre).size
        )
        frozen, variances = _local(
            self.parts.model,
            jax.tree.map(jnp.asarray, centre),
            n,
            prior.size,
            None if inside else experiment,
            self.parts.functionals,
        )
        expansions = frozen.thaw()
        geometry = expansions[0].geometry
        ruler = GeometryRuler(geometry, *_arrays(0.0 if inside else math.nan))
        return Limit(ScoreEstimator(expansions), ruler, np.asarray(variances), geometry)


def _arrays(*values: Any) -> list[Array]:
    return [jax.device_put(np.asarray(each, float)) for each in values]


def efficiency(parts: Parts) -> AbstractEfficiency:
    """That of the study's model."""
    kinds: dict[type, Callable[[Parts], AbstractEfficiency]] = {
        models.WhiteNoise: SequenceEfficiency,
        models.Density: DensityEfficiency,
        models.Autoregression: MapEfficiency,
    }
    return kinds.get(type(parts.model), ModelEfficiency)(parts)
