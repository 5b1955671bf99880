"""Müller and Norets' sampler, after Rao, Lin and Dunson (2016). It needs no normalising constant.

A draw of the augmented model is the first draw of its base that is accepted. Together with the
draws that were rejected before it, its density has no constant.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from bvmjax.core import (
    AbstractFixedPrior,
    AbstractModel,
    AbstractPrior,
    AugmentedParameter,
    Observations,
    Scalar,
)
from bvmjax.models import Augmented
from bvmjax.models.augmented import is_rejected
from bvmjax.numerics.special import log_tilt
from bvmjax.samplers import laplace
from bvmjax.samplers.hamiltonian import QUARTER_TURN, AbstractHamiltonian, Move, quarter_turn
from bvmjax.samplers.interface import Cost
from bvmjax.samplers.targets import AbstractTarget, GeneralTarget

_BLOCKS, _LEAST_BLOCK = 8, 16


class Completed(NamedTuple):
    """The observations, then the rejected draws, then copies that pad the buffer."""

    rows: Any
    signs: Float[Array, " capacity"]
    """1, -1 and 0 for the three."""
    overflowed: Bool[Array, ""]


def complete(
    key: PRNGKeyArray,
    model: Augmented,
    parameter: AugmentedParameter,
    data: Observations,
    room: int,
) -> Completed:
    """Simulate for each observation until a draw is accepted, and keep up to `room` others.

    The buffer is its own queue: each row is drawn again once, and a rejected draw joins the end.
    """
    n, tilt = data.size, model.tilt(parameter)
    capacity, block = n + room, max(n // _BLOCKS, _LEAST_BLOCK)

    def attempt(state: tuple) -> tuple:
        key, rows, head, tail = state
        key, draw_key, decision_key = jax.random.split(key, 3)
        places = head + jnp.arange(block)
        drawn = jax.vmap(lambda each, row: model.base.redraw(each, parameter.base, row))(
            jax.random.split(draw_key, block),
            jax.tree.map(lambda x: jnp.take(x, places, axis=0, mode="clip"), rows),
        )
        rejected = is_rejected(decision_key, jax.vmap(tilt)(drawn)) & (places < tail)
        ranks = jnp.cumsum(rejected.astype(int))
        targets = jnp.where(rejected, tail + ranks - 1, capacity)
        rows = jax.tree.map(
            lambda x, new: x.at[targets].set(new.astype(x.dtype), mode="drop"), rows, drawn
        )
        return key, rows, jnp.minimum(head + block, tail), tail + ranks[-1]

    padded = jax.tree.map(lambda x: jnp.asarray(x)[jnp.arange(capacity) % n], data.values)
    _, rows, _, tail = jax.lax.while_loop(
        lambda state: (state[2] < state[3]) & (state[3] <= capacity), attempt, (key, padded, 0, n)
    )
    places = jnp.arange(capacity)
    signs = jnp.where(places < n, 1.0, jnp.where(places < tail, -1.0, 0.0))
    return Completed(rows, signs, jnp.greater(tail, capacity))


@final
class _CompleteModel(AbstractModel):
    """p k / 2 at the observations, and p (1 - k / 2) at the rejected draws."""

    model: Augmented

    def experiment(self, *arguments: Any) -> Any:
        return self.model.experiment(*arguments)

    def reduce(self, data: Any, *sizes: int) -> Any:
        return data

    def log_likelihood(self, parameter: AugmentedParameter, statistic: Any) -> Scalar:
        tilt = self.model.tilt(parameter)

        def term(row: Any, sign: Scalar) -> Scalar:
            return self.model.base.log_density(parameter.base, row) + log_tilt(sign * tilt(row))

        terms = jax.vmap(term)(statistic.rows, statistic.signs)
        return jnp.sum(jnp.where(statistic.signs == 0, 0.0, terms))


@final
class Latent(AbstractHamiltonian):
    """Each transition draws the rejected draws afresh, and then takes a step of `Hmc`.

    About n are rejected. The buffer holds `room` times n and 8 standard deviations more, and a
    chain that overflows it is not reliable.
    """

    name: ClassVar[str] = "latent"
    longest_step: ClassVar[float] = QUARTER_TURN
    needs_constant: ClassVar[bool] = False
    thinning: int = 4
    room: float = eqx.field(static=True, default=1.25)

    def _complete(self, key: PRNGKeyArray, model: Any, parameter: Any, data: Any) -> Any:
        room = self.room * data.size + 8 * math.sqrt(self.room * (1 + self.room) * data.size)
        return complete(key, model, parameter, data, math.ceil(room))

    def _target(
        self, model: AbstractModel, prior: AbstractFixedPrior, statistic: Any, mode: laplace.Laplace
    ) -> AbstractTarget:
        if not (isinstance(model, Augmented) and isinstance(statistic, Observations)):
            raise TypeError("Latent is for an augmented model with no tempering; use Nuts")
        model = model.given(statistic)
        key = jax.random.key(0, impl="threefry2x32")
        completed = self._complete(key, model, prior.decode(mode.centre), statistic)
        whole = laplace.log_posterior(_CompleteModel(model), prior, completed)
        own = dataclasses.replace(mode, root=laplace.curvature(whole, mode.centre))
        return GeneralTarget(model, prior, statistic, own)

    def transition(
        self, key: PRNGKeyArray, state: Any, target: Any, step_size: Scalar, metric: Any
    ) -> Move:
        rejected_key, step_key = jax.random.split(key)
        parameter = target.decode(state.position)
        completed = self._complete(rejected_key, target.model, parameter, target.statistic)
        given = GeneralTarget(_CompleteModel(target.model), target.prior, completed, target.laplace)
        # Newton's step from a fixed point depends on the rejected draws alone, so it is harmless.
        shift = jax.grad(given.log_density)(jnp.zeros_like(state.position))

        def log_density(z: Array) -> Scalar:
            return given.log_density(z + shift)

        start = state.position - shift
        value, gradient = jax.value_and_grad(log_density)(start)
        move = quarter_turn(
            step_key, type(state)(start, value, gradient), log_density, step_size, metric
        )
        position = jnp.where(completed.overflowed, state.position, move.state.position + shift)
        return move._replace(
            state=state._replace(position=position),
            gradients=move.gradients + 2,
            overflowed=completed.overflowed,
        )

    def first_state(self, position: Array, target: AbstractTarget) -> Any:
        import blackjax

        return blackjax.mcmc.hmc.HMCState(position, jnp.zeros(()), position)

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        gradients = 2 + math.ceil(QUARTER_TURN / self.step_size)
        return self._cost(prior, functionals, int(150 * (1 + self.room)), 15 * gradients)
