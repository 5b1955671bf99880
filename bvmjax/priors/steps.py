"""Step functions for an autoregression (Castillo and Rousseau, (5.2)).

The bins are equal parts of [-half_width, half_width], which is a_n [-1/2, 1/2] in the paper. The
heights are independent, and lie in [-bound, bound].
"""

import abc
from collections.abc import Callable
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractConjugatePrior,
    AbstractFixedPrior,
    AbstractFunctional,
    AbstractPosterior,
    Bins,
    GaussianCoordinates,
    Real,
    Scalar,
    StepMap,
    WeightedSquares,
)
from bvmjax.core.maps import LARGEST_BOUND
from bvmjax.numerics.checks import require
from bvmjax.numerics.distributions import LEGENDRE_NODES, TruncatedNormal
from bvmjax.numerics.special import log
from bvmjax.priors.random_size import AbstractFamily
from bvmjax.priors.sieves import SievePosterior, UniformSieve

Vector = Float[Array, " size"]

_TABLE_CELLS = 2**14


def _check(size: int, bound: float, half_width: float) -> None:
    Bins(size, half_width)
    require(1e-6 <= bound <= LARGEST_BOUND, "bound must be between 1e-6 and 50")


def height_law(statistic: GaussianCoordinates, bound: float) -> TruncatedNormal:
    """A bin with no visit gets so little precision that its height is uniform to 1e-12."""
    precision = jnp.maximum(statistic.precision, 1e-12 / bound**2)
    return UniformSieve(0.0, bound, precision.size).law(
        GaussianCoordinates(precision, statistic.shift)
    )


@final
class StepPosterior(AbstractPosterior[StepMap]):
    """The heights of `template` are the coefficients of a sieve."""

    sieve: SievePosterior
    template: StepMap

    @property
    def bins(self) -> Scalar | None:
        """As in `StepMap`."""
        return self.template.bins

    def sample(self, key: PRNGKeyArray, draws: int) -> StepMap:
        heights = self.sieve.sample(key, draws).values
        bins = None if self.bins is None else jnp.full(draws, self.bins)
        return StepMap(heights, self.template.half_width, self.template.bound, bins)

    def cumulants(self, functional: AbstractFunctional) -> tuple[list[Array], Real]:
        if not isinstance(functional, WeightedSquares):
            raise TypeError("this functional of a map has no known cumulants; use draws")
        weights = functional.weights
        each = self.sieve.coordinates.cumulants(jnp.zeros_like(weights), 1.0)
        return [jnp.sum(weights**r * cumulant) for r, cumulant in enumerate(each, start=1)], 0.0

    def moments(self) -> tuple[Vector, Vector]:
        return self.sieve.moments()


class AbstractSteps(AbstractFixedPrior[StepMap]):
    """A fixed number of bins."""

    bins: int = eqx.field(static=True)
    bound: float = eqx.field(static=True)
    half_width: float = eqx.field(static=True)

    def __check_init__(self) -> None:
        _check(self.bins, self.bound, self.half_width)

    @property
    def size(self) -> Bins:
        return Bins(self.bins, self.half_width)

    @property
    def dimension(self) -> int:
        return self.bins

    @abc.abstractmethod
    def log_height_density(self, heights: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """That of one height within the bound, up to a constant."""

    @property
    def _sieve(self) -> UniformSieve:
        return UniformSieve(0.0, self.bound, self.bins)

    def _with(self, heights: Vector) -> StepMap:
        return StepMap(heights, self.half_width, self.bound)

    def log_density(self, position: Vector) -> Scalar:
        heights = self.decode(position).heights
        return self._sieve.log_density(position) + jnp.sum(self.log_height_density(heights))

    def decode(self, position: Vector) -> StepMap:
        return self._with(self._sieve.decode(position).values)


@final
class Steps(AbstractSteps, AbstractConjugatePrior[StepMap, GaussianCoordinates]):
    """Uniform heights. Given the data they are truncated normal, or uniform with no visit."""

    quadrature_nodes: ClassVar[int] = LEGENDRE_NODES

    def __init__(self, size: int, bound: float, half_width: float) -> None:
        self.bins, self.bound, self.half_width = int(size), float(bound), float(half_width)

    def log_height_density(self, heights: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.zeros_like(heights)

    def sample(self, key: PRNGKeyArray) -> StepMap:
        return self._with(self._sieve.sample(key).values)

    def update(self, statistic: GaussianCoordinates) -> StepPosterior:
        return StepPosterior(
            SievePosterior(height_law(statistic, self.bound)), self._with(jnp.zeros(self.bins))
        )


@final
class GeneralSteps(AbstractSteps):
    """Heights whose density is proportional to `height_density`, which acts elementwise."""

    height_density: Callable[[Array], Array] = eqx.field(static=True)

    def __init__(
        self, size: int, bound: float, half_width: float, height_density: Callable[[Array], Array]
    ) -> None:
        self.bins, self.bound, self.half_width = int(size), float(bound), float(half_width)
        self.height_density = height_density

    def __check_init__(self) -> None:
        require(
            jnp.isfinite(self._table()[1]).all(),
            "height_density must be finite and positive between -bound and bound",
        )

    def _table(self) -> tuple[Array, Array]:
        edges = jnp.linspace(-self.bound, self.bound, _TABLE_CELLS + 1)
        return edges, self.log_height_density((edges[1:] + edges[:-1]) / 2)

    def log_height_density(self, heights: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.broadcast_to(jnp.log(self.height_density(heights)), heights.shape)

    def sample(self, key: PRNGKeyArray) -> StepMap:
        edges, logs = self._table()
        cdf = jnp.cumulative_sum(jax.nn.softmax(logs), include_initial=True)
        return self._with(jnp.interp(jax.random.uniform(key, (self.bins,)), cdf, edges))


@final
class StepFamily(AbstractFamily[StepMap, GaussianCoordinates]):
    """`Steps` of every size."""

    quadrature_nodes: ClassVar[int] = LEGENDRE_NODES
    bound: float = eqx.field(static=True, converter=float)
    half_width: float = eqx.field(static=True, converter=float)

    def check(self, size: int) -> None:
        _check(size, self.bound, self.half_width)

    def member(self, size: int) -> Steps:
        return Steps(size, self.bound, self.half_width)

    def label(self, size: int) -> Bins:
        return Bins(size, self.half_width)

    def log_evidence(
        self, statistic: GaussianCoordinates, sizes: np.ndarray
    ) -> Float[Array, " sizes"]:
        """The product over bins of the mean of exp(shift h - precision h^2 / 2) over heights h."""
        law = height_law(statistic, self.bound)
        terms = (law.mean / law.sd) ** 2 / 2 + law.log_mass()
        terms += log(law.sd * ((np.pi / 2) ** 0.5 / self.bound))
        owner = np.repeat(np.arange(sizes.size, dtype=np.int32), sizes)
        visited = jnp.where(statistic.precision > 0, terms, 0.0)
        return jax.ops.segment_sum(visited, owner, sizes.size, indices_are_sorted=True)

    def blank(self, size: Scalar, width: int) -> StepMap:
        return StepMap(jnp.zeros(width), self.half_width, self.bound, size)

    def sample(self, key: PRNGKeyArray, size: Scalar, width: int) -> StepMap:
        return StepMap(self.member(width).sample(key).heights, self.half_width, self.bound, size)

    def update(self, statistic: GaussianCoordinates, size: Scalar) -> StepPosterior:
        template = self.blank(size, statistic.precision.size)
        return StepPosterior(SievePosterior(height_law(statistic, self.bound)), template)
