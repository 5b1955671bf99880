"""What the theory measures on the first replications of a cell.

A cell's kernel leaves a table of each posterior. One more kernel, which all cells share, turns
tables into distances.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import special

from bvmjax.core import AbstractPrior, Draws, Scalar
from bvmjax.core.marginals import table_ranks
from bvmjax.priors import RandomSize
from bvmjax.samplers import Inference, mixtures
from bvmjax.samplers.interface import conjugate
from bvmjax.study import executables
from bvmjax.study.layout import TABLED_REPLICATIONS, THEORY_COLUMNS
from bvmjax.study.limits.estimators import AbstractEstimator
from bvmjax.study.limits.rulers import AbstractRuler
from bvmjax.theory import limit

_TABLES_AT_ONCE, _FLOOR_DRAWS = 128, 1000


def _table_distances(tables: Array, variances: Array) -> limit.LimitDistances:
    return jax.vmap(limit.table_distances)(tables, variances)


def _distances(tables: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The Kolmogorov and Lipschitz distances of stacked tables, in two rows."""
    rows = np.resize(np.arange(len(tables)), (-(-len(tables) // _TABLES_AT_ONCE), _TABLES_AT_ONCE))
    batches = [(tables[row], variances[row].astype(np.float32)) for row in rows]
    kernel = executables.compiled(_table_distances, batches[0], own_code=True)
    parts = [kernel(*batch) for batch in batches]
    return np.concatenate(jax.device_get(parts), axis=1)[:, : len(tables)].astype(float)


@functools.cache
def _perfect_tables() -> np.ndarray:
    ranks, scores = table_ranks(_FLOOR_DRAWS)
    draws = np.random.default_rng(0).normal(size=(limit.FLOOR_REPEATS, _FLOOR_DRAWS))
    return np.stack(np.broadcast_arrays(np.sort(draws)[:, ranks], scores), axis=1)


def compile_distances() -> None:
    """Beside a cell's own kernel, so that its first chunk need not wait for this one."""
    _distances(_perfect_tables()[:1].astype(np.float32), np.ones(1))


@functools.lru_cache(maxsize=256)
def lipschitz_floor(variance: float) -> float:
    """The mean distance of draws of the limit itself, times the root of their number."""
    if variance == 0:
        return 0.0
    tables = (_perfect_tables() * [[variance**0.5], [1]]).astype(np.float32)
    return _distances(tables, np.full(len(tables), variance))[1].mean() * _FLOOR_DRAWS**0.5


class Evidence(NamedTuple):
    """One replication, with the inferences of its functionals stacked on a first axis."""

    data: Any
    statistic: Any
    tempered: Any
    inferences: Inference
    estimates: Array | None
    """psi_hat where a correction has settled it, and else NaN."""


@final
class Examiner(eqx.Module):
    """For one cell. Its few variates are drawn beforehand, which spares each kernel a generator."""

    estimator: AbstractEstimator
    ruler: AbstractRuler
    n: Scalar
    variances: Float[Array, " functionals"]
    variates: Float[Array, "replications 2"]
    """A normal and a uniform one for each replication that is examined."""

    def __init__(
        self,
        estimator: AbstractEstimator,
        ruler: AbstractRuler,
        variances: np.ndarray,
        n: int,
        seed: int,
        replications: int,
    ) -> None:
        uniforms = np.random.default_rng([seed, n]).random((replications, 2))
        variates = np.column_stack([special.ndtri(uniforms[:, 0]), uniforms[:, 1]])
        self.estimator, self.ruler = estimator, ruler
        self.n, self.variances, self.variates = jax.device_put((np.float64(n), variances, variates))

    @property
    def replications(self) -> int:
        """How many are examined."""
        return len(self.variates)

    def __call__(
        self,
        key: PRNGKeyArray,
        index: Array,
        prior: AbstractPrior,
        evidence: Evidence,
        corrections: Array,
    ) -> dict[str, Array]:
        """The part within the cell's kernel. A correction moves the centring with the posterior."""
        (normal, uniform), (estimate_key, draw_key) = self.variates[index], jax.random.split(key)
        estimates = self.estimator(estimate_key, normal, evidence.data, evidence.statistic)
        if (settled := evidence.estimates) is not None:
            estimates = jnp.where(jnp.isnan(settled), estimates, settled)
        marginals, centrings = evidence.inferences.marginal, estimates + corrections
        squared_error = self._squared_error(draw_key, uniform, prior, evidence)
        results = {
            "efficient_estimate": estimates,
            "squared_error": jnp.full_like(estimates, squared_error),
            "table": jax.vmap(limit.scaled_table, (0, 0, None))(marginals, centrings, self.n),
        }
        if isinstance(marginals, Draws):
            exact = jax.vmap(limit.kolmogorov_of_draws, (0, 0, 0, None))
            results["bvm_distance"] = exact(marginals, centrings, self.variances, self.n)
        return results

    def _squared_error(
        self, key: PRNGKeyArray, uniform: Scalar, prior: AbstractPrior, evidence: Evidence
    ) -> Scalar:
        first = jax.tree.map(lambda x: x[0], evidence.inferences)
        if first.last_draw is not None:
            return self.ruler.of_draw(first.last_draw)
        if isinstance(prior, RandomSize):
            probabilities = first.diagnostics["size_probabilities"]
            posterior = mixtures.given_drawn_size(uniform, prior, evidence.tempered, probabilities)
        else:
            posterior = conjugate(prior).update(evidence.tempered)
        return self.ruler.of_posterior(key, posterior)

    def complete(
        self, results: dict[str, np.ndarray], indices: np.ndarray, tables: Callable[[], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """A kernel's results with all columns of the theory, NaN where they are not examined."""
        examined = indices < self.replications
        columns = {name: np.full(results["mean"].shape, np.nan) for name in THEORY_COLUMNS}
        shown = np.full(results["mean"].shape, None)
        if examined.any():
            kept = tables()[examined]
            variances = np.tile(np.asarray(self.variances), len(kept))
            distances = _distances(kept.reshape(-1, *kept.shape[2:]), variances)
            names = ("bvm_distance", "lipschitz_distance")
            tabled = dict(zip(names, distances.reshape(2, len(kept), -1), strict=True))
            for name, column in columns.items():
                column[examined] = results[name][examined] if name in results else tabled[name]
            for row, table in zip(np.flatnonzero(examined), kept, strict=True):
                if indices[row] < TABLED_REPLICATIONS:
                    shown[row] = np.fromiter(table, object)
        return results | columns | {"table": shown}
