"""The expansion (2.4) of a functional in a model's geometry, by automatic differentiation."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bvmjax.core import AbstractFunctional, AbstractGeometry, Real, Scalar, StepDensity
from bvmjax.core.forms import as_functional
from bvmjax.core.geometry import Direction, shifted
from bvmjax.numerics.checks import require


@final
class Expansion(eqx.Module):
    """psi(eta_0 + h) = value + <influence, h> + <second_order(h), h> / 2 + remainder.

    The `order` 1 is the paper's case A1, which leaves the third term to the remainder, and 2 is
    case A2. `value` is psi(eta_0), and `influence` is psi_0^(1).
    """

    geometry: AbstractGeometry
    functional: AbstractFunctional
    value: Scalar
    influence: Direction
    order: int = eqx.field(static=True)

    @property
    def efficient_variance(self) -> Scalar:
        """V_0, the squared norm of the influence function."""
        return self.geometry.inner(self.influence, self.influence)

    def influence_at(self, observations: Any) -> Float[Array, " observations"]:
        """The efficient influence function of independent observations, stacked on a first axis."""
        geometry = self.geometry
        if not hasattr(geometry.model, "log_density"):
            raise TypeError(f"{type(geometry.model).__name__} has no single observations")

        def log_densities(direction: Direction) -> Array:
            parameter = geometry.point(direction)
            return jax.vmap(lambda each: geometry.model.log_density(parameter, each))(observations)

        return jax.jvp(log_densities, (geometry.origin,), (self.influence,))[1]

    def second_order(self, direction: Direction) -> Direction:
        """psi_0^(2) h, with no matrix."""
        gradient = jax.grad(lambda h: self.functional(self.geometry.point(h)))
        _, change = jax.jvp(gradient, (self.geometry.origin,), (direction,))
        return self.geometry.representer(change)

    def _slope_towards(self, direction: Direction) -> Direction:
        """The g for which the terms that this order keeps are <g, h>."""
        if self.order == 1:
            return self.influence
        return self.influence + self.second_order(direction) / 2

    def _beyond(self, parameter: Any, slope: Direction, direction: Direction) -> Scalar:
        return self.functional(parameter) - self.value - self.geometry.inner(slope, direction)

    def remainder(self, parameter: Any) -> Scalar:
        """r(eta, eta_0) of (2.4)."""
        direction = self.geometry.tangent(parameter)
        return self._beyond(parameter, self._slope_towards(direction), direction)

    def density_remainders(self, density: StepDensity) -> tuple[Scalar, Scalar]:
        """r~ and B of (4.2), whose sum is the remainder of order 1.

        r~ is psi(f) - psi(f0) less the integral of the influence function against f - f0.
        """
        if not isinstance(self.geometry.centre, StepDensity):
            raise TypeError("these remainders are those of a density; use `remainder`")
        ratio = self.geometry.lift(density).weights / self.geometry.centre.weights - 1
        return (
            self._beyond(density, self.influence, ratio),
            self.geometry.inner(self.influence, ratio - self.geometry.tangent(density)),
        )

    def _estimate(self, statistic: Any) -> Direction:
        """w_n / sqrt(n), the direction in which the data point."""
        return self.geometry.noise(statistic) / self.geometry.n**0.5

    def centring(self, statistic: Any) -> Scalar:
        """psi_hat of Theorem 2.1."""
        estimate = self._estimate(statistic)
        return self.value + self.geometry.inner(self._slope_towards(estimate), estimate)

    def local_variance(self, statistic: Any) -> Scalar:
        """V_0n = |psi_0^(1) + psi_0^(2) w_n / (2 sqrt(n))|^2. The theorem misprints the sign."""
        slope = self._slope_towards(self._estimate(statistic))
        return self.geometry.inner(slope, slope)

    def path(self, parameter: Any, t: Real, statistic: Any = None) -> Any:
        """eta_t of (2.6) or, given the data, of (2.11). For a density it is Theorem 4.1's."""
        parameter, slope = self.geometry.lift(parameter), self.influence
        if self.order == 2:
            require(statistic is not None, "the path of order 2 needs the statistic")
            slope = self._slope_towards(
                self.geometry.tangent(parameter) + self._estimate(statistic)
            )
        return shifted(parameter, -t * slope / self.geometry.n**0.5)


def expand(
    geometry: AbstractGeometry, functional: Callable[[Any], Scalar], order: int = 1
) -> Expansion:
    """Expand any differentiable function of the parameter around the geometry's centre."""
    require(order in (1, 2), "order must be 1 or 2")
    psi = as_functional(functional)
    value, gradient = jax.value_and_grad(lambda h: psi(geometry.point(h)))(geometry.origin)
    return Expansion(geometry, psi, value, geometry.representer(gradient), order)


class Separation(NamedTuple):
    """gamma and the efficient information of Remark 1."""

    least_favourable_direction: Float[Array, " nuisance"]
    efficient_information: Scalar


def separate(geometry: AbstractGeometry, index: int) -> Separation:
    """For the coordinate `index` as the parameter of interest, and all others as the nuisance.

    Its influence function is (1, -gamma) over the efficient information.
    """
    size = geometry.origin.size
    require(0 <= index < size, f"index must be between 0 and {size - 1}")
    require(
        not isinstance(geometry.centre, StepDensity),
        "the bins of a density are not free coordinates; expand a functional instead",
    )
    influence = geometry.representer(geometry.origin.at[index].set(1.0))
    return Separation(-jnp.delete(influence, index) / influence[index], 1 / influence[index])
