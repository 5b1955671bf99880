"""True densities on [0, 1], integrated by quadrature and never projected on a prior's grid."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from bvmjax.core import (
    AbstractDensity,
    AbstractFunctional,
    AbstractTruth,
    Real,
    Scalar,
    StepDensity,
)
from bvmjax.models import Density, MultinomialExperiment
from bvmjax.numerics.checks import require
from bvmjax.numerics.quadrature import graded_panels, legendre_rule

_PANEL_DEPTH = 8


class AbstractDensityTruth(AbstractTruth, AbstractDensity):
    """A density that is its own parameter, known up to a constant through a quadrature rule."""

    resolution: eqx.AbstractVar[int]
    """Nodes per panel. The grading toward 0 and 1 deepens with it."""

    @abc.abstractmethod
    def rule(self) -> tuple[Array, Array, Array]:
        """Points x, unnormalised values f(x) and weights, in shapes that broadcast."""

    @property
    def parameter(self) -> AbstractDensity:
        """f0."""
        return self

    def _panels(self) -> tuple[np.ndarray, np.ndarray]:
        return graded_panels(_PANEL_DEPTH, 6 * self.resolution, 12 + self.resolution)

    def _normaliser(self) -> Scalar:
        _, f, weights = self.rule()
        return jnp.sum(weights * f)

    def integrate(self, integrand: Callable[[Array], Array]) -> Scalar:
        _, f, weights = self.rule()
        return jnp.sum(weights * integrand(f / self._normaliser()))

    def integrate_with_points(
        self, integrand: Callable[[Array, Array], Array], nodes: int
    ) -> Scalar:
        x, f, weights = jnp.broadcast_arrays(*self.rule())
        return jnp.sum(weights * integrand(f / self._normaliser(), x))

    def moment(self, order: Real) -> Scalar:
        x, f, weights = self.rule()
        return jnp.sum(weights * f * x**order) / self._normaliser()

    def haar_series(self, alpha: Real) -> Scalar:
        """A histogram holds the leading terms. Beyond them, those of a smooth f are geometric."""
        size = 2 ** (self.resolution // 2 - 4)
        masses = self.project(size).weights
        last_term = (size / 2) ** -alpha * jnp.sum(masses[1::2] - masses[::2])
        return StepDensity(masses).haar_series(alpha) + last_term / (2 ** (1 + alpha) - 1)

    def experiment(self, n: int, sizes: Sequence[int]) -> MultinomialExperiment:
        return Density().experiment(self, n, sizes)

    def projection_bias(self, functional: AbstractFunctional, n: int, size: int) -> Scalar:
        """b_(n,K) = sqrt(n) (psi(f0_[K]) - psi(f0)), for f0 averaged over K = `size` equal bins."""
        return n**0.5 * (functional(self.project(size)) - functional(self))

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        """The error is the change on a coarser rule, which also exposes a divergent integral."""
        value = functional(self)
        coarser = dataclasses.replace(self, resolution=self.resolution * 7 // 8)
        # A random number of bins gives the uniform density an atom, which rounding must not miss.
        _, f, _ = self.rule()
        uniform = f.max() - f.min() <= 1e-15 * f.max()
        exact = jnp.where(uniform, functional(StepDensity(jnp.ones(1))), value)
        return exact, jnp.abs(value - functional(coarser))


class AbstractSmoothDensity(AbstractDensityTruth):
    """A density that Gauss-Legendre panels integrate."""

    @abc.abstractmethod
    def unnormalised(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """A multiple of f(x)."""

    def _rule_on(self, left: ArrayLike, width: ArrayLike) -> tuple[Array, Array, Array]:
        nodes, weights = legendre_rule(self.resolution)
        left, width = jnp.atleast_1d(left)[:, None], jnp.atleast_1d(width)[:, None]
        x = left + width * nodes[None]
        return x, self.unnormalised(x), width * weights[None]

    def rule(self) -> tuple[Array, Array, Array]:
        left, depth = self._panels()
        return self._rule_on(left, 0.5**depth)

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.unnormalised(x) / self._normaliser()

    def cdf(self, x: ArrayLike) -> Scalar:
        panels = 2**_PANEL_DEPTH
        _, f, weights = self._rule_on(np.arange(panels) / panels, 1 / panels)
        before = jnp.cumulative_sum((weights * f).sum(axis=1), include_initial=True)
        whole = jnp.floor(jnp.clip(x, 0, 1) * panels)
        _, f, weights = self._rule_on(whole / panels, jnp.clip(x, 0, 1) - whole / panels)
        return (before[whole.astype(int)] + jnp.sum(weights * f)) / before[-1]


@final
class SmoothDensity(AbstractSmoothDensity):
    """f0 is proportional to `function`, which acts elementwise on points of [0, 1]."""

    function: Callable[[Array], Array] = eqx.field(static=True)
    resolution: int = eqx.field(static=True, default=32, kw_only=True)

    def __check_init__(self) -> None:
        _, f, _ = self.rule()
        require(
            jnp.isfinite(f).all() & (f.min() >= 0) & (f.max() > 0),
            "a density must be finite on (0, 1), nowhere negative, and somewhere positive",
        )

    def unnormalised(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.broadcast_to(jnp.asarray(self.function(x), float), jnp.shape(x))


@final
class LinearDensity(AbstractSmoothDensity):
    """f0(x) = 1 + slope * (x - 1/2)."""

    slope: Real
    resolution: int = eqx.field(static=True, default=32, kw_only=True)

    def __check_init__(self) -> None:
        require(
            (self.slope >= -2) & (self.slope <= 2),
            f"slope {self.slope} makes the density negative; keep it between -2 and 2",
        )

    def unnormalised(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        # In this form a density that falls to 0 at an end keeps its digits there.
        return (1 - self.slope / 2) * (1 - x) + (1 + self.slope / 2) * x


@final
class SineDensity(AbstractSmoothDensity):
    """f0(x) is proportional to exp(amplitude * sin(2 pi x))."""

    amplitude: Real
    resolution: int = eqx.field(static=True, default=32, kw_only=True)

    def __check_init__(self) -> None:
        require(
            (self.amplitude >= -300) & (self.amplitude <= 300),
            "amplitude must be between -300 and 300",
        )

    def unnormalised(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.exp(self.amplitude * jnp.sin(2 * jnp.pi * x))
