"""The posterior of a density on [0, 1], under each prior that a fit offers."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Array

from bvmjax import priors
from bvmjax.core import Counts
from bvmjax.fit import chains, entries, processes
from bvmjax.fit.kernels import Kernel
from bvmjax.fit.settings import Settings
from bvmjax.priors import covariances
from bvmjax.samplers.mixtures import within_range
from bvmjax.study.errors import StudyError
from bvmjax.study.kinds import Kind
from bvmjax.study.prior_builder import size_law

MOST_CELLS = 1024
# A gradient costs little, however many rows there are.
_PATIENCE = 200


class Histograms(NamedTuple):
    """A row of `probabilities` for each draw. Each may have its own row of `edges`."""

    probabilities: np.ndarray
    edges: np.ndarray

    def average(self) -> "Histograms":
        """The posterior mean, as one draw. The draws must share their cells."""
        return Histograms(self.probabilities.mean(axis=0, keepdims=True), self.edges)

    def on_shared_cells(self) -> "Histograms":
        """Where the edges differ, the draws' averages over fine equal cells."""
        if self.edges.ndim == 1:
            return self
        edges = np.linspace(0, 1, MOST_CELLS // 2 + 1)
        cumulative = np.cumulative_sum(self.probabilities, axis=1, include_initial=True)
        found = [np.interp(edges, *draw) for draw in zip(self.edges, cumulative, strict=True)]
        return Histograms(np.diff(found).clip(min=0), edges)


Evaluate = Callable[[Histograms], np.ndarray]


def _counts(shares: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.diff(np.searchsorted(shares, edges[1:-1]), prepend=0, append=shares.size) * 1.0


def _check_cells(count: float, key: str) -> None:
    if not 2 <= count <= MOST_CELLS:
        raise StudyError(f"{key}: a fit takes from 2 to {MOST_CELLS} cells, and this has {count}")


class AbstractDensityPrior(abc.ABC):
    """For samples of one size."""

    @abc.abstractmethod
    def sample(
        self,
        rng: np.random.Generator,
        shares: np.ndarray,
        evaluate: Evaluate,
        settings: Settings,
        brief: bool,
    ) -> tuple[Histograms, dict[str, Any]]:
        """Draws and diagnostics, from sorted `shares`. `brief` is for one of many samples."""


@Kernel
def _size_posterior(prior: priors.RandomSize, counts: Array) -> tuple[Array, Array]:
    probabilities = prior.size_posterior(Counts(counts))
    return probabilities, within_range(prior, probabilities)


@final
class Dirichlet(AbstractDensityPrior):
    """Equal bins, of a fixed or a random number."""

    def __init__(self, entry: Any, n: int) -> None:
        self._family = priors.Histograms(entry.concentration.scale, entry.concentration.decay)
        self._random: priors.RandomSize | None = None
        if entry.size is not None:
            _check_cells(size := entry.size.at(n), "size")
            self._family.check(size)
            self._sizes = np.array([size])
        else:
            self._random = priors.RandomSize(self._family, size_law(entry.parameters), MOST_CELLS)
            self._sizes = np.array(self._random.sizes)

    def sample(
        self,
        rng: np.random.Generator,
        shares: np.ndarray,
        evaluate: Evaluate,
        settings: Settings,
        brief: bool,
    ) -> tuple[Histograms, dict[str, Any]]:
        counts = [_counts(shares, np.arange(size + 1) / size) for size in self._sizes]
        odds, contained = np.ones(1), True
        if self._random is not None:
            odds, contained = _size_posterior(self._random, np.concatenate(counts))
        chosen = rng.choice(odds.size, chains.count(settings, brief), p=odds)
        sizes = self._sizes[chosen]
        # Few widths mean few compilations.
        width = 2 ** int(sizes.max() - 1).bit_length() if self._random else sizes[0]
        probabilities = np.zeros((sizes.size, width))
        for index in np.unique(chosen):
            size, rows = self._sizes[index], np.flatnonzero(chosen == index)
            concentration = counts[index] + self._family.concentration_at(float(size))
            probabilities[rows, :size] = rng.dirichlet(concentration, rows.size)
        divisors = sizes[:, None] if self._random else sizes[0]
        remark = f"its draws are exact, with {sizes.mean():.3g} bins on average"
        if not contained:
            remark = f"it needs more than {MOST_CELLS} bins, so narrow the support"
        found = Histograms(probabilities, np.minimum(np.arange(width + 1) / divisors, 1))
        return found, {"converged": bool(contained), "remark": remark}


class AbstractProcess(AbstractDensityPrior):
    """log f is Gaussian."""

    @abc.abstractmethod
    def edges(self, shares: np.ndarray) -> np.ndarray:
        """Those of the cells on which it is constant."""

    @abc.abstractmethod
    def posterior(
        self, shares: np.ndarray, edges: np.ndarray, counts: np.ndarray
    ) -> processes.Laplace:
        """With the normal law at its mode."""

    def sample(
        self,
        rng: np.random.Generator,
        shares: np.ndarray,
        evaluate: Evaluate,
        settings: Settings,
        brief: bool,
    ) -> tuple[Histograms, dict[str, Any]]:
        edges = self.edges(shares)
        process, near, _ = self.posterior(shares, edges, _counts(shares, edges))

        def watched(positions: np.ndarray) -> np.ndarray:
            pooled = process.probabilities(positions.reshape(-1, near.centre.size))
            return evaluate(Histograms(pooled, edges)).reshape(*positions.shape[:2], -1)

        with (
            contextlib.nullcontext(chains.brief(settings))
            if brief
            else chains.full(process, near.centre.size, settings)
        ) as effort:
            found = chains.sample(rng, process, near, watched, effort, _PATIENCE)
        return Histograms(process.probabilities(found.pooled), edges), found.diagnostics


@final
class Spline(AbstractProcess):
    """The default, which takes its place, width and roughness from the data."""

    def edges(self, shares: np.ndarray) -> np.ndarray:
        return processes.fine_edges(shares, processes.MARGIN)

    def posterior(
        self, shares: np.ndarray, edges: np.ndarray, counts: np.ndarray
    ) -> processes.Laplace:
        return processes.spline(shares, edges, counts)


@final
class GivenProcess(AbstractProcess):
    """One of a study file's, with the support as its unit interval."""

    def __init__(self, entry: Kind, n: int) -> None:
        parameters = entries.loaded(entry)
        self._grid = parameters.pop("grid").at(n) if "grid" in parameters else None
        self._covariance = entry.builder().covariance_for(**parameters)
        if self._grid is not None:
            _check_cells(self._grid, "grid")

    def edges(self, shares: np.ndarray) -> np.ndarray:
        return np.linspace(0, 1, self._grid + 1) if self._grid else processes.fine_edges(shares)

    def posterior(
        self, shares: np.ndarray, edges: np.ndarray, counts: np.ndarray
    ) -> processes.Laplace:
        factor = covariances.square_root_at(self._covariance, (edges[1:] + edges[:-1]) / 2)
        process = processes.Process(factor, np.log(np.diff(edges)), counts)
        return processes.laplace(process, np.zeros(factor.shape[1]))


def build(entry: Kind, n: int) -> AbstractDensityPrior:
    """From one of `entries.PRIORS`."""
    if entry.kind == "spline":
        return Spline()
    return Dirichlet(entry, n) if entry.kind == "histogram" else GivenProcess(entry, n)
