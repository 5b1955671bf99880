"""Histograms with Dirichlet weights (Castillo and Rousseau, (4.5))."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFunctional,
    AbstractIntegral,
    AbstractPosterior,
    Counts,
    Integral,
    Quadratic,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.numerics import dirichlet
from bvmjax.numerics.checks import require
from bvmjax.numerics.dirichlet_cumulants import GAMMA_NODES, linear_cumulants, separable_cumulants
from bvmjax.numerics.special import (
    STIRLING_TABLE_END,
    log,
    log_cosh,
    log_gamma_moments,
    stirling_remainder,
    stirling_series,
)
from bvmjax.numerics.trees import child_sums, path_sums
from bvmjax.priors.random_size import AbstractFamily

Position = Float[Array, " dimension"]


def _check_concentration(concentration: Real) -> None:
    require(
        (concentration >= 1e-300) & (concentration <= 1e15),
        f"concentration must be between 1e-300 and 1e15, but is {concentration}",
    )


@final
class DirichletPosterior(AbstractPosterior[StepDensity]):
    """A histogram with Dirichlet weights. Beyond `bins`, zeros pad the concentration."""

    concentration: Float[Array, " size"]
    all_at_least_one: bool = eqx.field(static=True)
    bins: Scalar | None = None

    def sample(self, key: PRNGKeyArray, draws: int) -> StepDensity:
        weights = dirichlet(key, self.concentration, draws, all_at_least_one=self.all_at_least_one)
        if self.bins is None:
            return StepDensity(weights)
        # One bin is an atom of the posterior, which rounding must not smear.
        weights = jnp.where(self.bins == 1, jnp.sign(weights), weights)
        return StepDensity(weights, jnp.full(draws, self.bins))

    def cumulants(self, functional: AbstractFunctional) -> tuple[list[Array], Real]:
        size = self.concentration.size if self.bins is None else self.bins
        if self.concentration.size == 1:
            only_value = functional(StepDensity(jnp.ones(1)))
            return linear_cumulants(jnp.ones(1), only_value[None]), 0.0
        if isinstance(functional, Quadratic) and functional.square == 0:
            return linear_cumulants(self.concentration, functional.linear), 0.0
        if isinstance(functional, AbstractIntegral):
            integrand = functional.integrand
            return separable_cumulants(self.concentration, lambda w: integrand(size * w) / size)
        if isinstance(functional, Integral):

            def terms(weights: Array) -> Array:
                density = StepDensity(weights, self.bins)
                return density.bin_integrals(functional.integrand, functional.nodes)

            return separable_cumulants(self.concentration, jax.vmap(terms))
        raise TypeError(f"{type(functional).__name__} has no known cumulants; use draws")

    def moments(self) -> tuple[Array, Array]:
        """The weights are independent Gamma variables over their total."""
        return log_gamma_moments(jnp.where(self.concentration > 0, self.concentration, 1.0))


@final
class Histogram(AbstractConjugatePrior[StepDensity, Counts]):
    """`size` equal bins, with Dirichlet weights of the same `concentration` in each.

    The unconstrained coordinates say how each node of a binary tree shares its mass between
    its children. These shares are independent Beta variables, before and after the data.
    """

    quadrature_nodes: ClassVar[int] = GAMMA_NODES
    bins: int = eqx.field(static=True)
    concentration: Scalar
    all_at_least_one: bool = eqx.field(static=True)

    def __init__(self, size: int, concentration: Real = 1.0) -> None:
        require(size >= 1, "size must be at least 1")
        _check_concentration(concentration)
        self.bins, self.concentration = size, jnp.asarray(concentration, float)
        self.all_at_least_one = isinstance(concentration, int | float) and bool(concentration >= 1)

    @property
    def size(self) -> int:
        return self.bins

    @property
    def dimension(self) -> int:
        return self.size - 1

    def sample(self, key: PRNGKeyArray) -> StepDensity:
        return StepDensity(dirichlet(key, jnp.full(self.size, self.concentration), 1)[:, 0])

    def _log_shares(self, position: Position) -> Float[Array, "dimension 2"]:
        # Beside an empty bin the logit has a tail of length 1 / concentration; sinh shortens it.
        logit = jnp.sinh(position / self._stretch) * self._stretch
        return jax.nn.log_sigmoid(jnp.stack([logit, -logit], axis=1))

    @property
    def _stretch(self) -> Scalar:
        return 1 + 8 * jnp.minimum(self.concentration, 1.0)

    def log_density(self, position: Position) -> Scalar:
        beta_parameters = child_sums(jnp.full(self.size, self.concentration, float))
        log_jacobian = log_cosh(position / self._stretch)
        return jnp.sum(beta_parameters * self._log_shares(position)) + jnp.sum(log_jacobian)

    def decode(self, position: Position) -> StepDensity:
        return StepDensity(jnp.exp(path_sums(self._log_shares(position))))

    def update(self, statistic: Counts) -> DirichletPosterior:
        return DirichletPosterior(self.concentration + statistic.counts, self.all_at_least_one)


@final
class Histograms(AbstractFamily[StepDensity, Counts]):
    """Histograms of every size k, with the Dirichlet parameter `concentration` k^-`decay`."""

    quadrature_nodes: ClassVar[int] = GAMMA_NODES
    concentration: float = eqx.field(static=True, default=1.0)
    decay: float = eqx.field(static=True, default=0.0)

    def concentration_at(self, size: Any) -> Any:
        """The Dirichlet parameter of each bin."""
        return self.concentration * size**-self.decay

    def check(self, size: int) -> None:
        _check_concentration(self.concentration_at(float(size)))

    def member(self, size: int) -> Histogram:
        return Histogram(size, self.concentration_at(float(size)))

    def log_evidence(self, statistic: Counts, sizes: np.ndarray) -> Float[Array, " sizes"]:
        """log(k^n B(a + counts) / B(a)), by Stirling's formula, in which n log n cancels.

        What is left is of the order of n too, so its whole parts are summed apart, exactly.
        """
        counts, owner = statistic.counts, np.repeat(np.arange(sizes.size, dtype=np.int32), sizes)
        k = jnp.asarray(sizes, float)
        a = self.concentration_at(k)
        n = counts[: sizes[0]].sum()
        total, share = k * a + n, (n / k)[owner]
        x, mean, excess = counts + a[owner], share + a[owner], counts - share
        # Near 1, the ratio has lost digits that the excess still has.
        ratio = x / mean
        log_ratio = log(ratio) + jnp.where(ratio > 0.5, (excess - (ratio - 1) * mean) / x, 0.0)
        if statistic.whole:
            small = jnp.arange(float(STIRLING_TABLE_END))
            tabulated = stirling_remainder(a[:, None] + small[None])[
                owner, counts.astype(int).clip(0, small.size - 1)
            ]
            remainder = jnp.where(counts < small.size, tabulated, stirling_series(x))
        else:
            remainder = stirling_remainder(x)
        terms = (x - 0.5) * log_ratio - excess + remainder

        whole = jnp.round(terms)
        wholes, fractions = (
            jax.ops.segment_sum(part, owner, sizes.size, indices_are_sorted=True)
            for part in (whole, terms - whole)
        )
        remainders = (
            stirling_remainder(k * a) - k * stirling_remainder(a) - stirling_remainder(total)
        )
        return (
            (wholes - wholes.max())
            + fractions
            + remainders
            - (k - 1) / 2 * jnp.log(total / (k * a))
        )

    def blank(self, size: Scalar, width: int) -> StepDensity:
        return StepDensity(jnp.zeros(width), size)

    def sample(self, key: PRNGKeyArray, size: Scalar, width: int) -> StepDensity:
        draws = self.update(Counts(jnp.zeros(width)), size).sample(key, 1)
        return StepDensity(draws.weights[:, 0], size)

    def update(self, statistic: Counts, size: Scalar) -> DirichletPosterior:
        used = jnp.arange(float(statistic.counts.size)) < size
        concentration = jnp.where(used, self.concentration_at(size) + statistic.counts, 0.0)
        return DirichletPosterior(concentration, self.concentration >= 1 and self.decay <= 0, size)
