"""Every public kernel under jit, vmap and grad, in both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bvmjax import core, functionals, models, priors, samplers, theory, truths
from tests.custom import Weibull

N, KEY = 400, 7


def signal(a):
    return core.Coefficients(a * jnp.array([1.0, -0.5, 0.3, 0.2]))


def density(a):
    return core.StepDensity(jax.nn.softmax(signal(a).values))


def step_map(a):
    return core.StepMap(signal(a).values, 3.0, 2.0)


SETTINGS = {
    "autoregression": lambda: (
        models.Autoregression(),
        step_map,
        core.GaussianCoordinates(jnp.array([30.0, 170, 160, 40]), jnp.array([25.0, -90, 50, 7])),
        functionals.WeightedNorm(),
    ),
    "white noise": lambda: (
        models.WhiteNoise(),
        signal,
        core.GaussianCoordinates(jnp.full(4, 400.0), jnp.array([390.0, -220.0, 100.0, 95.0])),
        lambda f: jnp.sum(f.values**4),
    ),
    "density": lambda: (
        models.Density(),
        density,
        core.Counts(jnp.array([180.0, 45.0, 95.0, 80.0])),
        functionals.NegativeEntropy(),
    ),
}


def expansion_kernels(setting):
    def kernels(a):
        model, make, statistic, functional = SETTINGS[setting]()
        geometry, other = model.geometry(make(a), N), make(1.1 * a)
        h, expansion = geometry.tangent(other), theory.expand(geometry, functional, order=2)
        draws = jax.vmap(make, out_axes=-1)(a * jnp.array([0.95, 1.0, 1.08]))
        return [
            model.log_likelihood(other, statistic),
            *(geometry.norm(h), geometry.process(h, statistic), geometry.noise(statistic)),
            *(geometry.remainder(other, statistic), expansion.influence),
            *(expansion.second_order(h), expansion.remainder(other), expansion.efficient_variance),
            *(expansion.centring(statistic), expansion.local_variance(statistic)),
            expansion.path(other, 0.5, statistic),
            theory.laplace_identity(expansion, draws, statistic, 0.2),
            theory.shift(expansion, draws, statistic),
            theory.distances(other, make(a), n=N),
        ]

    return kernels


def density_kernels(a):
    integral = functionals.Integral(lambda f, x: x * f**2, 3)
    each = [functionals.Moment(a), functionals.Cdf(a / 3), functionals.HaarSeries(a), integral]
    each += [functionals.SquareRoot(), functionals.Power(2.5)]
    expansion = theory.expand(models.Density().geometry(density(a), N), integral)
    return [
        [functional(density(a)) for functional in each],
        expansion.density_remainders(density(2 * a)),
        expansion.influence_at(jnp.array([0.1, 0.6])),
        truths.SineDensity(a).true_value(functionals.NegativeEntropy())[0],
    ]


def sequence_kernels(a):
    geometry = core.MatrixGeometry(None, signal(a), N, jnp.eye(4) + 0.5)
    sieves = [priors.GaussianSieve(a, 4), priors.LaplaceSieve(a, 4), priors.UniformSieve(a, 3.0, 4)]
    sieves.append(priors.StudentSieve(a, 3.0, 4))
    return [
        theory.separate(geometry, 1),
        [theory.sieve_conditions(prior, signal(a), 20) for prior in sieves],
        [functionals.LinearSequence(a)(signal(a)), functionals.Coefficient(1)(signal(a))],
        [
            (prior.log_density(x := signal(a).values[: prior.dimension]), prior.decode(x))
            for prior in [*sieves, priors.Histogram(4, a), priors.Brownian(4)]
        ],
    ]


def map_kernels(a):
    truth = truths.TanhMap(a, bound=1.0)
    return [
        truth.stationary().density(jnp.array([0.0, 2.0])),
        truth.true_value(functionals.WeightedNorm("truth", truth))[0],
        functionals.WeightedNorm()(truth.project(core.Bins(20, 4.0))),
        theory.envelope_distance(truth, step_map(a), 2.0),
    ]


def step_conditions(a):
    prior, truth = priors.Steps(4, 2.0, 3.0), truths.SineMap(a, bound=1.0)
    return theory.step_conditions(prior, truth, functionals.WeightedNorm(), N)


def chain_statistic(a):
    chain = truths.SineMap(a, bound=1.0).experiment(20, ()).simulate(jax.random.key(KEY))
    return models.Autoregression().reduce(chain, core.Bins(3, 2.0))


def simulated_kernels(a):
    """Their random numbers differ between the precisions."""
    truth = core.Coefficients(jnp.stack([a, a / 4]))
    variance = theory.expand(
        Weibull().geometry(truth, N), functionals.SquaredNorm()
    ).efficient_variance
    other = core.Coefficients(jnp.array([0.5, 0.0]))
    apart = theory.simulated_distances(jax.random.key(KEY), Weibull(), truth, other, 10**5)
    return [variance, apart.hellinger, theory.noise_floor(jax.random.key(KEY), a, 100)]


def limit_kernels(a):
    draws = core.Draws(a * jnp.sin(jnp.arange(50.0)))
    law = core.CornishFisher([a, a**2, 0.1 * a, 0 * a, 0 * a, 0 * a])
    return [theory.limit_distances(each, 0.1, 300.0, N) for each in (draws, law)]


def predictions(a):
    wn, dn = models.WhiteNoise().geometry(signal(a), N), models.Density().geometry(density(a), N)
    cases = [(wn, priors.GaussianSieve(a, 4), functionals.SquaredNorm())]
    cases.append((dn, priors.Histogram(4, a), functionals.SquareRoot()))
    return [(p := theory.predict(*case, case[2](case[0].centre)), p.coverage()) for case in cases]


def process_prediction(a):
    geometry = models.Density().geometry(density(a), N)
    return theory.predict(geometry, priors.Brownian(4), functionals.SquareRoot(), 1.0)


def histogram_conditions(a):
    return theory.histogram_conditions(truths.SineDensity(a), functionals.Power(2), N, 4, cells=64)


def process_kernels(a):
    matrix = a * (jnp.eye(4) + 0.5)
    target = signal(a).values
    return theory.small_ball_exponent(matrix, 0.5), theory.rkhs_approximation(matrix, target, 0.1)


def sampled(sampler, prior):
    def kernel(a):
        counts = core.Counts(
            jnp.tile(jnp.round(a * jnp.array([90.0, 20.0])), 2)[: sum(prior().sizes)]
        )
        sample = sampler.sample(jax.random.key(KEY), models.Density(), prior(), counts)
        return sample.parameters.weights[:, :3]

    return kernel


def random_size():
    return priors.RandomSize(priors.Histograms(), priors.SizeWeights([0, 0, 0, 1]), 4)


def size_posterior(a):
    prior = priors.RandomSize(priors.Histograms(), priors.Poisson(2.0), 2)
    return prior.size_posterior(core.Counts(jnp.round(a * jnp.array([100.0, 45.0, 55.0]))))


# Each has: whether it is differentiable, and its tolerance in float32, or None if it refuses.
KERNELS = {
    "white noise": (expansion_kernels("white noise"), True, 1e-3),
    "density": (expansion_kernels("density"), True, 1e-3),
    "autoregression": (expansion_kernels("autoregression"), True, 1e-3),
    "maps": (map_kernels, True, 1e-3),
    "step conditions": (step_conditions, False, None),
    "chains": (chain_statistic, False, None),
    "density functionals": (density_kernels, True, 1e-4),
    "sequences": (sequence_kernels, True, 1e-4),
    "simulated": (simulated_kernels, False, 0.05),
    "limit": (limit_kernels, False, 1e-3),
    "predictions": (predictions, True, None),
    "process prediction": (process_prediction, False, None),
    "histogram conditions": (histogram_conditions, False, None),
    "processes": (process_kernels, False, None),
    "projection": (lambda a: truths.SineDensity(a).project(5), True, None),
    "exact draws": (sampled(samplers.Exact(8), lambda: priors.Histogram(4)), False, None),
    "random size draws": (sampled(samplers.Exact(8), random_size), False, None),
    "size posterior": (size_posterior, False, None),
}


def flat(kernel):
    return lambda a: jnp.concatenate(
        [jnp.ravel(x).astype(float) for x in jax.tree.leaves(kernel(a))]
    )


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_works_under_jit_vmap_and_grad_in_both_precisions_or_refuses(name):
    kernel, differentiable, tolerance = KERNELS[name]
    kernel, points = flat(kernel), [0.9, 0.9 - 1e-6, 0.9 + 1e-6]
    single = jax.jit(kernel)(jnp.array(0.9))
    batch = jax.jit(jax.vmap(kernel))(jnp.array(points))
    assert np.isfinite(single).all()
    np.testing.assert_allclose(batch[0], single, rtol=1e-5, atol=1e-9)
    if differentiable:
        slopes = jax.jit(jax.jacrev(kernel))(jnp.array(0.9))
        np.testing.assert_allclose(slopes, (batch[2] - batch[1]) / 2e-6, rtol=1e-4, atol=1e-5)

    with jax.enable_x64(False):
        if tolerance is None:
            with pytest.raises(ValueError, match="needs float64"):
                kernel(jnp.array(0.9))
            return
        rough = jax.jit(jax.vmap(kernel))(jnp.array(points))[0]
        assert rough.dtype == np.float32
        np.testing.assert_allclose(rough, single, rtol=tolerance, atol=tolerance / 10)
        if differentiable:
            rough_slopes = jax.jit(jax.jacrev(kernel))(jnp.array(0.9))
            np.testing.assert_allclose(rough_slopes, slopes, rtol=10 * tolerance, atol=tolerance)


@pytest.mark.float32
def test_float32_refuses_an_n_at_which_it_would_lose_the_noise():
    for n in 1e7, jnp.array(1e7):
        with pytest.raises(ValueError, match="needs float64"):
            models.WhiteNoise().geometry(signal(1.0), n)
    with pytest.raises(ValueError, match="needs float64"):
        jax.jit(lambda n: models.Density().geometry(density(1.0), n).origin)(100.0)
    with pytest.raises(ValueError, match="needs float64"):
        models.Density().log_likelihood(density(1.0), core.Counts(jnp.full(4, 1e11)))
    with pytest.raises(ValueError, match="in float64"):
        theory.limit_distances(core.Draws(jnp.arange(9.0)), 0.0, 1.0, 1e9)
