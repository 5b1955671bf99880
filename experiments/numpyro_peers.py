"""Studies as a NumPyro user would write them: float64, one compilation, and a loop or vmap."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro.infer import hmc

from experiments import posteriors
from experiments.posteriors import CELLS, DRAWS, WARM_UP


class Peer(NamedTuple):
    """`sample` takes a key and what `simulate` gives to the draws of the functional."""

    sample: Callable[[jax.Array, jax.Array], jax.Array]
    simulate: Callable[[np.random.Generator], np.ndarray]

    def __call__(self, seed: int) -> np.ndarray:
        """The draws for one data set."""
        with jax.enable_x64(True):
            data = self.simulate(np.random.default_rng(seed))
            return np.asarray(self.sample(jax.random.key(seed), data))

    def vmapped(self, count: int) -> Callable[[], np.ndarray]:
        """A compiled program for the draws of this many data sets at once."""

        def arguments() -> tuple[jax.Array, np.ndarray]:
            data = np.array([self.simulate(np.random.default_rng(seed)) for seed in range(count)])
            return jax.random.split(jax.random.key(0), count), data

        with jax.enable_x64(True):
            compiled = jax.jit(jax.vmap(self.sample)).lower(*arguments()).compile()

        def run() -> np.ndarray:
            with jax.enable_x64(True):
                return np.asarray(compiled(*arguments()))

        return run


def process(n: int, coordinates: str, **adaptation: bool) -> Peer:
    """Workload C: the negative entropy."""
    own = posteriors.process(coordinates, n)

    def log_weights(z: jax.Array) -> jax.Array:
        return jax.nn.log_softmax(own.offset + own.matrix @ z)

    def potential_for(counts: jax.Array) -> Callable[[jax.Array], jax.Array]:
        return lambda z: (z - own.means) ** 2 @ own.precisions / 2 - counts @ log_weights(z)

    def entropy(z: jax.Array) -> jax.Array:
        return jnp.exp(logs := log_weights(z)) @ logs + np.log(CELLS)

    return _replicator(potential_for, entropy, own.simulate, CELLS, **adaptation)


def weibull(n: int) -> Peer:
    """The same for the survival probability of `configs/own_model.toml`."""

    def potential_for(logs: jax.Array) -> Callable[[jax.Array], jax.Array]:
        def potential(z: jax.Array) -> jax.Array:
            powers = jnp.exp(z[1]) * (logs - z[0])
            return z @ z / 2 - n * z[1] - jnp.sum(powers - jnp.exp(powers))

        return potential

    def survival(z: jax.Array) -> jax.Array:
        return jnp.exp(-jnp.exp(jnp.exp(z[1]) * (np.log(10) - z[0])))

    def simulate(rng: np.random.Generator) -> np.ndarray:
        return np.log(20 * rng.weibull(0.7, n))

    return _replicator(potential_for, survival, simulate, 2, dense_mass=True)


def _log_tilt(z: jax.Array) -> jax.Array:
    return jax.nn.log_sigmoid(2 * z)


def student_t(n: int, dense_mass: bool) -> Peer:
    """Workload D: the slope of the augmented Student-t regression."""

    def potential_for(data: jax.Array) -> Callable[[jax.Array], jax.Array]:
        x, y = data

        def potential(z: jax.Array) -> jax.Array:
            sigma, nu, errors = jnp.exp(z[2]), 2 + jnp.exp(z[3]), y - z[0] - z[1] * x
            spread = nu * sigma**2 + errors**2
            score = errors * ((nu + 1) / spread - (nu - 2) / (nu * sigma**2))
            terms = _log_tilt((z[4] + z[5] * x) * score) - (nu + 1) / 2 * jnp.log(spread)
            constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) + nu / 2 * jnp.log(nu * sigma**2)
            prior = z[:3] @ z[:3] / 100 + (z[3] - np.log(2)) ** 2 + z[4:] @ z[4:] / 0.04
            return prior / 2 - n * constant - terms.sum()

        return potential

    simulate = functools.partial(posteriors.student_t_data, n=n)
    return _replicator(potential_for, lambda z: z[1], simulate, 6, dense_mass=dense_mass)


def augmented_weibull(n: int, dense_mass: bool) -> Peer:
    """Workload F."""
    nodes, weights, points, fit = posteriors.weibull_rule()

    def potential_for(data: jax.Array) -> Callable[[jax.Array], jax.Array]:
        x, logs = data

        def potential(z: jax.Array) -> jax.Array:
            shape, tilts = jnp.exp(z[2]), z[3] + z[4] * x
            offset = gammaln(1 + 1 / shape)
            variance = jnp.expm1(gammaln(1 + 2 / shape) - 2 * offset)

            def score(standard: jax.Array) -> jax.Array:
                residual = jnp.exp(standard / shape - offset) - 1
                return shape * (jnp.exp(standard) - 1) - residual / variance

            standard = shape * (logs - z[0] - z[1] * x + offset)
            reach = jax.lax.stop_gradient(jnp.abs(tilts).max() + 0.01)
            masses = jnp.log1p(jnp.tanh(jnp.outer(reach * points, score(nodes))) @ weights)
            terms = standard - jnp.exp(standard) + _log_tilt(tilts * score(standard))
            terms -= jnp.polyval(fit @ masses, tilts / reach)
            return z[:3] @ z[:3] / 200 + z[3:] @ z[3:] / 0.08 - n * z[2] - terms.sum()

        return potential

    simulate = functools.partial(posteriors.weibull_data, n=n)
    return _replicator(potential_for, lambda z: z[1], simulate, 5, dense_mass=dense_mass)


def of_study(study: dict) -> Peer:
    """NUTS on bvmjax's own log-densities, for any study of one cell with a prior of fixed size."""
    from bvmjax import load_study, priors
    from bvmjax.samplers.laplace import log_posterior
    from bvmjax.study.device import Device
    from bvmjax.study.plan import plan

    checked = load_study(study | {"replications": 1, "theory_replications": 0})
    with (device := Device.default()).in_use():
        cell = plan(checked, device).tasks[0].cell
        prior, axes = cell.prior, np.eye(cell.prior.dimension)
        if is_process := isinstance(prior, priors.AbstractGaussianProcess):
            # As in workload C, the prior's eigenvectors suit a diagonal metric best.
            axes = np.linalg.svd(jax.jacobian(prior.process)(axes[0]), full_matrices=False)[2]

    def position(z: jax.Array) -> jax.Array:
        return z @ axes if is_process else z

    def potential_for(statistic: jax.Array) -> Callable[[jax.Array], jax.Array]:
        return lambda z: -log_posterior(cell.model, prior, statistic)(position(z))

    statistic = jax.jit(lambda seed: cell.simulate(jax.random.key(seed)).statistic)
    return _replicator(
        potential_for,
        lambda z: cell.functionals[0](prior.decode(position(z))),
        lambda rng: statistic(rng.integers(2**32)),
        len(axes),
        dense_mass=len(axes) < 10,
    )


def _replicator(
    potential_for: Callable, functional: Callable, simulate: Callable, size: int, **adaptation: bool
) -> Peer:
    start, step = hmc.hmc(potential_fn_gen=potential_for, algo="NUTS")

    @jax.jit
    def sample(key: jax.Array, data: jax.Array) -> jax.Array:
        def advance(state: hmc.HMCState, _: None) -> tuple[hmc.HMCState, jax.Array]:
            state = step(state, model_args=(data,))
            return state, functional(state.z)

        state = start(jnp.zeros(size), WARM_UP, model_args=(data,), rng_key=key, **adaptation)
        return jax.lax.scan(advance, state, length=WARM_UP + DRAWS)[1][WARM_UP:]

    return Peer(sample, simulate)
