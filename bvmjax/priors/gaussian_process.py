"""Gaussian process priors (Castillo and Rousseau, (4.15)).

The density is proportional to exp(W). On each of `grid` equal cells, W takes its value at the
midpoint. The coordinates are independent standard normal variables, and W is linear in them.
"""

import abc
from collections.abc import Callable
from typing import ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax import ranges
from bvmjax.core import AbstractFixedPrior, Scalar, StepDensity
from bvmjax.numerics.checks import require
from bvmjax.numerics.roots import AbstractProcessRoot, FactorRoot, RandomWalkRoot
from bvmjax.priors import covariances
from bvmjax.priors.covariances import Covariance

Position = Float[Array, " dimension"]
Cells = Float[Array, " grid"]


class AbstractGaussianProcess(AbstractFixedPrior[StepDensity]):
    """A prior under which log f is Gaussian, up to the constant that normalises it."""

    largest_grid: eqx.AbstractClassVar[int]
    covariance_for: eqx.AbstractClassVar[Callable[..., Covariance]]
    """From the constructor's arguments, all but `grid`, to the covariance function."""

    @classmethod
    def _check_grid(cls, grid: int) -> None:
        require(2 <= grid <= cls.largest_grid, f"grid must be between 2 and {cls.largest_grid}")

    @abc.abstractmethod
    def process(self, position: Position) -> Cells:
        """W, up to a constant."""

    @abc.abstractmethod
    def root(self, expected: Cells) -> AbstractProcessRoot:
        """The root of the posterior covariance where the cells have these expected counts."""

    def sample(self, key: PRNGKeyArray) -> StepDensity:
        return self.decode(jax.random.normal(key, (self.dimension,)))

    def log_density(self, position: Position) -> Scalar:
        return -jnp.sum(position**2) / 2

    def decode(self, position: Position) -> StepDensity:
        return StepDensity(jax.nn.softmax(self.process(position)))


@final
class Brownian(AbstractGaussianProcess):
    """`scale` times Brownian motion released at zero. Every cost is linear in the grid."""

    largest_grid: ClassVar[int] = ranges.BROWNIAN_GRID
    covariance_for = staticmethod(covariances.brownian)
    grid: int = eqx.field(static=True)
    step_sd: Scalar

    def __init__(self, grid: int, scale: float = 1.0) -> None:
        self._check_grid(grid)
        covariances.check_scale(scale)
        self.grid, self.step_sd = grid, jnp.asarray(scale / grid**0.5, float)

    @property
    def size(self) -> int:
        return self.grid

    @property
    def dimension(self) -> int:
        return self.grid

    def process(self, position: Position) -> Cells:
        return self.step_sd * jnp.cumsum(position)

    def root(self, expected: Cells) -> RandomWalkRoot:
        return RandomWalkRoot(self.step_sd, expected)


class AbstractDenseProcess(AbstractGaussianProcess):
    """A process that is a matrix, `factor`, times its coordinates."""

    largest_grid: ClassVar[int] = ranges.GRID
    factor: eqx.AbstractVar[Float[Array, "grid dimension"]]

    @classmethod
    def _factor(cls, grid: int, *parameters: object) -> Float[Array, "grid dimension"]:
        cls._check_grid(grid)
        return jnp.asarray(covariances.square_root(cls.covariance_for(*parameters), grid), float)

    @property
    def size(self) -> int:
        return self.factor.shape[0]

    @property
    def dimension(self) -> int:
        return self.factor.shape[1]

    def process(self, position: Position) -> Cells:
        return jnp.dot(self.factor, position, precision="highest")

    def root(self, expected: Cells) -> FactorRoot:
        return FactorRoot(self.factor, expected)


@final
class RiemannLiouville(AbstractDenseProcess):
    """`scale` times the process of Example 4.6, whose paths have the smoothness `alpha`."""

    covariance_for = staticmethod(covariances.riemann_liouville)
    factor: Float[Array, "grid dimension"]

    def __init__(self, alpha: float, grid: int, scale: float = 1.0) -> None:
        self.factor = self._factor(grid, alpha, scale)


@final
class Matern(AbstractDenseProcess):
    """The stationary Matérn process, whose paths have the smoothness `nu`."""

    covariance_for = staticmethod(covariances.matern)
    factor: Float[Array, "grid dimension"]

    def __init__(self, nu: float, length_scale: float, grid: int, scale: float = 1.0) -> None:
        self.factor = self._factor(grid, nu, length_scale, scale)


@final
class SquaredExponential(AbstractDenseProcess):
    """The stationary process with the covariance scale^2 exp(-(x - y)^2 / (2 length_scale^2))."""

    covariance_for = staticmethod(covariances.squared_exponential)
    factor: Float[Array, "grid dimension"]

    def __init__(self, length_scale: float, grid: int, scale: float = 1.0) -> None:
        self.factor = self._factor(grid, length_scale, scale)


@final
class GaussianProcess(AbstractDenseProcess):
    """The process with a given `covariance(x, y)`, which acts elementwise on arrays of points."""

    covariance_for = staticmethod(lambda covariance: covariance)
    factor: Float[Array, "grid dimension"]

    def __init__(self, covariance: Covariance, grid: int) -> None:
        self.factor = self._factor(grid, covariance)
