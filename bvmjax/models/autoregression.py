"""The nonlinear autoregression Y' = f(Y) + e (Castillo and Rousseau, section 5).

A data set is n transitions. The likelihood is given the first value.
"""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractExperiment,
    AbstractMap,
    AbstractModel,
    DiagonalGeometry,
    GaussianCoordinates,
    Real,
    Scalar,
    StepMap,
)
from bvmjax.core.geometry import least_mass
from bvmjax.core.maps import as_bins, stationary_law
from bvmjax.models.partitions import bin_totals, cell_of, common_edges
from bvmjax.numerics import standard_normal
from bvmjax.numerics.checks import require, require_digits, require_float64
from bvmjax.numerics.markov import NormalMixture
from bvmjax.ranges import TRANSITIONS

Block = Float[Array, " block"]
type Visit[State] = Callable[[State, Block, Block, Bool[Array, " block"]], State]

BLOCK = 500
# Successors are added up as whole numbers of this unit, so that no order of additions matters.
_UNIT = 2.0**-26


class AbstractSeries(eqx.Module):
    """Y_0, ..., Y_n."""

    @abc.abstractmethod
    def fold[State](self, visit: Visit[State], state: State) -> State:
        """Call visit(state, values, successors, whether they count) on one block after another."""


@final
class Series(AbstractSeries):
    """Observed values, each of a size below 1e11 / n."""

    values: Float[Array, " length"]

    def __check_init__(self) -> None:
        require(self.values.ndim == 1 and self.values.size > 1, "a series needs at least 2 values")
        require(
            jnp.abs(self.values).sum() < 1e11,
            "a series must be finite, and scaled so that its noise has the variance 1",
        )

    def fold[State](self, visit: Visit[State], state: State) -> State:
        return visit(state, self.values[:-1], self.values[1:], jnp.ones(self.values.size - 1, bool))


@final
class Chain(AbstractSeries):
    """A simulated series. It is made from its key when it is read, a block at a time."""

    key: PRNGKeyArray
    parameter: AbstractMap
    start: Scalar
    n: int = eqx.field(static=True)

    def _block(self, index: Array, first: Scalar) -> tuple[Block, Block]:
        def step(y: Scalar, noise: Scalar) -> tuple[Scalar, Scalar]:
            return (successor := self.parameter(y) + noise), successor

        noise = standard_normal(jax.random.fold_in(self.key, index), (min(BLOCK, self.n),))
        _, successors = jax.lax.scan(step, first, noise)
        return jnp.append(first, successors[:-1]), successors

    def fold[State](self, visit: Visit[State], state: State) -> State:
        def advance(index: Array, carry: tuple[Scalar, State]) -> tuple[Scalar, State]:
            values, successors = self._block(index, carry[0])
            counted = index * BLOCK + jnp.arange(values.size) < self.n
            return successors[-1], visit(carry[1], values, successors, counted)

        return jax.lax.fori_loop(0, math.ceil(self.n / BLOCK), advance, (self.start, state))[1]

    def series(self) -> Series:
        """All its values at once."""

        def advance(first: Scalar, index: Array) -> tuple[Scalar, Block]:
            return (successors := self._block(index, first)[1])[-1], successors

        _, blocks = jax.lax.scan(advance, self.start, jnp.arange(math.ceil(self.n / BLOCK)))
        return Series(jnp.append(self.start, blocks.ravel()[: self.n]))


@final
class ChainExperiment(AbstractExperiment[Chain]):
    """n transitions from a given start, or from one with a given law."""

    parameter: AbstractMap
    start: Scalar | NormalMixture
    n: int = eqx.field(static=True)

    def simulate(self, key: PRNGKeyArray) -> Chain:
        require_float64("simulating an autoregression")
        start_key, chain_key = jax.random.split(key)
        start = (
            self.start.sample(start_key) if isinstance(self.start, NormalMixture) else self.start
        )
        return Chain(chain_key, self.parameter, start, self.n)


@final
class Autoregression(AbstractModel[StepMap, AbstractSeries, GaussianCoordinates]):
    """The log-likelihood -sum_i (Y_i - f(Y_(i-1)))^2 / 2. With no `start`, Y_0 is stationary."""

    start: Real | None = None

    def experiment(self, parameter: AbstractMap, n: Any, sizes: Sequence[int]) -> ChainExperiment:
        require(1 <= n <= TRANSITIONS, "every transition is simulated, so n must be at most 1e9")
        start = stationary_law(parameter) if self.start is None else jnp.asarray(self.start, float)
        return ChainExperiment(parameter, start, int(n))

    def reduce(self, data: AbstractSeries, *sizes: int) -> GaussianCoordinates:
        """For each bin, the number of visits and the sum of their successors."""
        require_float64("reducing a series")
        ranges = {as_bins(size).half_width for size in sizes}
        require(len(ranges) == 1, "bins that are gathered together must have one range")
        half_width, sizes = ranges.pop(), tuple(map(int, sizes))
        cells = common_edges(sizes).size - 1

        def gather(totals: list[Array], values: Block, successors: Block, counted: Array) -> list:
            x = (values / half_width + 1) / 2
            inside = counted & (x >= 0) & (x < 1)
            places = jnp.where(inside, cell_of(jnp.where(inside, x, 0.0), sizes), cells)
            terms = (1, jnp.round(successors / _UNIT).astype(int))
            return [
                total.at[places].add(term, mode="promise_in_bounds")
                for total, term in zip(totals, terms, strict=True)
            ]

        totals = data.fold(gather, [jnp.zeros(cells + 1, int)] * 2)
        visits, sums = (bin_totals(each[:cells], sizes, sizes).astype(float) for each in totals)
        return GaussianCoordinates(visits, _UNIT * sums)

    def log_likelihood(self, parameter: StepMap, statistic: GaussianCoordinates) -> Scalar:
        require_digits(statistic.precision)
        return statistic.log_likelihood(parameter.heights)

    def log_density(self, parameter: AbstractMap, transition: tuple[Scalar, Scalar]) -> Scalar:
        """That of a successor given a value."""
        value, successor = transition
        return jax.scipy.stats.norm.logpdf(successor - parameter(value))

    def geometry(
        self, parameter: AbstractMap, n: Real, size: int | None = None
    ) -> DiagonalGeometry:
        """The LAN norm is that of L^2(q_f0)."""
        centre = parameter.project(size)
        # Far in a tail a mass is rounding. It may have either sign, and it changes no sum.
        masses = jnp.abs(centre.stationary().masses(centre.edges))
        return DiagonalGeometry(self, centre, n, masses.clip(min=least_mass(masses.dtype)))
