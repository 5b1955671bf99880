"""The local geometry of a likelihood (Castillo and Rousseau, (2.3)).

A direction h = eta - eta_0 is a vector. For a histogram eta is log f on the bins. For any other
parameter it is the parameter's own numbers, end to end.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from bvmjax.core.maps import AbstractMap, StepMap
from bvmjax.core.parameters import AbstractDensity, AbstractSequence, Real, Scalar, StepDensity
from bvmjax.core.statistics import GaussianCoordinates
from bvmjax.numerics.checks import LARGEST_FLOAT32_N, is_known, require
from bvmjax.numerics.roots import symmetric_eigenvectors

Direction = Float[Array, " dimension"]
FUNCTIONS = (AbstractSequence, AbstractDensity, AbstractMap)

_LARGEST_MATRIX = 512
_SIMULATED_NUMBERS, _DATA_SET_RANGE = 2**20, (2, 2**15)


def least_mass(dtype: Any) -> float:
    """What an empty bin gets, where it would divide 0 by 0. So little changes no sum."""
    return float(jnp.finfo(dtype).tiny) ** (1 / 3)


def coordinates(parameter: Any) -> Direction:
    """eta as a vector."""
    if isinstance(parameter, StepDensity):
        return jnp.log(jnp.maximum(parameter.weights, jnp.finfo(parameter.weights.dtype).tiny))
    return parameter.heights if isinstance(parameter, StepMap) else ravel_pytree(parameter)[0]


def shifted(parameter: Any, direction: Direction) -> Any:
    """eta + h. A density is normalised again."""
    if isinstance(parameter, StepDensity):
        top = jax.lax.stop_gradient(direction.max())
        weights = parameter.weights * jnp.exp(direction - top)
        return StepDensity(weights / weights.sum(), parameter.bins)
    if isinstance(parameter, StepMap):
        return dataclasses.replace(parameter, heights=parameter.heights + direction)
    values, rebuild = ravel_pytree(parameter)
    return rebuild(values + direction)


def at_resolution(parameter: Any, size: int | None) -> Any:
    """A function on `size` coefficients or bins. Other parameters stay as they are."""
    return parameter.project(size) if isinstance(parameter, FUNCTIONS) else parameter


class AbstractGeometry(eqx.Module):
    """The LAN expansion of a model's log-likelihood around `centre`, which is eta_0."""

    model: Any
    centre: Any
    n: Real

    def __check_init__(self) -> None:
        require(self.n > 0, "n must be positive")
        require(
            jax.eval_shape(coordinates, self.centre).dtype == jnp.float64
            or is_known(self.n <= LARGEST_FLOAT32_N),
            "unless n is known to be at most 1e6, a geometry needs float64: make it and its"
            " parameter inside `with jax.enable_x64(True):`",
        )

    @abc.abstractmethod
    def metric(self, direction: Direction) -> Direction:
        """The Fisher information for each unit of n, times h."""

    @abc.abstractmethod
    def representer(self, gradient: Direction) -> Direction:
        """The g whose inner product with every h is gradient . h. NaN if there is none."""

    def scatter(self, noise: Direction) -> Direction:
        """A linear map of standard normal noise that has the metric as its covariance."""
        raise NotImplementedError(f"{type(self).__name__} has no root of its metric")

    def expected(self) -> tuple[Any, Any]:
        """A model and a statistic whose log-likelihood is the expected one, here to order two."""
        return _LocalModel(self), jnp.zeros(())

    @property
    def origin(self) -> Direction:
        """h = 0."""
        return jnp.zeros_like(coordinates(self.centre))

    def point(self, direction: Direction) -> Any:
        """The parameter eta_0 + h."""
        return shifted(self.centre, direction)

    def lift(self, parameter: Any) -> Any:
        """The parameter at the centre's resolution."""
        size = self.centre.partition if isinstance(self.centre, StepMap) else self.origin.size
        require(
            not isinstance(parameter, StepDensity | StepMap)
            or size % coordinates(parameter).size == 0,
            f"a parameter's number of bins must divide the geometry's, which is {size}",
        )
        return at_resolution(parameter, size)

    def tangent(self, parameter: Any) -> Direction:
        """h = eta - eta_0."""
        return coordinates(self.lift(parameter)) - coordinates(self.centre)

    def inner(self, first: Direction, second: Direction) -> Scalar:
        """The LAN inner product."""
        return jnp.sum(first * self.metric(second))

    def norm(self, direction: Direction) -> Scalar:
        """The LAN norm."""
        return jnp.sqrt(jnp.abs(self.inner(direction, direction)))

    def _log_likelihood(self, statistic: Any) -> Callable[[Direction], Scalar]:
        return lambda direction: self.model.log_likelihood(self.point(direction), statistic)

    def score(self, statistic: Any) -> Direction:
        """The gradient of the log-likelihood at the centre, over sqrt(n)."""
        return jax.grad(self._log_likelihood(statistic))(self.origin) / self.n**0.5

    def process(self, direction: Direction, statistic: Any) -> Scalar:
        """W_n(h)."""
        return jnp.sum(direction * self.score(statistic))

    def noise(self, statistic: Any) -> Direction:
        """w_n, the representer (2.8) of W_n. In finite dimension it leaves no remainder."""
        return self.representer(self.score(statistic))

    def remainder(self, parameter: Any, statistic: Any) -> Scalar:
        """R_n = l(eta) - l(eta_0) + n |h|^2 / 2 - sqrt(n) W_n(h)."""
        direction, at = self.tangent(parameter), self._log_likelihood(statistic)
        return (
            at(direction)
            - at(self.origin)
            + self.n * self.inner(direction, direction) / 2
            - self.n**0.5 * self.process(direction, statistic)
        )


