"""Hamiltonian Monte Carlo and the No-U-Turn sampler, through BlackJAX."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from bvmjax.core import AbstractPrior, Scalar
from bvmjax.numerics import standard_normal
from bvmjax.numerics.compiling import default_platform
from bvmjax.samplers import proposals
from bvmjax.samplers.chains import BURN_IN, CHAINS, AbstractChain, Evaluate, Run
from bvmjax.samplers.diagnostics import standard_promotion
from bvmjax.samplers.interface import Cost
from bvmjax.samplers.laplace import Laplace
from bvmjax.samplers.targets import VECTORISED_NUMBERS, AbstractTarget

# A quarter turn takes a normal law to an independent point.
QUARTER_TURN = math.pi / 2
_JITTER = 0.25
_MOST_STEPS = 128
SHALLOW_DOUBLINGS, _SHALLOW_STEP = 2, 0.9


def _rotation(log_density: Callable[[Array], Scalar], _: Any) -> Callable:
    """The leapfrog, with the flow of the standard normal law in place of a straight line.

    Only the rest of the force is split into kicks, so the step need not shrink as the dimension
    grows. The map is reversible and keeps volume (Shahbaba, Lan, Johnson and Neal, 2014).
    """

    def step(state: Any, size: Scalar) -> Any:
        z, momentum, _, gradient = state
        size = jnp.asarray(size).astype(z.dtype)
        momentum += size / 2 * (gradient + z)
        cos, sin = jnp.cos(size), jnp.sin(size)
        z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
        value, gradient = jax.value_and_grad(log_density)(z)
        return type(state)(z, momentum + size / 2 * (gradient + z), value, gradient)

    return step


class Move(NamedTuple):
    """BlackJAX's next state, and what is counted of a transition."""

    state: Any
    diverged: Array
    gradients: Array
    acceptance: Scalar
    overflowed: Array | bool = False


def _moved(state: Any, info: Any) -> Move:
    return Move(state, info.is_divergent, info.num_integration_steps, info.acceptance_rate)


def quarter_turn(
    key: PRNGKeyArray, state: Any, log_density: Callable, step_size: Scalar, metric: Any
) -> Move:
    """One transition of `Hmc`."""
    import blackjax

    jitter_key, move_key = jax.random.split(key)
    steps = jnp.ceil(QUARTER_TURN / step_size - 1e-9)
    jitter = jax.random.uniform(jitter_key, minval=1 - _JITTER, maxval=1 + _JITTER)
    length, count = jitter * QUARTER_TURN / steps, steps.clip(max=_MOST_STEPS).astype(int)
    kernel = blackjax.hmc.build_kernel(_rotation)
    return _moved(*kernel(move_key, state, log_density, length, metric, count))


