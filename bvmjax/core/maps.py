"""The parameter of an autoregression: a bounded function on the line."""

import abc
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bvmjax.core.parameters import AbstractParameter, Real, Scalar
from bvmjax.numerics import markov
from bvmjax.numerics.checks import require
from bvmjax.numerics.markov import NormalMixture
from bvmjax.numerics.quadrature import legendre_rule
from bvmjax.numerics.special import normal_tail

LARGEST_BOUND = 50.0
_PROJECTION_POINTS, _PANEL_NODES = 4096, 4
DIGITS = 13


def check_bound(bound: float) -> None:
    """Refuse a bound on |f| for which the stationary law would take too many nodes."""
    require(0 < bound <= LARGEST_BOUND + 1, "bound must be positive, and at most 50")


@final
class Bins(int):
    """A number of equal bins that knows their range, [-half_width, half_width]."""

    half_width: float

    def __new__(cls, count: int, half_width: float) -> Self:
        require(count >= 1, "size must be at least 1")
        require(0 < half_width < math.inf, "half_width must be positive")
        bins = super().__new__(cls, count)
        bins.half_width = float(half_width)
        return bins

    def __getnewargs__(self) -> tuple[Any, ...]:
        return int(self), self.half_width

    def __eq__(self, other: object) -> bool:
        same_range = getattr(other, "half_width", self.half_width) == self.half_width
        return same_range and int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def as_bins(size: int | None) -> Bins:
    """The size, or an error if it does not say where the bins lie."""
    if not isinstance(size, Bins):
        raise ValueError("a map needs the range of its bins: give a prior's size, or a core.Bins")
    return size


class AbstractMap(AbstractParameter):
    """The f of Y' = f(Y) + e, which is nowhere larger in size than `bound`.

    Its stationary law is computed to about `digits` digits.
    """

    # To a type checker they would be the first arguments of every map.
    if TYPE_CHECKING:

        @property
        def bound(self) -> float: ...

        @property
        def digits(self) -> int: ...

    else:
        bound: eqx.AbstractVar[float]
        digits: eqx.AbstractVar[int]

    @abc.abstractmethod
    def __call__(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """f(y)."""

    @abc.abstractmethod
    def transitions(self, centres: Float[Array, " count"]) -> tuple[Array, Array]:
        """Values of f, and for each centre their weights in expectations of f(centre + e)."""

    def integrate(self, integrand: Callable[[Array], Array], law: NormalMixture) -> Scalar:
        """The integral of integrand(f(y)) under a law of y, such as a stationary one."""
        values, masses = self.transitions(law.centres)
        return jnp.sum(law.weights[:, None] * masses * integrand(values)[None])

    def stationary(self) -> NormalMixture:
        """q_f, whose centres and weights stand for the law of f(Y). It is differentiable in f."""
        centres, matrix = self.on_nodes()
        return NormalMixture(centres, markov.stationary_weights(matrix))

    @property
    def nodes(self) -> int:
        """How many stand for the values of f."""
        return markov.node_count(self.bound, self.digits)

    def on_nodes(self) -> tuple[Float[Array, " nodes"], Float[Array, "nodes nodes *draws"]]:
        """The nodes, and the transition matrix of f(Y) among them."""
        centres = jnp.asarray(markov.chebyshev_nodes(self.bound, self.nodes), float)
        values, masses = self.transitions(centres)
        shares = markov.node_shares(values, self.bound, self.nodes)
        return centres, jnp.tensordot(masses.astype(values.dtype), shares, 1, precision="highest")

    def project(self, size: int | None, bins: Scalar | None = None) -> "StepMap":
        """The projection in L^2(q_f): the average of f over each bin. `bins` is as in `StepMap`."""
        size = as_bins(size)
        nodes, weights = legendre_rule(_PANEL_NODES)
        panels = math.ceil(_PROJECTION_POINTS / _PANEL_NODES / size)
        within = ((np.arange(panels)[:, None] + nodes) / panels).ravel()
        places = jnp.arange(float(size))[:, None] + jnp.asarray(within, float)[None]
        y = size.half_width * (2 * places / (float(size) if bins is None else bins) - 1)
        # Far in a tail the density is rounding, and any positive weights serve.
        density = jnp.abs(self.stationary().density(y)) + 1e-30
        masses = density * jnp.asarray(np.tile(weights, panels), float)[None]
        heights = jnp.sum(masses * self(y), axis=1) / masses.sum(axis=1)
        # The wider bound leaves room for directions from the projection.
        return StepMap(heights, size.half_width, min(self.bound, LARGEST_BOUND) + 1, bins)


@eqx.filter_jit
def stationary_law(parameter: AbstractMap) -> NormalMixture:
    """`stationary`, compiled as a whole."""
    return parameter.stationary()


@final
class StepMap(AbstractMap):
    """`heights` on equal bins of [-half_width, half_width], and 0 outside.

    Where the number of bins is traced it stands in `bins`, and the later heights are padding.
    """

    heights: Float[Array, " size"]
    half_width: float = eqx.field(static=True, converter=float)
    bound: float = eqx.field(static=True, converter=float)
    bins: Scalar | None = None
    digits: int = eqx.field(static=True, default=DIGITS, kw_only=True)

    def __check_init__(self) -> None:
        check_bound(self.bound)

    @property
    def size(self) -> Real:
        """The number of bins."""
        return float(len(self.heights)) if self.bins is None else self.bins

    @property
    def partition(self) -> Bins:
        """Its bins, with the padding."""
        return Bins(len(self.heights), self.half_width)

    @property
    def edges(self) -> Float[Array, " edges"]:
        """Those of the padding all lie at the right end."""
        places = jnp.arange(len(self.heights) + 1.0)
        return self.half_width * (2 * jnp.minimum(places / self.size, 1.0) - 1)

    def __call__(self, y: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        places = jnp.floor((y / self.half_width + 1) / 2 * self.size)
        inside = (places >= 0) & (places < self.size)
        return jnp.where(inside, self.heights[jnp.where(inside, places, 0).astype(int)], 0.0)

    def _values(self) -> Array:
        used = jnp.arange(float(len(self.heights))) < self.size
        values = jnp.where(jnp.expand_dims(used, range(1, self.heights.ndim)), self.heights, 0.0)
        return jnp.concatenate([jnp.zeros_like(values[:1]), values])

    def transitions(self, centres: Float[Array, " count"]) -> tuple[Array, Array]:
        inside = markov.normal_masses(centres, self.edges)
        outside = sum(normal_tail(self.half_width + side * centres) for side in (-1, 1))
        return self._values(), jnp.column_stack([outside, inside])

    def stationary(self) -> NormalMixture:
        """With fewer bins than nodes, the bins themselves are the states."""
        if len(self.heights) >= self.nodes:
            return super().stationary()
        values, masses = self.transitions(self._values())
        # The state that is cut out last must be one that the chain can reach.
        order = jnp.roll(jnp.arange(values.size), -jnp.argmax(masses.min(axis=0)))
        return NormalMixture(values[order], markov.stationary_weights(masses[order][:, order]))

    def project(self, size: int | None, bins: Scalar | None = None) -> "StepMap":
        if bins is None and (size is None or size == self.partition):
            return self
        size, own = as_bins(size), len(self.heights)
        if bins is self.bins is None and size.half_width == self.half_width and size % own == 0:
            return StepMap(jnp.repeat(self.heights, size // own), self.half_width, self.bound)
        return super().project(size, bins)
