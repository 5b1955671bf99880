"""Müller and Norets' augmented model, q(y) = c p(y | theta) (1 + tanh(delta' s(y)))."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from bvmjax.core import AbstractExperiment, AugmentedParameter, Observations, Scalar
from bvmjax.models import expectations, scores
from bvmjax.models.independent import AbstractIndependent
from bvmjax.models.index_likelihood import IndexLikelihood
from bvmjax.models.regressions import AbstractLinearIndex, WeibullRegression
from bvmjax.numerics import special
from bvmjax.numerics.checks import require

Tilt = Callable[[Any], Scalar]

_SIMULATED, _LEAST_PER_ROW, _NODES, _NUMBERS_PER_NODE = 2**14, 16, 256, 8


def is_rejected(key: PRNGKeyArray, tilt: Array) -> Array:
    """Draws of p that are kept with the probability (1 + tanh(tilt)) / 2 are draws of q."""
    return 2 * jax.random.uniform(key, tilt.shape) - 1 >= jnp.tanh(tilt)


@final
class Augmented(AbstractIndependent):
    """`models.augment` makes one. Its parameter is a `core.AugmentedParameter`."""

    base: AbstractIndependent
    interest: tuple[int, ...] = eqx.field(static=True)
    """The places of gamma among theta's numbers."""
    kept: tuple[int, ...] = eqx.field(static=True)
    """Those entries of s that span it. delta has one entry for each."""
    constant: str = eqx.field(static=True)
    """Where c comes from: "symmetry", "quadrature", or "latent" if only a sampler avoids it."""
    unit: Float[Array, " rank"]
    """delta's natural unit: the efficient standard deviation of gamma from one observation."""
    data: Observations | None = None
    anchor: scores.Anchor | None = None
    fineness: int = eqx.field(static=True, default=1)

    @property
    def has_regressors(self) -> bool:
        return self.base.has_regressors

    @property
    def support(self) -> tuple[float, float] | None:
        """That of the base."""
        return getattr(self.base, "support", None)

    def extra_numbers(self, n: int) -> int:
        """About how many the likelihood's integrals pass over, beside those of n observations."""
        if self.anchor is not None:
            return _NUMBERS_PER_NODE * scores.VARIANCE_DRAWS
        integrals = (self.constant == "quadrature") + scores.needs_variance(self.base)
        rows = n if self.has_regressors else 1
        return (
            0
            if isinstance(self.base, WeibullRegression)
            else _NUMBERS_PER_NODE * _NODES * integrals * rows
        )

    def given(self, data: Observations) -> "Augmented":
        """The model for these regressors, on which an efficient score may depend."""
        return dataclasses.replace(self, data=data)

    def score(self, theta: Any) -> scores.Score:
        """s, as a function of one observation."""
        parts = scores.split_score(self.base, theta, self.interest, self.data, self.anchor)
        return lambda observation: parts(observation)[1][np.array(self.kept, int)]

    def _check(self, parameter: Any) -> None:
        require(
            isinstance(parameter, AugmentedParameter) and parameter.delta.shape == self.unit.shape,
            f"this model's parameter is a core.AugmentedParameter whose delta has {self.unit.size}"
            " entries, as from a priors.WithDelta whose sd has as many",
        )

    def tilt(self, parameter: AugmentedParameter) -> Tilt:
        """delta' s, as a function of one observation."""
        self._check(parameter)
        score = self.score(parameter.base)
        return lambda observation: jnp.sum(parameter.delta * score(observation))

    def simulated_log_masses(self, key: PRNGKeyArray, theta: Any, tilt: Tilt, rows: Any) -> Array:
        """-log c for stacked observations. As s has the mean 0, it cancels most of the noise."""
        count = len(jax.tree.leaves(rows)[0])
        if not self.has_regressors:
            rows = jax.tree.map(lambda x: x[:1], rows)
        distinct = count if self.has_regressors else 1
        draws = max(_SIMULATED // distinct, _LEAST_PER_ROW * count // distinct)

        def tilts_at(key: PRNGKeyArray, row: Any) -> Array:
            return jax.vmap(tilt)(expectations.simulated(key, self.base, theta, row, draws)[0])

        tilts = jax.vmap(tilts_at)(jax.random.split(key, distinct), rows)
        slope = (jnp.sum(tilts * jnp.tanh(tilts)) + 1e-100) / (jnp.sum(tilts**2) + 1e-100)
        means = jnp.mean(jnp.tanh(tilts) - jax.lax.stop_gradient(slope) * tilts, axis=1)
        return jnp.broadcast_to(jnp.log1p(means), count)

    def _log_mass(self, theta: Any, tilt: Tilt, observation: Any) -> Scalar:
        if self.constant == "symmetry":
            return jnp.zeros(())
        if self.constant == "latent":
            key, row = jax.random.key(0, impl="threefry2x32"), jax.tree.map(_stacked, observation)
            return self.simulated_log_masses(key, theta, tilt, row)[0]
        nodes, weights = expectations.quadrature(
            self.base, theta, observation, expectations.BOUNDED_REACH, self.fineness
        )
        return jnp.log1p(jnp.sum(weights * jnp.tanh(jax.vmap(tilt)(nodes))) / weights.sum())

    def log_density(self, parameter: AugmentedParameter, observation: Any) -> Scalar:
        # Under vmap, what does not depend on the observation is computed once.
        tilt = self.tilt(parameter)
        return (
            self.base.log_density(parameter.base, observation)
            + special.log_tilt(tilt(observation))
            - self._log_mass(parameter.base, tilt, observation)
        )

    def on_errors(self, statistic: Observations) -> IndexLikelihood | None:
        """The likelihood in its fast form, if the base has one."""
        integrated = self.constant == "quadrature"
        if not isinstance(self.base, WeibullRegression if integrated else AbstractLinearIndex):
            return None
        size = self.base.linearised(statistic.values)[0].shape[1]
        directions = scores.residualising(self.base, size, self.interest, statistic)
        kept = directions[:, np.array(self.kept, int)]
        return IndexLikelihood.of(self.base, statistic, kept, integrated * self.fineness)

    def log_likelihood(self, parameter: AugmentedParameter, statistic: Observations) -> Scalar:
        """Up to a term that depends on the data alone."""
        if self.constant == "latent":
            raise TypeError("this augmented model's constant is not computed; use Latent")
        self._check(parameter)
        if (fast := self.on_errors(statistic)) is not None:
            return fast.log_likelihood(parameter)
        return AbstractIndependent.log_likelihood(self.given(statistic), parameter, statistic)

    def redraw(self, key: PRNGKeyArray, parameter: AugmentedParameter, observation: Any) -> Any:
        tilt = self.tilt(parameter)

        def attempt(state: tuple[PRNGKeyArray, Any, Array]) -> tuple[PRNGKeyArray, Any, Array]:
            key, draw_key, decision_key = jax.random.split(state[0], 3)
            candidate = self.base.redraw(draw_key, parameter.base, observation)
            return key, candidate, is_rejected(decision_key, tilt(candidate))

        start = key, self.base.redraw(key, parameter.base, observation), jnp.array(True)
        return jax.lax.while_loop(lambda state: state[2], attempt, start)[1]

    def draw(self, key: PRNGKeyArray, parameter: AugmentedParameter) -> Any:
        first_key, second_key = jax.random.split(key)
        return self.redraw(second_key, parameter, self.base.draw(first_key, parameter.base))

    def experiment(self, parameter: AugmentedParameter, n: Any, sizes: Sequence[int]) -> Any:
        return _Experiment(self, parameter, self.base.experiment(parameter.base, n, sizes))

    def cdf(self, parameter: AugmentedParameter, observation: Any) -> Scalar:
        """The chance of a response at or below the observation's, given its regressors."""
        tilt = self.tilt(parameter)
        log_mass = self._log_mass(parameter.base, tilt, observation)
        return expectations.cdf(
            self.base,
            parameter.base,
            observation,
            lambda each: jnp.exp(special.log_tilt(tilt(each)) - log_mass),
        )

    def probability(
        self,
        key: PRNGKeyArray,
        parameter: AugmentedParameter,
        event: Callable[[Any], Array],
        x: Any = None,
        draws: int = 10_000,
    ) -> Scalar:
        """The chance that `event(response)` is true, given a regression's `x`, by simulation."""
        if self.has_regressors == (x is None):
            raise ValueError("give x for a regression, and only for one")
        nodes, _ = expectations.simulated(key, self.base, parameter.base, (x, None), draws)
        weights = 1 + jnp.tanh(jax.vmap(self.tilt(parameter))(nodes))
        return jnp.where(jax.vmap(event)(self.response(nodes)), weights, 0.0).sum() / weights.sum()


def _stacked(x: Any) -> Array:
    return jnp.asarray(x)[None]


@final
class _Experiment(AbstractExperiment[Observations]):
    """The regressors come first, as the model may depend on all of them."""

    model: Augmented
    parameter: AugmentedParameter
    of_base: AbstractExperiment

    def simulate(self, key: PRNGKeyArray) -> Observations:
        base_key, responses_key = jax.random.split(key)
        data = self.of_base.simulate(base_key)
        keys, model = jax.random.split(responses_key, data.size), self.model.given(data)
        again = jax.vmap(lambda each, row: model.redraw(each, self.parameter, row))
        return Observations(again(keys, data.values))