class AbstractHamiltonian(AbstractChain):
    """The step starts at `step_size`, and `warm_up` transitions tune it to `target_acceptance`."""

    longest_step: eqx.AbstractClassVar[float]
    draws: int = eqx.field(static=True, default=1000)
    thinning: int = 1
    target_acceptance: float = 0.9
    step_size: float = 0.5
    warm_up: int = 100
    shared: Laplace | None = None

    @abc.abstractmethod
    def transition(
        self, key: PRNGKeyArray, state: Any, target: AbstractTarget, step_size: Scalar, metric: Any
    ) -> Move:
        """From BlackJAX's state."""

    @property
    def is_shallow(self) -> bool:
        """Whether its trajectories are so short that none waits long for another."""
        return False

    def first_state(self, position: Array, target: AbstractTarget) -> Any:
        """BlackJAX's state at a position."""
        import blackjax

        return blackjax.hmc.init(position, target.log_density)

    def run(
        self, key: PRNGKeyArray, target: AbstractTarget, evaluate: Evaluate, start: Laplace
    ) -> Run:
        dimension = start.centre.size
        # Along a ridge, the curvature at the mode misjudges the posterior's width.
        inner = (
            proposals.matched(jax.random.fold_in(key, CHAINS + 1), target, dimension)
            if getattr(target, "ridge", None)
            else None
        )

        def chain(key: PRNGKeyArray) -> tuple[Array, ...]:
            start_key, key = jax.random.split(key)
            first = standard_normal(start_key, (dimension,)).astype(target.precision)
            if inner is None:
                return self.chain(key, target, evaluate, first)
            *others, last = self.chain(key, inner, lambda z: evaluate(inner.outer(z)), first)
            return *others, inner.outer(last)

        keys = jax.random.split(key, CHAINS)
        # Side by side, each chain would wait for the longer trajectory.
        waits = target.numbers >= VECTORISED_NUMBERS and not self.is_shallow
        serial = waits and default_platform() == "cpu"
        with standard_promotion():
            results = jax.lax.map(chain, keys) if serial else jax.vmap(chain)(keys)
        values, totals, step_size, last = results
        divergences, gradients, accepted, overflows = totals.sum(axis=0)
        # Only a warm-up can make up for a start that is not in the posterior.
        return Run(
            values,
            (start.converged | (self.warm_up > 0)) & (overflows == 0),
            {
                "divergences": divergences,
                "gradients": gradients,
                "acceptance": accepted / (CHAINS * self.length * self.thinning),
                "step_size": step_size.mean(),
            }
            | ({} if self.needs_constant else {"overflows": overflows}),
            last[0],
        )

    def chain(
        self, key: PRNGKeyArray, target: AbstractTarget, evaluate: Evaluate, first: Array
    ) -> tuple[Array, Array, Scalar, Array]:
        """One from `first`: its values, the totals of a `Move`'s counts, its step and its end."""
        # Only studies that use BlackJAX pay for its import. Threads race if they name a submodule.
        import blackjax

        adaptation = blackjax.adaptation.step_size.dual_averaging_adaptation
        start_tuning, tune, tuned_step_size = adaptation(self.target_acceptance)
        metric = blackjax.mcmc.metrics.default_metric(jnp.ones_like(first))._replace(
            sample_momentum=lambda key, z: standard_normal(key, z.shape).astype(z.dtype)
        )
        discarded = self.warm_up + BURN_IN * self.thinning

        def move(time: Array, carry: tuple) -> tuple:
            state, step_size, tuning, totals = carry
            move_key = jax.random.fold_in(key, time)
            state, *counts = made = self.transition(move_key, state, target, step_size, metric)
            tuning = tune(tuning, made.acceptance)
            adapted = jnp.where(
                time + 1 < self.warm_up, jnp.exp(tuning.log_step_size), tuned_step_size(tuning)
            )
            step_size = jnp.where(
                time < self.warm_up, adapted.clip(max=self.longest_step), step_size
            )
            counted = jnp.where(time < discarded, 0.0, jnp.array(counts))
            return state, step_size, tuning, totals + counted

        # One loop serves warm-up and sampling, so the kernel is compiled once.
        def draw(carry: tuple, index: Array) -> tuple[tuple, Array]:
            stop = discarded + (index + 1) * self.thinning
            carry = jax.lax.fori_loop(
                jnp.where(index == 0, 0, stop - self.thinning), stop, move, carry
            )
            return carry, evaluate(carry[0].position)

        state = self.first_state(first, target)
        step_size = jnp.asarray(self.step_size, float)
        start = (state, step_size, start_tuning(step_size), jnp.zeros(4))
        (state, step_size, _, totals), values = jax.lax.scan(draw, start, jnp.arange(self.length))
        return values, totals, step_size, state.position


@final
class Hmc(AbstractHamiltonian):
    """Trajectories of about a quarter turn, jittered so that no length is periodic."""

    name: ClassVar[str] = "hmc"
    longest_step: ClassVar[float] = QUARTER_TURN

    def transition(
        self, key: PRNGKeyArray, state: Any, target: AbstractTarget, step_size: Scalar, metric: Any
    ) -> Move:
        return quarter_turn(key, state, target.log_density, step_size, metric)

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        return self._cost(prior, functionals, 60, 1 + 2 * math.ceil(QUARTER_TURN / self.step_size))


@final
class Nuts(AbstractHamiltonian):
    """Trajectories that double until they turn back, at most `doublings` times."""

    name: ClassVar[str] = "nuts"
    # Three such steps pass a half turn, where a normal law's trajectory ends.
    longest_step: ClassVar[float] = 1.15
    doublings: int = eqx.field(static=True, default=9)

    @property
    def is_shallow(self) -> bool:
        return self.doublings == SHALLOW_DOUBLINGS

    def transition(
        self, key: PRNGKeyArray, state: Any, target: AbstractTarget, step_size: Scalar, metric: Any
    ) -> Move:
        import blackjax

        # A trajectory that doubles from under a half turn to over a whole one misses its U-turn.
        steps = 2 ** jnp.ceil(jnp.log2(1 + 1.03 * math.pi / step_size)) - 1
        step_size = jnp.minimum(step_size, 1.8 * math.pi / steps)
        # A tree that cannot grow need not turn, and its draws are best about a quarter turn away.
        if self.is_shallow:
            step_size = jnp.minimum(step_size, _SHALLOW_STEP)
        kernel = blackjax.nuts.build_kernel(_rotation)
        return _moved(*kernel(key, state, target.log_density, step_size, metric, self.doublings))

    def cost(self, prior: AbstractPrior, functionals: int) -> Cost:
        return self._cost(prior, functionals, 140 + 12 * self.doublings, 12 / self.step_size)
