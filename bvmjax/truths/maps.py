"""True maps, integrated by quadrature and never projected on a prior's bins."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax.core import AbstractFunctional, AbstractMap, AbstractTruth, Real, Scalar
from bvmjax.core.maps import LARGEST_BOUND, check_bound
from bvmjax.models import Autoregression, ChainExperiment
from bvmjax.numerics.checks import require
from bvmjax.numerics.markov import REACH, NormalMixture
from bvmjax.numerics.quadrature import legendre_rule

_PANELS_PER_UNIT = 8
_LEAST_BOUND = 0.25


class AbstractMapTruth(AbstractTruth, AbstractMap):
    """A map that is its own parameter, and that Gauss-Legendre panels of width 1/8 integrate."""

    resolution: int = eqx.field(static=True, default=13, kw_only=True)
    """Nodes per panel, and digits of the stationary law."""

    def __check_init__(self) -> None:
        check_bound(self.bound)

    @property
    def parameter(self) -> AbstractMap:
        """f0."""
        return self

    @property
    def digits(self) -> int:
        return self.resolution

    def transitions(self, centres: Float[Array, " count"]) -> tuple[Array, Array]:
        panels = math.ceil(self.bound + REACH) * _PANELS_PER_UNIT
        nodes, weights = legendre_rule(self.resolution)
        y = jnp.asarray((np.arange(-panels, panels)[:, None] + nodes).ravel() / _PANELS_PER_UNIT)
        # The barrier stops XLA from evaluating the whole rule, slowly, while it compiles.
        y = jax.lax.optimization_barrier(y)
        widths = jnp.asarray(np.tile(weights, 2 * panels) / _PANELS_PER_UNIT)
        return self(y), widths[None] * jax.scipy.stats.norm.pdf(y[None] - centres[:, None])

    def stationary(self) -> NormalMixture:
        """NaN if the chain needs over about 1e9 steps to mix, as rounding then weighs its wells."""
        law, (_, matrix) = super().stationary(), jax.lax.stop_gradient(self.on_nodes())

        def square(_: Array, power: Array) -> Array:
            power = jnp.dot(power, power, precision="highest")
            return power / power.sum(axis=1, keepdims=True)

        mixed = jnp.ptp(jax.lax.fori_loop(0, 32, square, matrix), axis=0).max() < 1e-3
        return NormalMixture(law.centres, jnp.where(mixed, law.weights, jnp.nan))

    def experiment(self, n: int, sizes: Sequence[int]) -> ChainExperiment:
        return Autoregression().experiment(self, n, sizes)

    def true_value(self, functional: AbstractFunctional) -> tuple[Scalar, Scalar]:
        """The error is the change on a coarser rule."""
        value = functional(self)
        coarser: Any = dataclasses.replace(self, resolution=self.resolution - 3)
        return value, jnp.abs(value - functional(coarser))


class AbstractScaledMap(AbstractMapTruth):
    """`scale` times a function of size 1. A traced scale needs its `bound`."""

    scale: Real
    bound: float = eqx.field(static=True)

    def __init__(self, scale: Real, bound: float | None = None, *, resolution: int = 13) -> None:
        require(
            jnp.abs(scale) <= (bound or LARGEST_BOUND), "scale must be at most 50 or bound in size"
        )
        self.scale, self.resolution = scale, resolution
        self.bound = bound or max(abs(float(scale)), _LEAST_BOUND)


@final
class TanhMap(AbstractScaledMap):
    """f0(y) = scale * tanh(y)."""

    def __call__(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.scale * jnp.tanh(y)


@final
class SineMap(AbstractScaledMap):
    """f0(y) = scale * sin(y)."""

    def __call__(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return self.scale * jnp.sin(y)


@final
class BoundedMap(AbstractMapTruth):
    """f0 is `function`, which acts elementwise. Its `bound` is found unless it is given."""

    function: Callable[[Array], Array] = eqx.field(static=True)
    bound: float = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[[Array], Array],
        bound: float | None = None,
        *,
        resolution: int = 13,
    ) -> None:
        self.function, self.resolution = function, resolution
        if bound is None:
            with jax.ensure_compile_time_eval():
                largest = float(np.abs(self(jnp.linspace(-100.0, 100.0, 2**17))).max())
            require(largest <= LARGEST_BOUND, "a map must be finite, and at most 50 in size")
            bound = max(1.01 * largest, _LEAST_BOUND)
        self.bound = bound

    def __call__(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.broadcast_to(jnp.asarray(self.function(y), float), jnp.shape(y))
