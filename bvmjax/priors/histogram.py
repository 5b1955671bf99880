"""Histograms with Dirichlet weights (Castillo and Rousseau, (4.5))."""

from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFunctional,
    AbstractIntegral,
    AbstractPosterior,
    Counts,
    Quadratic,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.numerics import dirichlet
from bvmjax.numerics.checks import require
from bvmjax.numerics.dirichlet_cumulants import GAMMA_NODES, linear_cumulants, separable_cumulants
from bvmjax.numerics.special import log_cosh
from bvmjax.numerics.trees import child_sums, path_sums

Position = Float[Array, " dimension"]


@final
class DirichletPosterior(AbstractPosterior[StepDensity]):
    """A histogram whose weights have a Dirichlet law."""

    concentration: Float[Array, " size"]
    all_at_least_one: bool = eqx.field(static=True)

    def sample(self, key: PRNGKeyArray, draws: int) -> StepDensity:
        return StepDensity(
            dirichlet(key, self.concentration, draws, all_at_least_one=self.all_at_least_one)
        )

    def cumulants(self, functional: AbstractFunctional) -> tuple[list[Array], Real]:
        size = self.concentration.size
        if size == 1:
            only_value = functional(StepDensity(jnp.ones(1)))
            return linear_cumulants(jnp.ones(1), only_value[None]), 0.0
        if isinstance(functional, Quadratic) and functional.square == 0:
            return linear_cumulants(self.concentration, functional.linear), 0.0
        if isinstance(functional, AbstractIntegral):
            integrand = functional.integrand
            return separable_cumulants(self.concentration, lambda w: integrand(size * w) / size)
        raise TypeError(f"{type(functional).__name__} has no known cumulants; use draws")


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
        require(
            (concentration >= 1e-300) & (concentration <= 1e15),
            f"concentration must be between 1e-300 and 1e15, but is {concentration}",
        )
        self.bins, self.concentration = size, jnp.asarray(concentration, float)
        self.all_at_least_one = isinstance(concentration, int | float) and bool(concentration >= 1)

    @property
    def size(self) -> int:
        return self.bins

    @property
    def dimension(self) -> int:
        return self.size - 1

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