@final
class _LocalModel(eqx.Module):
    geometry: AbstractGeometry

    def log_likelihood(self, parameter: Any, statistic: Any) -> Scalar:
        direction = self.geometry.tangent(parameter)
        return -self.geometry.n * self.geometry.inner(direction, direction) / 2


@final
class DiagonalGeometry(AbstractGeometry):
    """For a likelihood of `GaussianCoordinates`, whose expected precision is n `information`."""

    information: Real | Direction = 1.0

    def metric(self, direction: Direction) -> Direction:
        return self.information * direction

    def representer(self, gradient: Direction) -> Direction:
        return gradient / self.information

    def scatter(self, noise: Direction) -> Direction:
        return self.information**0.5 * noise

    def expected(self) -> tuple[Any, GaussianCoordinates]:
        values = coordinates(self.centre)
        precision = jnp.ones_like(values) * self.n * self.information
        return self.model, GaussianCoordinates(precision, precision * values)


def _unless_left_over(solution: Direction, left_over: Direction, whole: Direction) -> Direction:
    """The data say nothing of a functional that changes where the likelihood does not."""
    allowed = jnp.finfo(whole.dtype).eps ** (1 / 3) * jnp.abs(whole).max()
    return jnp.where(jnp.abs(left_over).max() <= allowed, solution, jnp.nan)


@final
class MatrixGeometry(AbstractGeometry):
    """For an information matrix, which may be singular."""

    root: Float[Array, "dimension dimension"]
    inverse_root: Float[Array, "dimension dimension"]
    basis: Float[Array, "dimension dimension"]
    resolved: Bool[Array, " dimension"]

    def __init__(
        self, model: Any, centre: Any, n: Real, information: Float[Array, "dimension dimension"]
    ) -> None:
        self.model, self.centre, self.n = model, centre, n
        scale, values, vectors = symmetric_eigenvectors(information)
        self.resolved = values > 100 * values.size * jnp.finfo(values.dtype).eps
        lengths = jnp.sqrt(jnp.where(self.resolved, values, 1.0))
        self.basis = vectors * scale[:, None]
        vectors = jnp.where(self.resolved[None], vectors, 0.0)
        self.root = vectors * jnp.outer(1 / scale, lengths)
        self.inverse_root = vectors * jnp.outer(scale, 1 / lengths)

    def metric(self, direction: Direction) -> Direction:
        return self.scatter(jnp.dot(direction, self.root, precision="highest"))

    def scatter(self, noise: Direction) -> Direction:
        return jnp.dot(self.root, noise, precision="highest")

    def representer(self, gradient: Direction) -> Direction:
        whitened = jnp.dot(gradient, self.inverse_root, precision="highest")
        parts = jnp.dot(gradient, self.basis, precision="highest")
        solution = jnp.dot(self.inverse_root, whitened, precision="highest")
        return _unless_left_over(solution, jnp.where(self.resolved, 0.0, parts), parts)


@final
class CurvatureGeometry(AbstractGeometry):
    """For the mean curvature of the log-likelihood of stacked `statistics`, with no matrix."""

    statistics: Any

    def metric(self, direction: Direction) -> Direction:
        def slope(at: Direction) -> Direction:
            each = jax.vmap(lambda statistic: jax.grad(self._log_likelihood(statistic))(at))
            return each(self.statistics).mean(axis=0)

        return -jax.jvp(slope, (self.origin,), (direction,))[1] / self.n

    def representer(self, gradient: Direction) -> Direction:
        tolerance = 1000 * float(jnp.finfo(gradient.dtype).eps)
        solution, _ = jax.scipy.sparse.linalg.cg(lambda h: self.metric(h), gradient, tol=tolerance)
        return _unless_left_over(solution, self.metric(solution) - gradient, gradient)


def simulated_geometry(model: Any, centre: Any, n: int, size: int) -> AbstractGeometry:
    """The geometry of any model, from data sets that are the same at every call."""
    dimension = coordinates(centre).size
    experiment, key = model.experiment(centre, n, (size,)), jax.random.key(0, impl="threefry2x32")

    def simulate(key: Array) -> Any:
        return model.reduce(experiment.simulate(key), size)

    numbers = sum(x.size for x in jax.tree.leaves(jax.eval_shape(simulate, key)))
    least, most = _DATA_SET_RANGE
    count = min(max(math.ceil(_SIMULATED_NUMBERS / max(numbers, 1)), least), most)
    statistics = jax.vmap(simulate)(jax.random.split(key, count))
    curvature = CurvatureGeometry(model, centre, n, jax.lax.stop_gradient(statistics))
    if dimension > _LARGEST_MATRIX:
        return curvature
    basis = jnp.eye(dimension, dtype=curvature.origin.dtype)
    return MatrixGeometry(model, centre, n, jax.lax.map(lambda h: curvature.metric(h), basis))
